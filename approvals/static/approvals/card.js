// What the buttons on a card do.
import { isEditing, list, personalise, retire } from "./list.js";
import { capitalised, request, toast } from "./requests.js";

export function complain(card, error) {
  if (error.code === "resolved") retire({ id: Number(card.dataset.id), status: "settled", note: "already settled" });
  // The card of a call that was settled or edited is about to be replaced, and would take the message along.
  if (!card.isConnected || ["resolved", "edited"].includes(error.code)) return toast(error.message, "warn");
  const box = card.querySelector(".call-form > .error");
  Object.assign(box, { hidden: false, textContent: capitalised(error.message) });
}

/** Send a vote with all that is typed and ticked on the card, and return the server's answer. */
export async function sendVote(card, choice, note = "") {
  const body = new URLSearchParams(new FormData(card.querySelector("form")));
  body.set("vote", choice);
  body.set("args_hash", card.dataset.hash);
  body.set("comment", `${body.get("comment")}\n${note}`.trim());
  card.ariaBusy = "true";
  card.querySelector(".call-form > .error").hidden = true;
  try {
    const answer = await request(`${card.dataset.url}vote/`, body);
    if (answer.status !== "pending") retire(answer);
    else {
      closeEditor(card);
      card.querySelector("[data-select]").checked = false;
    }
    return answer;
  } finally {
    card.ariaBusy = null;
  }
}

async function vote(card, choice) {
  if (card.ariaBusy === "true") return toast("Your last vote is still being saved, so that did nothing.", "warn");
  if (card.classList.contains("unread")) return toast("This card has only just appeared, so that did nothing.", "warn");
  const answer = await sendVote(card, choice);
  if (answer.status === "pending") toast(answer.note, "ok");
}

const fetchPart = (card, path, query = {}) =>
  request(`${card.dataset.url}${path}/?${new URLSearchParams({ ...query, args_hash: card.dataset.hash })}`);

const fill = (panel, html) => Object.assign(panel, { innerHTML: html, hidden: !html });

async function showWhole(card, as, part = 1) {
  fill(card.querySelector(".call-whole"), as ? await fetchPart(card, "arguments", { [as]: "", part }) : "");
  for (const button of card.querySelectorAll(".call-links button")) button.ariaExpanded = String(button.dataset.do === as);
}

const toggleWhole = (card, button) => showWhole(card, button.ariaExpanded === "true" ? "" : button.dataset.do);

async function openEditor(card, query) {
  fill(card.querySelector(".call-editor"), await fetchPart(card, "editor", query));
  card.querySelector(".call-remember")?.toggleAttribute("hidden", true);
  if (card.querySelector("[name=remember]")) card.querySelector("[name=remember]").checked = false;
  card.querySelector(".call-editor textarea")?.focus();
  personalise(card);
}

function closeEditor(card) {
  if (!isEditing(card)) return;
  fill(card.querySelector(".call-editor"), "");
  card.querySelector(".call-remember")?.toggleAttribute("hidden", false);
  personalise(card);
}

/** Lay this reviewer's changes over the arguments that another has just saved, where each still has its field. */
async function mergeEdits(card) {
  const editor = card.querySelector(".call-editor");
  const say = (text) => {
    editor.querySelector(".notice")?.remove();
    editor.prepend(Object.assign(document.createElement("p"), { className: "notice warn", textContent: text }));
  };
  say("Someone else has edited this call. Your edit is kept, and approving it replaces theirs.");
  const fresh = fill(document.createElement("div"), await fetchPart(card, "editor"));
  const twin = (box) => [...fresh.querySelectorAll("textarea")].find((each) => each.dataset.field === box.dataset.field);
  const changed = [...editor.querySelectorAll("textarea")].filter((box) => box.value !== box.defaultValue);
  if (!card.contains(editor) || editor.hidden || !changed.every(twin)) return;
  for (const box of changed) twin(box).value = box.value;
  const typing = document.activeElement;
  const heir = editor.contains(typing) && twin(typing);
  editor.replaceChildren(...fresh.childNodes);
  say("Someone else has edited this call. The fields that you changed are kept, and the others show their version.");
  if (!heir) return;
  heir.focus({ preventScroll: true });
  heir.setSelectionRange(typing.selectionStart, typing.selectionEnd);
}

const actions = {
  approve: (card) => vote(card, "approve"),
  deny: (card) => vote(card, "deny"),
  text: toggleWhole,
  json: toggleWhole,
  part: (card, button) => showWhole(card, button.parentElement.dataset.as, button.dataset.part),
  whole: (card) => openEditor(card, { whole: "" }),
  edit: async (card) => (isEditing(card) ? closeEditor(card) : openEditor(card)),
};

list.addEventListener("click", (event) => {
  const button = event.target.closest("[data-do]");
  const card = button?.closest(".call");
  if (card) actions[button.dataset.do](card, button).catch((error) => complain(card, error));
});
list.addEventListener("edited-by-another", ({ target }) => mergeEdits(target).catch((error) => complain(target, error)));
// Enter in a field must not decide anything.
list.addEventListener("submit", (event) => event.preventDefault());
