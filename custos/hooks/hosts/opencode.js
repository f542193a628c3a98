// Custos judges each tool call. `custos install` wrote this plugin, and `custos uninstall` removes it.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

const [program, ...words] = ["COMMAND"];

export const Custos = async ({ client, directory, worktree }) => {
  const workspace = worktree && worktree !== "/" ? worktree : directory;
  const roots = new Map();
  // The calls that are released and have no outcome yet, and the reports of those that failed.
  const running = new Set();
  let failures = Promise.resolve();

  const show = (message) =>
    client.tui.showToast({ body: { title: "Custos", message, variant: "warning", duration: 60000 } }).catch(() => {});

  // Resolves to the hook's reply. Any failure rejects, and a rejection before a tool keeps it from running.
  const hook = (hook_event_name, session_id, fields) =>
    new Promise((resolve, reject) => {
      const child = spawn(program, words);
      let reply;
      let errors = "";
      createInterface({ input: child.stdout }).on("line", (line) => {
        try {
          const message = JSON.parse(line);
          if (message.progress) show(message.progress);
          else reply = message;
        } catch (error) {
          reject(error);
        }
      });
      child.stderr.on("data", (data) => (errors += data));
      child.on("error", reject);
      child.stdin.on("error", () => {}); // The exit status says why the hook did not read.
      child.on("close", (status) =>
        status === 0 && reply ? resolve(reply) : reject(new Error(errors.trim() || "The Custos hook failed.")),
      );
      child.stdin.end(JSON.stringify({ hook_event_name, session_id, cwd: directory, workspace, ...fields }));
    });

  // A subagent has a session of its own in OpenCode, but shares its parent's taint.
  const rootOf = async (id) => {
    if (!roots.has(id)) {
      const { data } = await client.session.get({ path: { id }, throwOnError: true });
      if (/\(fork #\d+\)$/.test(data.title)) await hook("fork", id, {});
      roots.set(id, data.parentID ? await rootOf(data.parentID) : id);
    }
    return roots.get(id);
  };

  const toolEvent = async (name, { sessionID, callID, tool }, fields) =>
    hook(name, await rootOf(sessionID), { tool_name: tool, tool_use_id: `${sessionID} ${callID}`, ...fields });

  return {
    "chat.message": async ({ sessionID }, { parts }) => {
      const prompt = parts.flatMap((part) => (part.type === "text" && !part.synthetic ? [part.text] : [])).join("\n");
      // A subagent's prompt is a model's. A prompt that is not noted only vouches for nothing.
      await rootOf(sessionID)
        .then((root) => root === sessionID && hook("prompt", root, { prompt }))
        .catch(() => {});
    },

    "tool.execute.before": async (call, { args }) => {
      await failures;
      const reply = await toolEvent("before", call, { tool_input: args });
      if (!["pass", "allow"].includes(reply.decision)) throw new Error(reply.reason);
      running.add(`${call.sessionID} ${call.callID}`);
      if (reply.args) {
        // OpenCode runs the object that it passed, so that one must change.
        for (const name of Object.keys(args)) delete args[name];
        Object.assign(args, reply.args);
      }
    },

    "tool.execute.after": async (call, result) => {
      running.delete(`${call.sessionID} ${call.callID}`);
      const reply = await toolEvent("after", call, { tool_input: call.args, tool_response: result });
      if (reply.output) Object.assign(result, reply.output);
      if (!reply.for_model) return;
      if (Array.isArray(result.content)) result.content.push({ type: "text", text: reply.for_model });
      else result.output += `\n\n${reply.for_model}`;
    },

    // A tool that throws gets no `tool.execute.after`.
    event: async ({ event }) => {
      const part = event.properties?.part;
      if (part?.state?.status !== "error" || !running.delete(`${part.sessionID} ${part.callID}`)) return;
      const fields = { tool_input: part.state.input, tool_response: part.state.error, failed: true };
      failures = failures.then(() => toolEvent("after", part, fields)).catch(() => {});
    },

    dispose: () => failures,
  };
};
