// Markdown's blocks. Each text keeps its offset in the answer, which the shading needs and libraries drop.
// Whatever is not understood, HTML included, stays text.

import { element } from "./dom.js";
import { inline, slice } from "./inline.js";

const FENCE = /^(\s*)(`{3,}|~{3,}) ?[\w+#.-]*\s*$/;
const HEADING = /^ {0,3}(#{1,6}) +(?=\S)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,}\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^(\s*)(?:[-*+]|(\d{1,3})[.)]) +(?=\S)/;
const CELL = /(?:\\.?|[^|\\])*(?:\||$)/g;
const DEEPEST = 12;

// Each takes its lines off the front and returns an element, or leaves them and returns nothing.
const BLOCKS = [fence, heading, rule, quote, list, table];

/** `show` turns a piece of plain text into nodes. */
export function markdown(text, show) {
  const lines = Array.from(text.matchAll(/^.*$/gm), (line) => ({ text: line[0], at: line.index }));
  const isInsideLineEnd = ({ at }) => text[at - 1] === "\r" && text[at] === "\n";
  return blocks(lines.filter((line) => !isInsideLineEnd(line)), { show, depth: 0 });
}

function blocks(lines, outer) {
  const context = { ...outer, depth: outer.depth + 1 };
  const nodes = [];
  let paragraph = null;
  while (lines.length) {
    const block = context.depth < DEEPEST && BLOCKS.reduce((found, read) => found ?? read(lines, context), null);
    if (block) {
      nodes.push(block);
      paragraph = null;
    } else if (isBlank(lines[0])) {
      lines.shift();
      paragraph = null;
    } else {
      if (paragraph) paragraph.append("\n");
      else nodes.push((paragraph = element("p", { dir: "auto" })));
      paragraph.append(...inline(lines.shift(), context.show));
    }
  }
  return nodes;
}

function fence(lines, { show }) {
  const [, indent, marks] = lines[0].text.match(FENCE) ?? [];
  if (!marks) return null;
  lines.shift();
  const closing = new RegExp(`^\\s*${marks}+\\s*$`);
  const code = takeWhile(lines, (line) => !closing.test(line.text));
  lines.shift();
  const nodes = code.flatMap((line) => ["\n", ...show(dedent(line, indent.length))]);
  return element("pre", {}, element("code", {}, ...nodes.slice(1)));
}

function heading(lines, { show }) {
  const [start, marks] = lines[0].text.match(HEADING) ?? [];
  if (!marks) return null;
  const tag = `h${Math.max(marks.length, 2)}`; // The page has the only h1.
  return element(tag, { dir: "auto" }, ...inline(slice(lines.shift(), start.length), show));
}

function rule(lines) {
  if (!RULE.test(lines[0].text)) return null;
  lines.shift();
  return element("hr");
}

function quote(lines, context) {
  const quoted = takeWhile(lines, (line) => QUOTE.test(line.text));
  if (!quoted.length) return null;
  const inner = quoted.map((line) => slice(line, line.text.match(QUOTE)[0].length));
  return element("blockquote", { dir: "auto" }, ...blocks(inner, context));
}

function list(lines, context) {
  const nextItem = () => (lines.length && !RULE.test(lines[0].text) ? lines[0].text.match(ITEM) : null);
  const first = nextItem();
  if (!first) return null;
  const made = element(first[2] ? "ol" : "ul", { dir: "auto" });
  for (let item = first; item && !item[2] === !first[2]; item = nextItem()) {
    const [start, indent, number] = item;
    const head = slice(lines.shift(), start.length);
    const rest = takeWhile(lines, (line) => isBlank(line) || indentOf(line) > indent.length + 1);
    const inner = [head, ...rest.map((line) => dedent(line, start.length))];
    made.append(element("li", number ? { value: number } : {}, ...blocks(inner, context)));
  }
  return made;
}

function table(lines, { show }) {
  const isRow = (line) => line?.text.includes("|");
  if (!isRow(lines[0]) || !isRow(lines[1])) return null;
  const rules = cellsOf(lines[1]);
  if (!rules.length || !rules.every(({ text }) => /^:?-+:?$/.test(text))) return null;
  const [head, , ...body] = takeWhile(lines, isRow);
  const row = (line, tag) => {
    const cells = cellsOf(line).map((cell) => element(tag, {}, ...inline(cell, show)));
    return element("tr", {}, ...cells);
  };
  const made = element("table", {}, row(head, "th"), ...body.map((line) => row(line, "td")));
  return element("div", { className: "scrolls", tabIndex: 0 }, made);
}

function cellsOf(line) {
  const cells = Array.from(line.text.matchAll(CELL), (match) => {
    const cell = slice(line, match.index, match.index + match[0].replace(/(?<!\\)\|$/, "").trimEnd().length);
    return dedent(cell, Infinity);
  });
  if (!cells[0].text) cells.shift();
  while (cells.at(-1)?.text === "") cells.pop();
  return cells;
}

function takeWhile(lines, test) {
  const end = lines.findIndex((line) => !test(line));
  return lines.splice(0, end < 0 ? lines.length : end);
}

const isBlank = (line) => !line.text.trim();
const indentOf = (line) => line.text.match(/^\s*/)[0].replaceAll("\t", "    ").length;
const dedent = (line, most) => slice(line, Math.min(most, line.text.match(/^\s*/)[0].length));
