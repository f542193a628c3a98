// Custos for WebMCP: a tool registered through `guard` runs only when `decide` releases it.

/**
 * @typedef {object} Verdict  Any further fields, such as an id, come back in `cancel` and `report`.
 * @property {"allow" | "deny" | "needs_approval"} decision
 * @property {string} [reason]  Shown to the model when the tool does not run.
 * @property {string} [tool]    Run this guarded tool instead.
 * @property {object} [args]    Run with these arguments instead.
 * @property {string} [notice]  Tells the model that its call was changed. Without it, the module words one.
 *
 * @typedef {object} Options
 * @property {(call: {tool: string, args: object}, context: {signal: AbortSignal}) => Promise<Verdict>} decide
 * @property {(held: Verdict, context: {signal: AbortSignal}) => Promise<Verdict>} [wait]
 *   Waits for a reviewer. It is called again for as long as it answers `needs_approval`.
 * @property {(held: Verdict) => unknown} [cancel]  Withdraws a held call that will not run.
 * @property {(released: Verdict, outcome: {status: "ok" | "error", output?: unknown}) => unknown} [report]
 *   Awaited before the model sees the output. If it throws, the output is withheld.
 *   If it answers `{masked}`, the model gets that in place of the output.
 */

const REPEAT_MS = 250;

/**
 * Gates every tool that is registered on `modelContext` from now on.
 * @param {{registerTool: Function}} modelContext  Usually `document.modelContext`.
 * @param {Options} options
 */
export function guard(modelContext, options) {
  if (typeof modelContext?.registerTool !== "function") throw new TypeError("This browser has no WebMCP");
  if (typeof options?.decide !== "function") throw new TypeError("guard() needs a decide function");
  const register = modelContext.registerTool.bind(modelContext);
  const tools = new Map();

  modelContext.registerTool = async (tool, registration) => {
    const { name, execute } = tool;
    if (typeof execute !== "function") throw new TypeError(`The tool ${name} needs an execute function`);
    const entry = { name, run: execute.bind(tool), unregistered: registration?.signal };
    const gated = (input, context) => runGated(entry, input, context, tools, options);
    // Inheriting, not copying, keeps getters and fields that are not enumerable.
    await register(Object.create(tool, { execute: { value: gated, enumerable: true } }), registration);
    tools.set(name, entry);
    entry.unregistered?.addEventListener("abort", () => tools.get(name) === entry && tools.delete(name));
  };
  return modelContext;
}

async function runGated(entry, input, context, tools, options) {
  // The browser rejects the caller on an abort but lets this function go on, so it must look for itself.
  const signal = AbortSignal.any([context?.signal, entry.unregistered].filter(Boolean));
  let asked, verdict;
  try {
    // The text is the call: nothing that changes an object while a reviewer reads can change what runs.
    asked = JSON.stringify(input ?? {});
    verdict = await settle({ tool: entry.name, args: JSON.parse(asked) }, signal, options);
  } catch {
    return refusal(signal.aborted ? "This call was cancelled" : "Custos could not judge this call");
  }
  if (verdict?.decision === "needs_approval") return refusal("This call needs a reviewer", verdict.reason);
  if (verdict?.decision !== "allow") return refusal("Custos denied this call", verdict?.reason);

  const target = (verdict.tool ?? entry.name) === entry.name ? entry : tools.get(verdict.tool);
  if (signal.aborted || !target) {
    await succeeds(() => options.report?.(verdict, { status: "error" }));
    return refusal(target ? "This call was cancelled" : `This page has no tool ${verdict.tool} to redirect to`);
  }
  const args = JSON.stringify(verdict.args ?? JSON.parse(asked));
  const changed = target !== entry || !same(JSON.parse(args), JSON.parse(asked));
  const notice = changed && (verdict.notice || `Custos changed this call, and released ${target.name} with ${args}.`);
  let output;
  try {
    output = await target.run(JSON.parse(args), context);
  } catch (error) {
    await succeeds(() => options.report?.(verdict, { status: "error" }));
    if (notice) return failure(`The tool failed.\n\n${notice}`);
    throw error;
  }
  const reported = await succeeds(async () => {
    output = (await options.report?.(verdict, { status: "ok", output }))?.masked ?? output;
  });
  if (!reported) return failure("The tool ran, but Custos could not check its output, so it is withheld.");
  return notice ? withNotice(output, notice) : output;
}

/** Whether two JSON values are equal, whatever the order of their keys. */
function same(one, other) {
  if (!one || !other || typeof one !== "object" || typeof other !== "object") return one === other;
  const keys = Object.keys(one);
  const alike = Array.isArray(one) === Array.isArray(other) && keys.length === Object.keys(other).length;
  return alike && keys.every((key) => Object.hasOwn(other, key) && same(one[key], other[key]));
}

function withNotice(output, notice) {
  if (typeof output === "string") return `${output}\n\n${notice}`;
  if (!Array.isArray(output?.content)) return { output, notice };
  return { ...output, content: [...output.content, { type: "text", text: notice }] };
}

/** The final verdict. A call that is left held, for whatever cause, is withdrawn. */
async function settle(call, signal, { decide, wait, cancel }) {
  signal.throwIfAborted();
  let verdict = await decide(call, { signal });
  if (verdict?.decision !== "needs_approval") return verdict;

  const held = verdict;
  let withdrawn;
  const withdraw = () => (withdrawn ??= succeeds(() => cancel?.(held)));
  signal.addEventListener("abort", withdraw); // At once, even if `wait` ignores the signal.
  try {
    while (wait && verdict?.decision === "needs_approval") {
      signal.throwIfAborted();
      const pause = new Promise((resolve) => setTimeout(resolve, REPEAT_MS));
      verdict = await wait(held, { signal });
      if (verdict?.decision === "needs_approval") await pause;
    }
    return verdict && { ...held, reason: undefined, decision: undefined, ...verdict };
  } finally {
    signal.removeEventListener("abort", withdraw);
    if (verdict?.decision !== "allow" && verdict?.decision !== "deny") await withdraw();
  }
}

async function succeeds(work) {
  try {
    await work();
    return true;
  } catch {
    return false;
  }
}

function refusal(what, reason) {
  return failure(`${what}${reason ? `: ${String(reason).replace(/\.$/, "")}` : ""}. The tool did not run.`);
}

// A value, because the browser hides the message of a thrown error from the agent.
function failure(text) {
  return { content: [{ type: "text", text }], isError: true };
}
