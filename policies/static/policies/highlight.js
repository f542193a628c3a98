// Colours YAML and JSON a line at a time. It only colours: the server says what is wrong.

const TOKEN = new RegExp(
  [
    /(?<comment>(?<=^|\s)#.*)/,
    /(?<string>"(?:[^"\\]|\\.)*"?|'(?:[^']|'')*'?)/,
    /(?<mark>[{}[\],]|[-:](?=\s|$)|(?<=["']):)/,
    /(?<plain>[^\s{}[\],](?:[^\s{}[\],:]|:(?=\S)| +(?=[^\s#{}[\],:]))*)/,
  ].map((part) => part.source).join("|"),
  "g",
);
const LITERAL = /^(?:true|false|null|~|[-+]?\d[\d.]*(?:e[-+]?\d+|[smh])?)$/i;
const DECISIONS = new Set(["allow", "deny", "needs_approval", "redirect", "transform"]);
const LONGEST_COLOURED_LINE = 4000;

function kindOf(token, line) {
  const { comment, string, mark } = token.groups;
  if (comment) return "comment";
  if (mark) return "mark";
  if (line[token.index + token[0].length] === ":") return "key";
  if (string) return "string";
  if (DECISIONS.has(token[0])) return token[0];
  return LITERAL.test(token[0]) ? "literal" : "plain";
}

/** The nodes that show one line. Text goes in as text, never as markup. */
export function coloured(line) {
  if (line.length > LONGEST_COLOURED_LINE) return [line];
  const nodes = [];
  let at = 0;
  for (const token of line.matchAll(TOKEN)) {
    const span = document.createElement("span");
    span.className = `yaml-${kindOf(token, line)}`;
    span.textContent = token[0];
    nodes.push(line.slice(at, token.index), span);
    at = token.index + token[0].length;
  }
  return [...nodes, line.slice(at)];
}

const MOST_COLOURED_LINES = 3000;
for (const line of [...document.querySelectorAll("[data-yaml] li")].slice(0, MOST_COLOURED_LINES)) {
  line.replaceChildren(...coloured(line.textContent));
}
