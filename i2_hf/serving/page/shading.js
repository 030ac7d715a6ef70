// The text of an answer, with each sentence shaded by its confidence.

import { element } from "./dom.js";
import { parseOr } from "./json.js";
import { markdown } from "./markdown.js";
import { percent } from "./words.js";

export function shadedAnswer(text, sentences) {
  const show = shader(text, sentences);
  const isJson = /^\s*[{[]/.test(text) && (parseOr(text, null) || /^\s*\{\s*"/.test(text));
  return isJson ? [element("pre", {}, element("code", {}, ...show({ text, at: 0 })))] : markdown(text, show);
}

export function shade({ confidence, flagged }, text) {
  const span = element("span", { className: flagged ? "shaded flagged" : "shaded" }, text);
  span.style.setProperty("--confidence", confidence);
  return span;
}

/** Markup can cut a sentence into several pieces. Each is shaded, and the last one has the figure. */
function shader(answer, sentences) {
  const indices = [0]; // Offsets count code points, and a string's indices do not.
  for (const character of answer) indices.push(indices.at(-1) + character.length);
  const lastPieces = new Map();

  return ({ text, at }) => {
    const nodes = [];
    let shown = at;
    for (const sentence of sentences) {
      const start = Math.max(indices[sentence.start], shown);
      const end = Math.min(indices[sentence.end], at + text.length);
      if (!(start < end)) continue;
      const span = shade(sentence, answer.slice(start, end));
      span.classList.add("sentence");
      span.dataset.percent = percent(sentence.confidence);
      lastPieces.get(sentence)?.removeAttribute("data-percent");
      lastPieces.set(sentence, span);
      nodes.push(answer.slice(shown, start), span);
      shown = end;
    }
    return [...nodes, answer.slice(shown, at + text.length)].filter(Boolean);
  };
}
