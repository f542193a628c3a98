// Keeps cards still under the pointer. A card that has to move takes no click for a moment afterwards.
const GUARD_MS = 500;
const AFTER_TOUCH_MS = 1200;

let pointer = null;
let touchedAt = -Infinity;
const guards = { moved: new WeakMap(), unread: new WeakMap() };

addEventListener("pointermove", (event) => (pointer = event.pointerType === "touch" ? null : [event.x, event.y]));
addEventListener("touchstart", () => (touchedAt = performance.now()), { passive: true });
addEventListener("touchmove", () => (touchedAt = performance.now()), { passive: true });
addEventListener("keydown", () => (pointer = null));
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

export function onScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/** The card that the reviewer is pointing at or typing in. */
function cardInUse() {
  const pointedAt = pointer && document.elementFromPoint(...pointer)?.closest(".call");
  return pointedAt ?? (document.activeElement.matches("textarea") ? document.activeElement.closest(".call") : null);
}

/** For a moment, a card that is "moved" takes no vote by pointer, and one that is "unread" none at all. */
export function guard(card, why = "moved", ms = GUARD_MS) {
  const earlier = guards[why].get(card);
  const until = Math.max(performance.now() + ms, earlier?.until ?? 0);
  clearTimeout(earlier?.timer);
  card.classList.add(why);
  guards[why].set(card, { until, timer: setTimeout(() => card.classList.remove(why), until - performance.now()) });
}

export function bringIntoView(card) {
  card.scrollIntoView({ block: card.offsetHeight < innerHeight ? "nearest" : "start" });
}

/** Whether taking `element` out now would move something that the reviewer is using. */
export function wouldDisturb(element) {
  if (!onScreen(element)) return false;
  const card = cardInUse();
  const below = card && element.compareDocumentPosition(card) & Node.DOCUMENT_POSITION_FOLLOWING;
  return Boolean(below) || performance.now() - touchedAt < AFTER_TOUCH_MS;
}

/** Run `change`, scroll so that what is in view stays put, and guard the cards that moved all the same. */
export function steadily(list, change) {
  const place = (element) => (element.querySelector(".call-decide") ?? element).getBoundingClientRect().top;
  const before = new Map([...list.children].map((element) => [element, place(element)]));
  const anchor = cardInUse() ?? [...list.children].find(onScreen);
  change();
  if (anchor?.isConnected) scrollBy(0, place(anchor) - before.get(anchor));
  const moved = [...before].filter(([each, top]) => each.isConnected && onScreen(each) && Math.abs(place(each) - top) > 2);
  for (const [card] of moved) guard(card);
}
