// Deciding the selected cards together.
import { complain } from "./card.js";
import { cards, list, retire } from "./list.js";
import { request, toast } from "./requests.js";

const PER_REQUEST = 25;
const bar = document.getElementById("bulk");
const box = (card) => card.querySelector("[data-select]");
const selected = () => cards().filter((card) => box(card).checked);
const calls = (count) => `${count} call${count === 1 ? "" : "s"}`;

function show() {
  const count = selected().length;
  bar.hidden = !count;
  bar.querySelector("[data-selected]").textContent = `${calls(count)} selected`;
}

async function decide(vote) {
  const chosen = selected();
  if (vote === "approve") {
    if (chosen.some((card) => !card.querySelector(".call-editor").hidden)) {
      return toast("A selected card is being edited. Approve it on its own, or cancel the edit.", "warn");
    }
    if (!confirm(`Approve ${calls(chosen.length)}? Each runs with the arguments on its card.`)) return;
  }
  let failed = 0;
  for (let start = 0; start < chosen.length; start += PER_REQUEST) {
    const batch = chosen.slice(start, start + PER_REQUEST);
    const body = new URLSearchParams({ vote, comment: bar.elements.comment.value });
    for (const card of batch) body.append("card", `${card.dataset.id} ${card.dataset.hash}`);
    (await request(bar.action, body)).forEach((answer, index) => {
      box(batch[index]).checked = false;
      if (answer.error) {
        failed += 1;
        complain(batch[index], answer.error);
      } else if (answer.status !== "pending") retire(answer);
    });
  }
  const done = `${vote === "approve" ? "Approved" : "Denied"} ${calls(chosen.length - failed)}.`;
  toast(failed ? `${done} Your vote on ${calls(failed)} was not counted.` : done, failed ? "warn" : "ok");
  bar.reset();
}

if (bar) {
  list.addEventListener("change", show);
  bar.addEventListener("click", async (event) => {
    const action = event.target.dataset.bulk;
    if (!action || bar.ariaBusy === "true") return;
    if (action === "all" || action === "none") cards().forEach((card) => (box(card).checked = action === "all"));
    else {
      bar.ariaBusy = "true";
      await decide(action).catch((error) => toast(error.message, "error"));
      bar.ariaBusy = null;
    }
    show();
  });
}
