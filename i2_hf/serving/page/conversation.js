// The turns of the chat as plain data. What is drawn, sent and stored all comes from them.

import { ApiError, errorOf } from "./api.js";
import { parseOr } from "./json.js";

const STORED = "i2-hf-chat";
const PARTS = ["sentences", "tool_calls", "fields", "held_back"];

export const NO_ANSWER = "(No answer.)";

export function newTurn(question, passage) {
  return {
    question,
    passage,
    state: "writing", // then "done", "stopped" or "failed"
    problem: "",
    text: "",
    written_calls: [], // as the model wrote them, before they are checked
    ...Object.fromEntries(PARTS.map((name) => [name, []])),
    finish: null,
    target: null, // "truth" or "support"
    result: null, // the confidence and its warnings
    id: null, // what a mark is stored under, if the server stores marks
    mark: null,
  };
}

/** Reads a completion into `turn`, and calls `changed` as it grows. */
export async function receive(turn, chunks, changed) {
  let failure = null;
  let id = null;
  try {
    for await (const chunk of chunks) {
      if (chunk.error) failure ??= errorOf(chunk.error);
      if (!turn.result) id = chunk.id || id;
      if (chunk.choices?.[0]) addChoice(turn, chunk.choices[0]);
      changed();
    }
  } catch (error) {
    if (error instanceof ApiError) throw error;
  }
  if (failure) throw failure;
  if (!turn.result || (!turn.finish && turn.result.confidence === null)) throw new ApiError("broken");
  return id;
}

export function callsOf(turn) {
  if (turn.tool_calls.length) return turn.tool_calls;
  return turn.written_calls.filter(Boolean).map(({ name, text }) => ({ name, arguments: parseOr(text, text) }));
}

/** A question that failed before any answer may be what made it fail, so it is not sent again unasked. */
export function isLeftOut(turn) {
  return turn.state !== "done" && !turn.text.trim() && !callsOf(turn).length;
}

/** The log takes no mark for an answer that the reader has not seen whole. */
export function takesMark({ text, result }) {
  return Boolean(text) && !result.codes.some((code) => ["held_back", "incomplete"].includes(code));
}

export function messagesOf(turns) {
  return turns
    .filter((turn) => !isLeftOut(turn))
    .flatMap((turn) => {
      // As text, since a server refuses a call that no result follows.
      const calls = callsOf(turn).map((call) => `${call.name}(${JSON.stringify(call.arguments)})`);
      const content = [turn.text, ...calls].filter((part) => part.trim()).join("\n") || NO_ANSWER;
      return [
        { role: "user", content: turn.question },
        { role: "assistant", content },
      ];
    });
}

/** For this tab alone. A browser may refuse, and the chat then lasts until the page is left. */
export function store(chat) {
  try {
    sessionStorage.removeItem(STORED);
    sessionStorage.setItem(STORED, JSON.stringify(chat));
  } catch (error) {
    console.warn("The chat cannot be stored.", error);
  }
}

export function restore() {
  const empty = { turns: [], question: "", passage: "", model: "" };
  try {
    const chat = parseOr(sessionStorage.getItem(STORED), empty);
    for (const turn of chat.turns) if (turn.state === "writing") turn.state = "stopped";
    return chat;
  } catch {
    return empty;
  }
}

function addChoice(turn, choice) {
  const { content, refusal, tool_calls: calls } = choice.delta ?? {};
  turn.text += Array.isArray(content) ? content.map(textOf).join("") : (content ?? refusal ?? "");
  for (const [place, { index, function: part }] of (calls ?? []).entries()) {
    const call = (turn.written_calls[index ?? place] ??= { name: "", text: "" });
    call.name += part?.name ?? "";
    call.text += part?.arguments ?? "";
  }
  for (const name of PARTS) turn[name].push(...(choice[name] ?? []));
  turn.finish = choice.finish_reason || turn.finish;
  if ("confidence" in choice) {
    const { confidence, abstained, target, warnings, warning_codes: codes } = choice;
    turn.result = { confidence, abstained, warnings, codes };
    turn.target = target;
  }
}

function textOf(part) {
  return part.type === "text" ? part.text : "";
}
