// What every page can use: data-copy="ID" on a button, data-confirm="Question?" on a form or button, and
// `disabled data-needs-script` on a button that does nothing, or the wrong thing, until htmx has started.
// Scripts talk to the server with custos.fetch.
"use strict";

window.custos = {
  /** Like fetch. Refusals come as JSON; an ended sign-in is a 401, which also shows the page's banner. */
  async fetch(url, options = {}) {
    const headers = { "X-Custos-Script": "1", "X-CSRFToken": document.body.dataset.csrf, ...options.headers };
    const response = await fetch(url, { ...options, headers });
    custos.showSignIn(response.status);
    return response;
  },
  showSignIn(status) {
    const banner = document.getElementById("signed-out");
    if (banner && status) banner.hidden = status !== 401;
  },
};

document.addEventListener("htmx:configRequest", ({ detail }) => (detail.headers["X-CSRFToken"] = document.body.dataset.csrf));
document.addEventListener("htmx:afterRequest", ({ detail }) => custos.showSignIn(detail.xhr.status));

// The second half of a double click may land on the next page, where Resume stands in place of Pause.
document.addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("button");
    if (event.detail < 2 || !(button?.hasAttribute("hx-post") || (button?.form && button.type === "submit"))) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  },
  true,
);

// The server acts once on a form from one page. A page that Back has restored counts as a new one.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  for (const form of document.querySelectorAll("form[method=post]")) {
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "restored", value: Date.now() }));
  }
});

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

// A page that shows a new secret answers a POST. Reloading it leads to the page without the secret.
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
