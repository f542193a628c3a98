// The queue's filters. They go over the socket, so the page keeps what was typed and no address holds a search.
import { list } from "./list.js";

const TYPING_MS = 300;
const form = document.getElementById("filters");
let current = JSON.parse(list.dataset.filters);

export const currentFilters = () => current;

/** Offer the agents and tools that have calls waiting. The chosen one stays, and an open menu is left alone. */
export function offer(choices) {
  for (const [name, pairs] of Object.entries(form ? choices : {})) {
    const menu = form.elements[name];
    const refill = () => {
      const [all, chosen] = [menu.options[0], menu.selectedOptions[0]];
      const options = pairs.map(([value, label]) => (value === chosen.value ? chosen : new Option(label, value)));
      menu.replaceChildren(...new Set([all, ...options, chosen]));
      chosen.selected = true;
      menu.onblur = null;
    };
    if (CSS.supports("selector(:open)") && menu.matches(":open")) menu.onblur = refill;
    else refill();
  }
}

export function watchFilters(send) {
  if (!form) return;
  const clear = document.getElementById("unfilter");
  let timer;

  function apply() {
    clearTimeout(timer);
    const given = [...new FormData(form)].filter(([name, value]) => name !== "csrfmiddlewaretoken" && value.trim());
    current = Object.fromEntries(given);
    send({ type: "filter", filters: current });
    clear.hidden = !given.length;
    const query = new URLSearchParams(given.filter(([name]) => name !== "q"));
    history.replaceState(null, "", `${location.pathname}${query.size ? "?" : ""}${query}`);
  }

  form.addEventListener("input", (event) => {
    clearTimeout(timer);
    timer = setTimeout(apply, event.target.name === "q" ? TYPING_MS : 0);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    apply();
  });
  clear.addEventListener("click", () => {
    for (const field of form.querySelectorAll("[type=search], select")) field.value = "";
    form.querySelector(".check")?.remove();
    apply();
  });
}
