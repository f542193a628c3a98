// The cards on the page: adding, updating and retiring them.
import { guard, steadily, wouldDisturb } from "./steady.js";

const EDITED_GUARD_MS = 1500;
const LINGER_MS = { own: 500, other: 2500 };

export const list = document.getElementById("queue");
export const cards = () => [...list.querySelectorAll(".call")];
export const cardOf = (id) => document.getElementById(`call-${id}`);
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

const settled = new Set();
const changed = () => list.dispatchEvent(new Event("change"));

/** A card is the same for everyone. This adds what only concerns the reviewer at this page. */
export function personalise(card) {
  const { me } = list.dataset;
  const voted = card.dataset.voters.split(" ").includes(me);
  const owner = card.dataset.barred === me;
  const editing = !card.querySelector(".call-editor").hidden;
  const standing = card.querySelector(".call-standing");
  standing.hidden = !voted && !owner;
  standing.textContent = owner ? "You own this agent, so someone else must approve." : "Your vote is in. Waiting for others.";
  card.querySelector("[data-do=approve]").disabled = owner || (voted && !editing);
  card.querySelector("[data-do=edit]").disabled = owner;
}

export function put({ id, html }) {
  if (settled.has(id)) return; // Our own vote's answer overtook this message.
  const template = document.createElement("template");
  template.innerHTML = html;
  const fresh = template.content.firstElementChild;
  const old = cardOf(id);
  if (!old) {
    list.append(fresh);
    if (list.childElementCount > 1) guard(fresh);
  } else if (old.dataset.hash === fresh.dataset.hash) {
    steadily(list, () => {
      old.querySelector(".call-terms").replaceWith(fresh.querySelector(".call-terms"));
      Object.assign(old.dataset, fresh.dataset);
      personalise(old);
    });
    return;
  } else {
    // Other arguments: only the comment carries over, and no click meant for the old ones may land.
    const focused = old.contains(document.activeElement);
    const typing = focused && document.activeElement.matches("textarea");
    const comment = fresh.querySelector("[name=comment]");
    comment.value = old.querySelector("[name=comment]").value;
    steadily(list, () => old.replaceWith(fresh));
    guard(fresh, EDITED_GUARD_MS);
    if (focused) (typing ? comment : fresh).focus({ preventScroll: true });
  }
  personalise(fresh);
  changed();
}

/** Leave a note of the card's size in its place, so that the cards below it don't jump. */
export function retire({ id, status = "", note = "no longer in this list" }) {
  if (status && status !== "pending") settled.add(id);
  const card = cardOf(id);
  if (!card) return;
  const own = card.ariaBusy === "true";
  const stone = document.createElement("div");
  stone.className = `call-gone ${status}`;
  stone.tabIndex = -1;
  stone.style.height = `${card.getBoundingClientRect().height}px`;
  stone.dataset.until = performance.now() + LINGER_MS[own ? "own" : "other"];
  stone.append(document.createElement("strong"), document.createElement("span"));
  stone.firstChild.textContent = capitalised(note);
  stone.lastChild.textContent = card.querySelector(".call-tool").textContent;
  const focused = card.contains(document.activeElement);
  // Keys typed into a comment that has just gone must not turn into shortcuts.
  if (focused && !own && document.activeElement.matches("textarea")) stone.dataset.typing = "";
  card.replaceWith(stone);
  // Only the reviewer's own vote moves on to the next card: a key meant for this one must not hit another.
  const next = own && cards().find((each) => stone.compareDocumentPosition(each) & Node.DOCUMENT_POSITION_FOLLOWING);
  if (next) guard(next);
  if (focused) (next || stone).focus({ preventScroll: true });
  changed();
}

setInterval(() => {
  const due = [...list.querySelectorAll(".call-gone")].filter(
    (stone) => performance.now() > stone.dataset.until && !wouldDisturb(stone) && !stone.matches("[data-typing]:focus"),
  );
  if (due.length) steadily(list, () => due.forEach((stone) => stone.remove()));
}, 200);
