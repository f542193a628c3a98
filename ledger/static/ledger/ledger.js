// The ledger's pages work without this, but for the live tail and progress, which htmx polls.
"use strict";

// Keeps a filter's address short enough to share.
document.querySelector("[data-drop-empty]")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

// Rows stay put under the pointer and the keyboard. The next poll catches up.
for (const step of ["htmx:beforeRequest", "htmx:beforeSwap"]) {
  document.addEventListener(step, (event) => {
    if (event.target.id !== "records") return;
    const held = matchMedia("(hover: hover)").matches ? "table:hover, table:focus-within" : "table:focus-within";
    if (document.hidden || event.target.querySelector(held)) event.preventDefault();
  });
}

document.querySelector("[data-max-bytes]")?.addEventListener("change", ({ target }) => {
  const tooLarge = target.files[0]?.size > Number(target.dataset.maxBytes);
  target.setCustomValidity(tooLarge ? "This bundle is too large to check here. Use custos verify-bundle." : "");
  target.reportValidity();
});

const rule = document.querySelector(".ledger-policy mark");
if (rule) rule.parentElement.scrollTop = rule.offsetTop - rule.parentElement.clientHeight / 3;
