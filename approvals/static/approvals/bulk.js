// Deciding the selected cards together.
import { complain, sendVote } from "./card.js";
import { cards, isEditing, list } from "./list.js";
import { toast } from "./requests.js";

export const bar = document.getElementById("bulk");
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
    if (chosen.some(isEditing)) {
      return toast("A selected card is being edited. Approve it on its own, or cancel the edit.", "warn");
    }
    if (!confirm(`Approve ${calls(chosen.length)}? Each runs with the arguments on its card.`)) return;
  }
  const count = { settled: 0, waiting: 0, failed: 0 };
  for (const card of chosen) {
    try {
      const { status } = await sendVote(card, vote, bar.elements.comment.value);
      count[status === "pending" ? "waiting" : "settled"] += 1;
    } catch (error) {
      count.failed += 1;
      complain(card, error);
      if (!error.code || error.code === "signed_out") return toast(`${report(vote, count)} The selected calls are not decided.`, "error");
    }
  }
  toast(report(vote, count), count.failed ? "warn" : "ok");
  if (!count.failed) bar.reset();
}

function report(vote, { settled, waiting, failed }) {
  const sentences = [
    settled && `${vote === "approve" ? "Approved" : "Rejected"} ${calls(settled)}.`,
    waiting && `Your approval is saved for ${calls(waiting)}, still waiting for another reviewer.`,
    failed && `Your vote on ${calls(failed)} was not counted.`,
  ];
  return sentences.filter(Boolean).join(" ");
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
