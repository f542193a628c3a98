// What every page can use: data-copy="ID" on a button, data-confirm="Question?" on a form or button, and
// `disabled data-needs-script` on a button that does nothing, or the wrong thing, until htmx has started.
"use strict";

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  const source = document.getElementById(button.dataset.copy);
  button.dataset.label ??= button.textContent;
  try {
    await navigator.clipboard.writeText(source.value ?? source.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers offer the clipboard only over HTTPS and on localhost.
    getSelection().selectAllChildren(source);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
});

document.addEventListener(
  "submit",
  (event) => {
    const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
    if (question && !confirm(question)) {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
  },
  true,
);

// A page that shows a new secret answers a POST. Reloading it must not make another secret.
document.addEventListener(
  "readystatechange",
  () => {
    const address = document.querySelector("[data-address]")?.dataset.address;
    if (address) history.replaceState(null, "", address);
  },
  { once: true },
);

// Every module has run by now, and htmx starts on this same event.
document.addEventListener("DOMContentLoaded", () => {
  for (const button of document.querySelectorAll("[data-needs-script]")) button.disabled = false;
});
