// A WebSocket that notices silence and reconnects. The server sends a message at least every 5 seconds.
const SILENCE_MS = 12_000;
const FORBIDDEN = 4403;

export function connect(path, { hello, onMessage, onState, onSignedOut }) {
  let socket, timer;
  let failures = 0;

  function after(ms, work) {
    clearTimeout(timer);
    timer = setTimeout(work, ms);
  }

  function send(message) {
    if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
  }

  function drop() {
    if (socket) socket.onopen = socket.onmessage = socket.onclose = null;
    socket?.close();
    socket = null;
  }

  function open() {
    drop();
    socket = new WebSocket(location.origin.replace("http", "ws") + path);
    socket.onopen = () => send({ type: "hello", ...hello() });
    socket.onmessage = ({ data }) => {
      failures = 0;
      after(SILENCE_MS, lost);
      onMessage(JSON.parse(data));
      onState(true);
    };
    socket.onclose = ({ code }) => lost(code === FORBIDDEN);
    after(SILENCE_MS, lost);
  }

  function lost(forbidden = false) {
    drop();
    onState(false);
    if (forbidden && !document.getElementById("queue")) return onMessage({ count: 0 });
    after(Math.min(4000, 250 * 2 ** failures) * (0.5 + Math.random() / 2), open);
    // A refused handshake looks like any other failure, so ask over HTTP whether we may still be here.
    if (forbidden || ++failures % 3 === 0) checkAccess();
  }

  async function checkAccess() {
    if (!document.getElementById("queue")) return;
    const answer = await custos.fetch(location.pathname, { method: "HEAD" }).catch(() => null);
    if (answer?.status === 401) onSignedOut();
    else if (answer?.status === 403) location.reload();
  }

  addEventListener("offline", () => lost());
  addEventListener("online", open);
  document.addEventListener("visibilitychange", () => !document.hidden && !socket && open());
  open();
  return send;
}
