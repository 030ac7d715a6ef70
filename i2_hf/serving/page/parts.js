// What stands under an answer's text: its tool calls, its JSON fields, and what the gate held back.

import { callsOf } from "./conversation.js";
import { element } from "./dom.js";
import { shade } from "./shading.js";
import { doubt, percent } from "./words.js";

const QUOTED = 40; // characters

export function partsOf(turn) {
  const parts = callsOf(turn).map(toolCall);
  if (turn.fields.length) parts.push(box("fields", ["Fields of the answer"], fieldTable(turn.fields)));
  if (turn.held_back.length) {
    const items = turn.held_back.map((part) => element("li", {}, heldBack(part, turn)));
    parts.push(box("held-back", ["Held back"], element("ul", {}, ...items)));
  }
  return parts;
}

function box(className, title, ...content) {
  return element("section", { className: `part ${className}` }, element("h2", {}, ...title), ...content);
}

function toolCall(call) {
  const title = ["Tool call ", element("code", {}, call.name), " ", figure(call)];
  const values = call.fields?.length ? fieldTable(call.fields) : "";
  const all = element("pre", {}, JSON.stringify(call.arguments, null, 2));
  const written = values ? element("details", {}, element("summary", {}, "Arguments as JSON"), all) : all;
  return box("call", title, values, written, element("p", { className: "quiet" }, "This page does not run tools."));
}

function fieldTable(fields) {
  const head = ["Field", "Value", "Confidence"].map((name) => element("th", { scope: "col" }, name));
  const rows = fields.map((field) => {
    const value = typeof field.value === "string" && field.value ? field.value : JSON.stringify(field.value);
    const cells = [nameOf(field.path), value, figure(field)].map((cell) => element("td", { dir: "auto" }, cell));
    return element("tr", {}, ...cells);
  });
  return element("table", {}, element("tr", {}, ...head), ...rows);
}

/** From a JSON Pointer. */
function nameOf(path) {
  const keys = path.split("/").slice(1);
  return keys.map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~")).join(" › ") || "The whole value";
}

function figure(part) {
  if (typeof part.confidence !== "number") return element("span", { className: "quiet" }, "not checked");
  return shade(part, percent(part.confidence) + (part.error ? " invalid" : part.flagged ? " doubtful" : ""));
}

function heldBack({ kind, at, name, confidence, reason }, turn) {
  const why = reason === "flagged" ? doubt(turn) : "it could not be checked";
  const number = confidence === null ? "" : ` (confidence ${percent(confidence)})`;
  let what = kind === "tool_call" ? `A call to ${name || "a tool"}` : "An answer";
  if (kind === "sentence") {
    const before = Array.from(turn.text).slice(0, at ?? 0);
    const quoted = (before.length > QUOTED ? "…" : "") + before.slice(-QUOTED).join("").trim();
    what = quoted ? `A sentence after “${quoted}”` : "A sentence";
  }
  return `${what} was held back, because ${why}${number}.`;
}
