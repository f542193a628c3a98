// The cards on the page: adding, updating and retiring them.
import { capitalised } from "./requests.js";
import { bringIntoView, guard, onScreen, steadily, wouldDisturb } from "./steady.js";

const EDITED_GUARD_MS = 1500;
const NEXT_CARD_GUARD_MS = 300;
const LINGER_MS = { own: 500, other: 2500, typed: 30_000 };

export const list = document.getElementById("queue");
export const cards = () => [...list.querySelectorAll(".call")];
export const cardOf = (id) => document.getElementById(`call-${id}`);
export const isEditing = (card) => !card.querySelector(".call-editor").hidden;

const settled = new Set();
/** Cards that are off the page but still wait, kept for what was typed into them. */
const setAside = new Map();
const changed = () => list.dispatchEvent(new Event("change"));

/** A card is the same for everyone. This adds what only concerns the reviewer at this page. */
export function personalise(card) {
  const { me, myNames } = list.dataset;
  const voted = card.dataset.voters.split(" ").includes(me);
  const barred =
    (JSON.parse(myNames).includes(card.dataset.user) && "This call is made for you") ||
    (card.dataset.barred === me && "You own this agent");
  const editing = isEditing(card);
  const standing = card.querySelector(".call-standing");
  standing.hidden = !voted && !barred;
  standing.textContent = barred ? `${barred}, so someone else must approve.` : "Your vote is in. Waiting for others.";
  card.querySelector("[data-do=approve]").disabled = Boolean(barred) || (voted && !editing);
  Object.assign(card.querySelector("[data-do=edit]"), {
    disabled: Boolean(barred),
    textContent: editing ? "Cancel" : "Edit",
    ariaExpanded: String(editing),
  });
}

/** Show a card, or its new revision. A new one goes last, unless the list is being laid out for a new filter. */
export function put({ id, html }, inOrder = false) {
  if (settled.has(id)) return; // Our own vote's answer overtook this message.
  const template = document.createElement("template");
  template.innerHTML = html;
  const fresh = template.content.firstElementChild;
  const shown = cardOf(id) ?? add(setAside.get(id) ?? fresh, inOrder);
  setAside.delete(id);
  if (shown.dataset.hash !== fresh.dataset.hash) replace(shown, fresh);
  else if (shown !== fresh) {
    steadily(list, () => shown.querySelector(".call-terms").replaceWith(fresh.querySelector(".call-terms")));
    Object.assign(shown.dataset, fresh.dataset);
  }
  personalise(cardOf(id));
  changed();
}

function add(card, inOrder) {
  const later = inOrder ? cards().find((each) => Number(each.dataset.id) > Number(card.dataset.id)) : null;
  list.insertBefore(card, later ?? null);
  if (list.childElementCount > 1) guard(card);
  return card;
}

/** The arguments were edited: what was typed carries over, and no vote meant for the old ones may land. */
function replace(old, fresh) {
  const own = old.ariaBusy === "true";
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const kept = own ? ["[name=comment]"] : ["[name=comment]", ".call-editor"];
  steadily(list, () => {
    for (const selector of kept) fresh.querySelector(selector).replaceWith(old.querySelector(selector));
    old.replaceWith(fresh);
  });
  guard(fresh, "unread", EDITED_GUARD_MS);
  if (focused) (fresh.contains(focused) ? focused : fresh).focus({ preventScroll: true });
  if (isEditing(fresh)) fresh.dispatchEvent(new Event("edited-by-another", { bubbles: true }));
}

/** Take out a card that still waits but does not match the filters. */
export function hide(id) {
  const card = cardOf(id);
  if (!card) return;
  card.querySelector("[data-select]").checked = false;
  if (wasTypedIn(card)) setAside.set(id, card);
  card.remove();
  changed();
}

export const holdsTyping = () => setAside.size > 0;
const commentOf = (card) => card.querySelector("[name=comment]").value;
const wasTypedIn = (card) => commentOf(card) || isEditing(card) || card.querySelector("[name=remember]:checked");

/** Leave a note of the card's size in its place, so that the cards below it don't jump. */
export function retire({ id, status = "", note = "no longer in this list" }) {
  if (status && status !== "pending") settled.add(id);
  const card = cardOf(id);
  if (!card) return;
  const own = card.ariaBusy === "true";
  const marker = document.createElement("div");
  marker.className = `call-gone ${status}`;
  marker.tabIndex = -1;
  marker.style.height = `${card.getBoundingClientRect().height}px`;
  const unsent = own || card.dataset.voters.split(" ").includes(list.dataset.me) ? "" : commentOf(card);
  marker.dataset.until = performance.now() + LINGER_MS[own ? "own" : unsent ? "typed" : "other"];
  marker.append(document.createElement("strong"), document.createElement("span"));
  marker.firstChild.textContent = capitalised(note);
  marker.lastChild.textContent = card.querySelector(".call-tool").textContent;
  if (unsent) marker.append("Your comment was not sent:", Object.assign(document.createElement("q"), { textContent: unsent }));
  if (status === "pending" && wasTypedIn(card)) setAside.set(id, card); // An edit took it out of the search.
  const focused = card.contains(document.activeElement);
  // Keys typed into a comment that has just gone must not turn into shortcuts.
  if (focused && !own && document.activeElement.matches("textarea")) marker.dataset.typing = "";
  const byKey = document.activeElement === card;
  card.replaceWith(marker);
  // Only the reviewer's own vote moves on to the next card: a key meant for this one must not hit another.
  const next = own && cards().find((each) => marker.compareDocumentPosition(each) & Node.DOCUMENT_POSITION_FOLLOWING);
  if (next) guard(next, "unread", NEXT_CARD_GUARD_MS);
  if (focused) (next || marker).focus({ preventScroll: true });
  if (focused && next && byKey && !onScreen(next)) bringIntoView(next);
  changed();
}

setInterval(() => {
  const due = [...list.querySelectorAll(".call-gone")].filter(
    (marker) => performance.now() > marker.dataset.until && !wouldDisturb(marker) && !marker.matches("[data-typing]:focus"),
  );
  if (due.length) steadily(list, () => due.forEach((marker) => marker.remove()));
}, 200);
