// Drives an official TypeScript client. Reads {packages, library, command, env | url, headers, calls}; prints results.
const { createRequire } = require("node:module");
const given = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
const load = createRequire(`${given.packages}/`);
const from = (...paths) => Object.assign({}, ...paths.map((path) => load(`@modelcontextprotocol/${path}`)));
const isOld = given.library === "sdk";
const { Client, StdioClientTransport, StreamableHTTPClientTransport } = isOld
  ? from("sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js")
  : from("client", "client/stdio");

(async () => {
  const client = new Client({ name: "test", version: "1" }, isOld ? {} : { versionNegotiation: { mode: "auto" } });
  await client.connect(
    given.url
      ? new StreamableHTTPClientTransport(new URL(given.url), { requestInit: { headers: given.headers } })
      : new StdioClientTransport({ command: given.command[0], args: given.command.slice(1), env: given.env }),
  );
  const tools = (await client.listTools()).tools.map(({ name }) => name);
  const results = [];
  for (const [name, args] of given.calls) results.push(await client.callTool({ name, arguments: args }));
  console.log(JSON.stringify({ tools, results, revision: client.getNegotiatedProtocolVersion?.() }));
  await client.close();
})();
