// Markdown inside one line. A `piece` is a part of the answer: its `text`, and `at` which offset it starts.

import { element } from "./dom.js";

const ADDRESS = String.raw`https?://(?:[^\s()<>]|\([^\s()<>]*\))+`;
// Code and escapes are stepped over whole. The bound keeps a line of unclosed marks quick.
const INSIDE = /(?:`[^`]*`|\\.|[^`\\]){1,1000}?/.source;
// No emphasis starts inside a word or a number, or 2*3*4 would read as 234.
const MARKUP = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/.source,
    /(?<!`)(?<ticks>`+)(?!`)(?<code>.{1,1000}?)(?<!`)\k<ticks>(?!`)/.source,
    String.raw`!?\[(?<label>(?:[^\[\]]|\[[^\[\]]*\])*)\]\((?<address>${ADDRESS})\)`,
    `<(?<bare>${ADDRESS})>`,
    String.raw`(?<![\w*])(?<two>\*\*|__)(?=\S)(?<strong>${INSIDE})(?<=\S)\k<two>(?![*_\d])`,
    String.raw`(?<![\w*])(?<one>[*_])(?![\s*_])(?<em>${INSIDE})(?<![\s*_])\k<one>(?![\w*])`,
    String.raw`~~(?=\S)(?<s>${INSIDE})(?<=\S)~~`,
    "<br ?/?>",
  ].join("|"),
  "dg",
);

export function slice({ text, at }, start, end) {
  return { text: text.slice(start, end), at: at + start };
}

/** `show` turns a piece of plain text into nodes. */
export function inline(piece, show) {
  const nodes = [];
  let shown = 0;
  for (const match of piece.text.matchAll(MARKUP)) {
    nodes.push(...show(slice(piece, shown, match.index)), ...marked(piece, match, show));
    shown = match.index + match[0].length;
  }
  return [...nodes, ...show(slice(piece, shown))];
}

function marked(piece, { groups, indices }, show) {
  const part = (name) => slice(piece, ...indices.groups[name]);
  if (groups.escaped) return show(part("escaped"));
  if (groups.code) return [element("code", {}, ...show(part("code")))];
  if (groups.bare) return [link(groups.bare, show(part("bare")))];
  // An image becomes a link too, so that nothing is fetched.
  if (groups.address) return [link(groups.address, groups.label ? inline(part("label"), show) : show(part("address")))];
  const tag = ["strong", "em", "s"].find((name) => groups[name]);
  return [tag ? element(tag, {}, ...inline(part(tag), show)) : element("br")];
}

function link(href, nodes) {
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...nodes);
}
