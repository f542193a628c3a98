// The live list: what the server sends, the countdowns, and who is looking at what.
import "./bulk.js";
import "./card.js";
import "./keys.js";
import { cardOf, cards, list, personalise, put, retire } from "./list.js";

const LOOK_DELAY_MS = 300;
const more = document.getElementById("more");
// Deadlines are the server's, and this device's clock may be wrong.
let clockOffset = list.dataset.now * 1000 - Date.now();
let looking = {};
let lookingAt = null;
let send;

export function hello() {
  const shown = Object.fromEntries(cards().map(({ dataset }) => [dataset.id, Number(dataset.revision)]));
  return { filters: JSON.parse(list.dataset.filters), shown };
}

export function showConnection(connected) {
  if (connected && !list.hasAttribute("data-connected")) send({ type: "look", at: lookingAt });
  list.toggleAttribute("data-connected", connected);
  document.getElementById("connection").hidden = connected;
}

export function apply(message) {
  clockOffset = message.now * 1000 - Date.now();
  message.gone?.forEach(retire);
  message.cards?.forEach(put);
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
  const filters = document.getElementById("filters");
  filters?.addEventListener("change", (event) => event.target.matches("select") && filters.submit());

  list.addEventListener("pointerover", (event) => look(event.target));
  list.addEventListener("focusin", (event) => look(event.target));
  list.addEventListener("mouseleave", () => look(document.activeElement));
  document.addEventListener("visibilitychange", () => look(document.hidden ? null : document.activeElement));
  if (matchMedia("(hover: none)").matches) {
    addEventListener("scroll", () => look(document.elementFromPoint(innerWidth / 2, innerHeight / 2)));
  }
}
