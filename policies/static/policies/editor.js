// Sends the text to the server as it is typed, which saves the draft and answers with what it found.

import { CodeBox } from "./codebox.js";

const PAUSE_MS = 350;
const RETRY_MS = 3000;

const form = document.getElementById("policy-form");
const source = document.getElementById("source");
const saveState = document.getElementById("save-state");
const seen = document.getElementById("seen");
const dialog = document.getElementById("entry");
const box = new CodeBox(source);

// The text that each result on the page was made from. A result fades once the text differs.
const judged = new Map();
let saved = source.defaultValue;
let timer;
let checking = null;
let leaving = false;
let ruleIsNew = false;

function markProblems() {
  const links = document.querySelectorAll("#findings [data-severity][data-line]");
  box.mark([...links].map(({ dataset }) => ({ ...dataset, line: Number(dataset.line) })));
}

// Returns whether the text was saved. It is not if another tab has changed the draft.
function show(html) {
  const answer = new DOMParser().parseFromString(html, "text/html");
  const pressed = document.activeElement.matches("#entries [name=do]") && document.activeElement.value;
  for (const part of answer.querySelectorAll("[data-part]")) {
    const place = document.getElementById(part.dataset.part);
    const chosen = place.value;
    place.replaceChildren(...part.childNodes);
    if (place.options && [...place.options].some((option) => option.value === chosen)) place.value = chosen;
  }
  markProblems();
  if (pressed) document.querySelector(`#entries [value="${CSS.escape(pressed)}"]`)?.focus({ preventScroll: true });
  const { dataset } = answer.getElementById("seen");
  seen.value = dataset.value;
  return !("unsaved" in dataset);
}

async function check() {
  const text = source.value;
  try {
    const body = new URLSearchParams(new FormData(form));
    const response = await custos.fetch(form.dataset.check, { method: "POST", body, redirect: "error" });
    if (response.status === 400 || response.status === 413) {
      saveState.textContent = "Not saved: a policy can be 1 MiB at most.";
      return;
    }
    if (response.status === 401 || response.status === 403) {
      saveState.textContent = "Not saved: sign in as an admin in another tab, and saving goes on here.";
      return schedule(RETRY_MS);
    }
    if (!response.ok) throw new Error(response.statusText);
    if (show(await response.text())) saved = text;
    if (source.value !== text) schedule(0);
  } catch {
    saveState.textContent = "Not saved: the server is not answering. Trying again…";
    schedule(RETRY_MS);
  }
}

// One check at a time, so that an older text is never saved over a newer one.
function schedule(delay) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    if (checking) return schedule(PAUSE_MS);
    if (!leaving) checking = check().finally(() => (checking = null));
  }, delay);
}

source.addEventListener("input", () => {
  saveState.textContent = "Saving…";
  for (const [result, text] of judged) result.classList.toggle("outdated", text !== source.value);
  schedule(PAUSE_MS);
});

form.addEventListener("submit", (event) => {
  leaving = true;
  if (!checking) return;
  // A save that arrived after publishing would bring the draft back.
  event.preventDefault();
  const { submitter } = event;
  delete submitter?.dataset.confirm;
  checking.then(() => form.requestSubmit(submitter));
});
addEventListener("pageshow", () => (leaving = false));
addEventListener("beforeunload", (event) => {
  if (!leaving && source.value !== saved) event.preventDefault();
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("button[data-line]");
  if (link) box.goTo(Number(link.dataset.line), Number(link.dataset.column) || 1);
  if (event.target.closest("[data-close]")) dialog.close();
  if (event.target.closest("[data-dismiss]")) document.getElementById("edited").replaceChildren();
});

// A place is proposed for a rule that is being typed, and not for one that has just been added.
document.getElementById("rule-form").addEventListener("input", () => {
  ruleIsNew = true;
  document.getElementById("added").replaceChildren();
});
document.getElementById("proposal").addEventListener("htmx:confirm", (event) => ruleIsNew || event.preventDefault());

document.addEventListener("htmx:beforeRequest", ({ detail }) => {
  if (detail.elt.id === "rule-form") ruleIsNew = false;
  if (detail.elt.matches("[data-edits]")) source.readOnly = true; // The answer replaces the text.
  if (!detail.target.matches("[data-judged]")) return;
  judged.set(detail.target, source.value);
  detail.target.classList.remove("outdated");
});

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.elt.matches("[data-edits]")) takeNewText();
  if (detail.successful && detail.target === dialog) dialog.showModal();
  if (detail.successful || detail.requestConfig.verb !== "post" || detail.target.id === "proposal") return;
  const notice = document.createElement("p");
  notice.className = "notice danger";
  notice.textContent =
    detail.xhr.status === 401 ? "Sign in again in another tab, then try this again." : "The server did not answer this. Try again.";
  detail.target.replaceChildren(notice);
});

function takeNewText() {
  source.readOnly = false;
  const carrier = document.getElementById("new-text");
  if (!carrier) return;
  carrier.remove();
  document.getElementById("proposal").replaceChildren();
  if (dialog.open) {
    document.getElementById("edited").replaceChildren(...document.getElementById("entry-refused").children);
    dialog.close();
  }
  if (carrier.dataset.text === source.value) return;
  // Typing into the box moves the focus and the page, and the admin is working elsewhere.
  const [focused, top] = [document.activeElement, scrollY];
  box.become(carrier.dataset.text);
  focused.focus({ preventScroll: true });
  scrollTo({ top, behavior: "instant" });
}

markProblems();
if (source.value !== saved) source.dispatchEvent(new Event("input")); // It was typed before this had loaded.
