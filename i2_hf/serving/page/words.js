// What the server says to programs, in words for someone in a chat.

const CHECK_IT = "Check anything that matters.";
const MAY_BE_OFF = `so the confidence may be off. ${CHECK_IT}`;
const NO_GUARANTEE = `The checker's tested error rate does not apply to this answer. ${CHECK_IT}`;
const TOO_LONG = "The chat is too long. Shorten the passage or the question, or start a new chat.";
const BUSY = "The server is busy. Try again in a moment.";

const WARNINGS = {
  answer_unread: `This server cannot check answers that another model wrote. ${CHECK_IT}`,
  best_of: NO_GUARANTEE,
  content_filter: "The model's content filter ended this answer. Try asking in another way.",
  cut_off: "This answer was cut off before its end, as it reached the length limit. Ask for a shorter answer, or say “Go on”.",
  failed: "The answer could not be checked. Ask again, with a shorter passage or in a new chat.",
  held_back: "Something was held back, so the answer as a whole has no confidence. Try asking in another way.",
  incomplete: "The model did not give a complete answer, so it was not checked. Ask again.",
  invalid: "A tool call or a value does not have the form that it must have, so its confidence is 0. Ask again.",
  model_labels: `The checker learned from another model's opinions, ${MAY_BE_OFF}`,
  no_claim: "This reply states nothing that could be checked.",
  no_evidence: "There was no passage to check this answer against. Paste one below and ask again.",
  no_template: `The question was not put in the form that the checker knows, ${MAY_BE_OFF}`,
  other_kind: NO_GUARANTEE,
  other_adapter: "This server cannot check answers from this version of the model.",
  other_model: `The checker was made for another version of this model, ${MAY_BE_OFF}`,
  other_prompt: NO_GUARANTEE,
  other_task: `The checker was not trained on this kind of question, ${MAY_BE_OFF}`,
  retried: `This answer replaces one that was held back. ${CHECK_IT}`,
  sampled: `This answer was written more freely than those the checker knows, ${MAY_BE_OFF}`,
  too_long: "This server can check only short answers. Ask for one fact at a time.",
  tool_call: "This server cannot check tool calls, so the answer as a whole has no confidence.",
  unfamiliar: `This question is unlike those that the checker was tested on, ${MAY_BE_OFF}`,
  unseen_kind: "This server cannot check this kind of answer, so it has no confidence.",
  untrained: "The checker has not been trained yet. Tell whoever runs this server.",
};

// By code, or else by status.
const ERRORS = {
  body_too_large: TOO_LONG,
  broken: "The connection was lost before the answer was finished.",
  context_length_exceeded: TOO_LONG,
  no_key: "This server needs a key. Enter it below.",
  no_log: "This server no longer stores marks.",
  queue_full: BUSY,
  unknown_choice: "This answer is not stored, so it cannot be marked.",
  unreachable: "The server cannot be reached. Check your connection and try again.",
  upstream_error: "The model behind this server did not answer. Try again in a moment.",
  upstream_key_refused: "The model's provider refused this server's own key, not yours. Tell whoever runs this server.",
  wrong_key: "Your key was refused. Enter it again below.",
  413: TOO_LONG,
  429: BUSY,
  503: "The model is not available right now. Try again in a moment.",
};

const FOR_PROGRAMMERS = /`|--[a-z]|\w_\w|i2-hf/i;

export const percent = (chance) => `${Math.round(100 * chance)}%`;
export const meaning = (turn) => (turn.target === "support" ? `is supported by ${evidence(turn)}` : "is right");
export const doubt = (turn) => (turn.target === "support" ? `${evidence(turn)} may not support it` : "it may be wrong");

export function warning(code, text = "") {
  return WARNINGS[code] ?? (plain(text) || `This answer could not be checked in the usual way. ${CHECK_IT}`);
}

export function problem({ code, status, message }) {
  const known = ERRORS[code] ?? ERRORS[status];
  if (known) return known;
  if (/context (length|size|window)/i.test(message)) return TOO_LONG;
  return `The server could not answer. ${plain(message) || "Try again, or start a new chat."}`;
}

export function welcome({ targets, gate }) {
  let text = "Ask a question. Each answer comes with the chance that it is right.";
  if (targets.includes("support") && targets.includes("truth")) {
    text += " Paste a passage too, and you get the chance that the answer is supported by the passage instead.";
  } else if (targets.includes("support")) {
    text = "Paste a passage and ask about it. Each answer comes with the chance that it is supported by the passage.";
    text += " That does not say whether the passage is true.";
  }
  return gate ? `${text} Whatever fails the check is held back.` : text;
}

/** A tool call is checked against the whole conversation. */
function evidence({ tool_calls: calls, held_back: held, passage }) {
  if (!calls.length && !held.some(({ kind }) => kind === "tool_call")) return "the passage";
  return passage ? "the passage or the chat" : "the chat";
}

function plain(text) {
  return typeof text === "string" && !FOR_PROGRAMMERS.test(text) ? text : "";
}
