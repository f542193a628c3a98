import { guard } from "/custos-webmcp.js";

const cart = document.querySelector("#cart");
const answer = document.querySelector("#answer");

async function post(step, body, options) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(`/gate/${step}`, { method: "POST", headers, body: JSON.stringify(body), ...options });
  if (!response.ok) throw new Error(`${step} answered ${response.status}`);
  return response.json();
}

const waiting = new Set();
const cancel = ({ id }) => waiting.delete(id) && post("cancel", { id }, { keepalive: true });
addEventListener("pagehide", () => waiting.forEach((id) => cancel({ id })));

if (!document.modelContext) {
  answer.textContent = "This browser has no WebMCP. Start Chromium with --enable-features=WebMCP.";
} else {
  const tools = guard(document.modelContext, {
    // Not aborted with the signal: the answer names the card that would have to be withdrawn.
    async decide(call) {
      const verdict = await post("decide", call);
      if (verdict.decision === "needs_approval") waiting.add(verdict.id);
      return verdict;
    },
    async wait({ id }) {
      const verdict = await post("wait", { id });
      if (verdict.decision !== "needs_approval") waiting.delete(id);
      return verdict;
    },
    cancel,
    report: ({ id }, outcome) => post("report", { id, ...outcome }),
  });

  await tools.registerTool({
    name: "add_to_cart",
    description: "Add an item to the cart",
    inputSchema: {
      type: "object",
      properties: { item: { type: "string" }, quantity: { type: "integer" } },
      required: ["item", "quantity"],
    },
    execute({ item, quantity }) {
      cart.append(Object.assign(document.createElement("li"), { textContent: `${quantity} × ${item}` }));
      return { added: quantity };
    },
  });
  await tools.registerTool({
    name: "view_cart",
    description: "List what is in the cart",
    execute: () => [...cart.children].map((line) => line.textContent),
  });
  await tools.registerTool({
    name: "empty_cart",
    description: "Remove everything from the cart",
    execute: () => cart.replaceChildren(),
  });

  for (const button of document.querySelectorAll("button")) {
    button.onclick = async () => {
      answer.textContent = "Waiting…";
      const tool = (await tools.getTools()).find(({ name }) => name === button.dataset.tool);
      answer.textContent = await tools.executeTool(tool, JSON.parse(button.dataset.args));
    };
  }
  answer.textContent = "Ready.";
}
