// A textarea with transparent text over a coloured copy. Typing, selection and undo stay the browser's,
// and only the lines in view are drawn, so a long policy types as fast as a short one.

import { coloured } from "./highlight.js";

const INDENT = "  ";

function element(className, ...children) {
  const made = document.createElement("div");
  made.className = className;
  made.append(...children);
  return made;
}

export class CodeBox {
  #input;
  #copy = element("codebox-copy");
  #gutter = element("codebox-gutter");
  #lines;
  #problems = new Map();
  #tabLeaves = true;

  constructor(input) {
    this.#input = input;
    this.#lines = input.value.split("\n");
    for (const layer of [this.#copy, this.#gutter]) layer.ariaHidden = "true";
    input.before(this.#copy, this.#gutter);
    input.parentElement.classList.add("codebox-live");
    input.addEventListener("input", () => {
      this.#lines = input.value.split("\n");
      this.#tabLeaves = false;
      this.#draw();
    });
    input.addEventListener("scroll", () => this.#draw());
    input.addEventListener("keydown", (event) => this.#key(event));
    // Someone who only tabs through the page is not caught here.
    input.addEventListener("pointerdown", () => (this.#tabLeaves = false));
    input.addEventListener("blur", () => (this.#tabLeaves = true));
    new ResizeObserver(() => this.#draw()).observe(input);
  }

  /** Marks lines with `{line, severity, message}`; the first for a line wins. */
  mark(problems) {
    this.#problems = new Map([...problems].reverse().map((problem) => [problem.line, problem]));
    this.#draw();
  }

  goTo(line, column = 1) {
    const before = this.#lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    this.#input.focus();
    this.#input.setSelectionRange(before + column - 1, before + column - 1);
    this.#input.scrollTop = (line - 4) * this.#lineHeight;
    this.#input.scrollIntoView({ block: "nearest" });
  }

  /** Becomes `text` by one edit, which Undo takes back. */
  become(text) {
    const old = this.#input.value;
    let start = 0;
    let tail = 0;
    while (start < old.length && old[start] === text[start]) start++;
    const most = Math.min(old.length, text.length) - start;
    while (tail < most && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
    this.goTo(old.slice(0, start).split("\n").length);
    this.#input.setSelectionRange(start, old.length - tail);
    this.#type(text.slice(start, text.length - tail));
  }

  get #lineHeight() {
    return parseFloat(getComputedStyle(this.#input).lineHeight);
  }

  // execCommand is the only way to edit a textarea that keeps its undo history.
  #type(text) {
    if (document.execCommand("insertText", false, text)) return;
    this.#input.setRangeText(text, this.#input.selectionStart, this.#input.selectionEnd, "end");
    this.#input.dispatchEvent(new Event("input", { bubbles: true }));
  }

  #key(event) {
    if (event.key === "Escape") this.#tabLeaves = true;
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const { value, selectionStart, selectionEnd } = this.#input;
    const lineStart = selectionStart && value.lastIndexOf("\n", selectionStart - 1) + 1;
    if (event.key === "Enter") {
      event.preventDefault();
      const before = value.slice(lineStart, selectionStart);
      const indent = " ".repeat(before.match(/^ *(?:- )?/)[0].length);
      this.#type(`\n${indent}${before.endsWith(":") ? INDENT : ""}`);
    } else if (event.key === "Tab" && !this.#tabLeaves) {
      event.preventDefault();
      if (selectionStart === selectionEnd && !event.shiftKey) return this.#type(INDENT);
      const block = value.slice(lineStart, selectionEnd);
      const shifted = event.shiftKey ? block.replace(/^ {1,2}/gm, "") : block.replace(/^(?=.)/gm, INDENT);
      if (shifted === block) return;
      this.#input.setSelectionRange(lineStart, selectionEnd);
      this.#type(shifted);
      if (selectionStart !== selectionEnd) this.#input.setSelectionRange(lineStart, lineStart + shifted.length);
    }
  }

  #draw() {
    const { scrollTop, scrollLeft, clientHeight } = this.#input;
    const height = this.#lineHeight;
    const first = Math.max(0, Math.floor(scrollTop / height) - 1);
    const shown = this.#lines.slice(first, first + Math.ceil(clientHeight / height) + 3);
    const rows = [];
    const numbers = [];
    shown.forEach((text, index) => {
      const problem = this.#problems.get(first + index + 1);
      const className = problem ? `codebox-${problem.severity}` : "";
      const row = element(className, ...coloured(text));
      if (problem) row.dataset.message = problem.message;
      rows.push(row);
      numbers.push(element(className, String(first + index + 1)));
    });
    this.#copy.replaceChildren(...rows);
    this.#gutter.replaceChildren(...numbers);
    const top = first * height - scrollTop;
    this.#copy.style.translate = `${-scrollLeft}px ${top}px`;
    this.#gutter.style.translate = `0 ${top}px`;
  }
}
