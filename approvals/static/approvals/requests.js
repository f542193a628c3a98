// Talking to the server, and telling the reviewer what it said.
const TIMEOUT_MS = 30_000;
const toastBox = document.getElementById("toast");
let toastTimer;

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

export function toast(text, tone) {
  Object.assign(toastBox, { className: `notice ${tone}`, hidden: false, textContent: capitalised(text) });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toastBox.hidden = true), tone === "ok" ? 4000 : 10_000);
}

/** The answer, or an Error fit to show, with the server's `code` if it gave one. */
export async function request(url, body) {
  const options = { signal: AbortSignal.timeout(TIMEOUT_MS) };
  if (body) Object.assign(options, { method: "POST", body });
  const answer = await custos.fetch(url, options).catch(() => {
    throw new Error("Custos did not answer. Check the connection, then try again.");
  });
  const json = answer.headers.get("Content-Type") === "application/json" ? await answer.json() : null;
  if (answer.ok) return json ?? answer.text();
  if (json?.error) throw Object.assign(new Error(json.error.message), { code: json.error.code });
  throw new Error(`Custos could not do that (${answer.status}).`);
}
