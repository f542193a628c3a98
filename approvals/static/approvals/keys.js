// Keyboard shortcuts. Those that change something act on the selected cards, or else on the one with the focus.
import { bar } from "./bulk.js";
import { cards } from "./list.js";
import { toast } from "./requests.js";
import { bringIntoView, onScreen } from "./steady.js";

function move(step) {
  const all = cards();
  const current = document.activeElement.closest("#queue > *");
  const side = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const beyond = current ? all.filter((card) => current.compareDocumentPosition(card) & side) : [];
  const next = current ? beyond.at(step > 0 ? 0 : -1) : (all.find(onScreen) ?? all[0]);
  next?.focus({ preventScroll: true });
  if (next) bringIntoView(next);
}

const press = (selector) => (card) => card.querySelector(selector).click();
const anywhere = {
  j: () => move(1),
  k: () => move(-1),
  "/": () => document.querySelector("[type=search]")?.focus(),
  "?": () => document.getElementById("shortcuts")?.togglePopover(),
};
const onSelection = {
  a: press("[data-bulk=approve]"),
  d: press("[data-bulk=deny]"),
  c: () => bar.elements.comment.focus(),
  Escape: press("[data-bulk=none]"),
};
const onCard = {
  a: press("[data-do=approve]"),
  d: press("[data-do=deny]"),
  e: press("[data-do=edit]"),
  r: press("[data-do=json]"),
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
  } else if (bar && !bar.hidden && Object.hasOwn(onSelection, event.key)) {
    if (event.key === "Escape" && document.querySelector(":popover-open")) return;
    event.preventDefault();
    if (!event.repeat) onSelection[event.key](bar);
  } else if (card && Object.hasOwn(onCard, event.key) && !event.repeat) {
    event.preventDefault();
    if (onScreen(card)) return onCard[event.key](card);
    card.scrollIntoView({ block: "start" });
    toast("This card was out of sight, so that did nothing.", "warn");
  }
});
