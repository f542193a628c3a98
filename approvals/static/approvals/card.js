// What the buttons on a card do.
import { capitalised, list, personalise, retire } from "./list.js";
import { request, toast } from "./requests.js";

export function complain(card, error) {
  if (error.code === "resolved") retire({ id: Number(card.dataset.id), status: "settled", note: "already settled" });
  // The card of a call that was settled or edited is about to be replaced, and would take the message along.
  if (!card.isConnected || ["resolved", "edited"].includes(error.code)) return toast(error.message, "warn");
  const box = card.querySelector(".call-form > .error");
  Object.assign(box, { hidden: false, textContent: capitalised(error.message) });
}

async function vote(card, choice) {
  if (card.ariaBusy === "true" || card.classList.contains("guarded")) return;
  const body = new URLSearchParams(new FormData(card.querySelector("form")));
  body.set("vote", choice);
  body.set("args_hash", card.dataset.hash);
  card.ariaBusy = "true";
  card.querySelector(".call-form > .error").hidden = true;
  try {
    const answer = await request(`${card.dataset.url}vote/`, body);
    if (answer.status !== "pending") return retire(answer);
    toast("Saved. The call still waits for another reviewer.", "ok");
  } finally {
    card.ariaBusy = null;
  }
}

async function load(card, selector, path, query = {}) {
  const panel = card.querySelector(selector);
  panel.innerHTML = await request(`${card.dataset.url}${path}/?${new URLSearchParams({ ...query, args_hash: card.dataset.hash })}`);
  panel.hidden = false;
  return panel;
}

async function toggle(card, button, selector, path) {
  const opening = button.ariaExpanded !== "true";
  if (opening) await load(card, selector, path);
  else Object.assign(card.querySelector(selector), { hidden: true, innerHTML: "" });
  button.ariaExpanded = String(opening);
  return opening;
}

const actions = {
  approve: (card) => vote(card, "approve"),
  deny: (card) => vote(card, "deny"),
  raw: (card, button) => toggle(card, button, ".call-raw", "arguments"),
  part: (card, button) => load(card, ".call-raw", "arguments", { part: button.dataset.part }),
  whole: (card) => load(card, ".call-editor", "editor", { whole: "" }),
  async edit(card, button) {
    const editing = await toggle(card, button, ".call-editor", "editor");
    button.textContent = editing ? "Cancel" : "Edit";
    card.querySelector(".call-remember")?.toggleAttribute("hidden", editing);
    if (card.querySelector("[name=remember]")) card.querySelector("[name=remember]").checked = false;
    card.querySelector(".call-editor textarea")?.focus();
    personalise(card);
  },
};

list.addEventListener("click", (event) => {
  const button = event.target.closest("[data-do]");
  const card = button?.closest(".call");
  if (card) actions[button.dataset.do](card, button).catch((error) => complain(card, error));
});
// Enter in a field must not decide anything.
list.addEventListener("submit", (event) => event.preventDefault());
