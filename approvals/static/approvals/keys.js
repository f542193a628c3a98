// Keyboard shortcuts. Those that change something act only on the card that has the focus.
import { cards } from "./list.js";
import { onScreen } from "./steady.js";

function move(step) {
  const all = cards();
  const current = document.activeElement.closest("#queue > *");
  const side = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const beyond = current ? all.filter((card) => current.compareDocumentPosition(card) & side) : [];
  const next = current ? beyond.at(step > 0 ? 0 : -1) : (all.find(onScreen) ?? all[0]);
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: next.offsetHeight < innerHeight ? "nearest" : "start" });
}

const press = (selector) => (card) => card.querySelector(selector).click();
const anywhere = {
  j: () => move(1),
  k: () => move(-1),
  "/": () => document.querySelector("[type=search]")?.focus(),
  "?": () => document.getElementById("shortcuts")?.togglePopover(),
};
const onCard = {
  a: press("[data-do=approve]"),
  d: press("[data-do=deny]"),
  e: press("[data-do=edit]"),
  r: press("[data-do=raw]"),
  x: press("[data-select]"),
  c: (card) => card.querySelector("[name=comment]").focus(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const card = event.target.closest(".call");
  if (event.target.matches("textarea, select, input:not([type=checkbox]), [data-typing]")) {
    if (event.key === "Escape") card ? card.focus() : event.target.blur();
  } else if (Object.hasOwn(anywhere, event.key)) {
    event.preventDefault();
    anywhere[event.key]();
  } else if (card && Object.hasOwn(onCard, event.key) && !event.repeat) {
    event.preventDefault();
    if (onScreen(card)) onCard[event.key](card);
    else card.scrollIntoView({ block: "start" }); // Nobody decides on a card that is out of sight.
  }
});
