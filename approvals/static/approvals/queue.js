// The live list: what the server sends, the countdowns, and who is looking at what.
import "./bulk.js";
import "./card.js";
import "./keys.js";
import { currentFilters, offer, watchFilters } from "./filters.js";
import { cardOf, cards, hide, holdsTyping, list, personalise, put, retire } from "./list.js";
import { steadily } from "./steady.js";

const LOOK_DELAY_MS = 300;
const more = document.getElementById("more");
// Deadlines are the server's, and this device's clock may be wrong.
let clockOffset = list.dataset.now * 1000 - Date.now();
let looking = {};
let lookingAt = null;
let paused = [];
let laidOutFor = list.dataset.filters;
let send;

export function hello() {
  const shown = Object.fromEntries(cards().map(({ dataset }) => [dataset.id, Number(dataset.revision)]));
  return { filters: currentFilters(), shown };
}

export function showConnection(connected) {
  if (connected && !list.hasAttribute("data-connected")) send({ type: "look", at: lookingAt });
  if (connected) custos.showSignIn(200);
  list.toggleAttribute("data-connected", connected);
  document.getElementById("connection").hidden = connected;
}

/** Take the calls off the screen. If anything was typed, stay, so that it is back after the next sign-in. */
export function signedOut() {
  for (const card of cards()) hide(Number(card.dataset.id));
  if (!holdsTyping()) location.reload();
}

export function apply(message) {
  clockOffset = message.now * 1000 - Date.now();
  const refiltered = "filters" in message && JSON.stringify(message.filters) !== laidOutFor;
  if (refiltered) laidOutFor = JSON.stringify(message.filters);
  for (const gone of message.gone ?? []) refiltered && gone.status === "pending" ? hide(gone.id) : retire(gone);
  for (const card of message.cards ?? []) put(card, refiltered);
  if (message.choices) offer(message.choices);
  paused = message.paused ?? paused;
  if (message.paused || message.cards) steadily(list, () => cards().forEach(showPause));
  if (more && "unshown" in message) {
    more.hidden = message.unshown <= 0;
    more.firstElementChild.textContent = message.unshown.toLocaleString("en");
  }
  if (message.looking) for (const id in looking) cardOf(id)?.querySelector(".call-looking").replaceChildren();
  looking = message.looking ?? looking;
  for (const [id, names] of Object.entries(looking)) {
    const text = `${new Intl.ListFormat("en").format(names)} ${names.length > 1 ? "are" : "is"} looking`;
    cardOf(id)?.querySelector(".call-looking").replaceChildren(text);
  }
  if (message.cards) countDown();
}

function showPause(card) {
  card.querySelector(".call-paused").hidden = !paused.includes(Number(card.dataset.id));
}

function timeLeft(seconds) {
  if (seconds <= 0) return "time is up";
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min left`;
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")} left`;
}

function countDown() {
  for (const time of list.querySelectorAll("[data-deadline]")) {
    const seconds = Math.floor((Date.parse(time.dateTime) - Date.now() - clockOffset) / 1000);
    time.textContent = timeLeft(seconds);
    time.classList.toggle("soon", seconds < 60);
  }
}

let lookTimer;
function look(element) {
  clearTimeout(lookTimer);
  lookTimer = setTimeout(() => {
    const at = Number(element?.closest(".call")?.dataset.id) || null;
    if (at !== lookingAt) send({ type: "look", at: (lookingAt = at) });
  }, LOOK_DELAY_MS);
}

export function start(sender) {
  send = sender;
  cards().forEach(personalise);
  // The cards come with the page, and until now nothing listened to their buttons.
  list.toggleAttribute("data-ready", true);
  countDown();
  setInterval(countDown, 1000);
  more?.addEventListener("click", () => send({ type: "more" }));
  watchFilters(send);

  list.addEventListener("pointerover", (event) => look(event.target));
  list.addEventListener("focusin", (event) => look(event.target));
  list.addEventListener("mouseleave", () => look(document.activeElement));
  document.addEventListener("visibilitychange", () => look(document.hidden ? null : document.activeElement));
  if (matchMedia("(hover: none)").matches) {
    addEventListener("scroll", () => look(document.elementFromPoint(innerWidth / 2, innerHeight / 2)));
  }
}
