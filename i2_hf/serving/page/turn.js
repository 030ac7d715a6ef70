// One question and its answer, on screen.

import { NO_ANSWER, callsOf, isLeftOut } from "./conversation.js";
import { byId, element } from "./dom.js";
import { partsOf } from "./parts.js";
import { shadedAnswer } from "./shading.js";
import * as words from "./words.js";

const PREVIEW = 50; // characters

export class TurnView {
  /** `actions` has `retry`, `edit` and `mark`. Each is given this view. */
  constructor(turn, actions) {
    this.turn = turn;
    this.root = byId("turn").content.firstElementChild.cloneNode(true);
    this.find(".question").textContent = turn.question;
    this.find(".passage p").textContent = turn.passage;
    this.find(".retry").onclick = () => actions.retry(this);
    this.find(".edit").onclick = () => actions.edit(this);
    for (const thumb of this.root.querySelectorAll(".thumb")) {
      const correct = thumb.value === "true";
      thumb.onclick = () => actions.mark(this, turn.mark === correct ? null : correct);
    }
    this.draw();
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  draw() {
    const { turn } = this;
    const isEmpty = turn.state === "done" && !turn.text.trim() && !callsOf(turn).length;
    this.root.ariaBusy = turn.state === "writing";
    this.root.classList.toggle("left-out", turn.state !== "writing" && isLeftOut(turn));
    this.find(".answer").replaceChildren(...(isEmpty ? [NO_ANSWER] : shadedAnswer(turn.text, turn.sentences)));
    this.find(".parts").replaceChildren(...partsOf(turn));
    this.root.classList.toggle("has-shading", Boolean(this.find(".shaded")));
    this.find(".legend .meaning").textContent = words.meaning(turn);
    if (turn.state === "writing") return;
    this.find(".notes").replaceChildren(...notesOf(turn).map((note) => element("li", {}, note)));
    this.find(".again").hidden = turn.state === "done";
    this.find(".problem").textContent = turn.problem;
    this.drawPassage();
    if (turn.state === "done") this.drawResult();
  }

  drawPassage() {
    const { passage, target, result, sentences, held_back: held } = this.turn;
    const scores = [result, ...sentences, ...held];
    const isChecked = target === "support" && scores.some((one) => typeof one?.confidence === "number");
    const preview = Array.from(passage).slice(0, PREVIEW).join("");
    const lead = isChecked ? "Checked against the passage" : "Sent with the passage";
    this.find(".passage").hidden = !passage;
    this.find(".passage summary").textContent = `${lead} “${preview}${preview === passage ? "" : "…"}”`;
    this.find(".pasted").hidden = Boolean(passage) || !isChecked || callsOf(this.turn).length > 0;
  }

  drawResult() {
    const { confidence } = this.turn.result;
    const isScored = confidence !== null;
    this.find(".result").hidden = false;
    this.find(".confidence").textContent = isScored ? `Confidence ${words.percent(confidence)}` : "No confidence";
    this.find(".result .meaning").textContent = isScored ? `that the whole answer ${words.meaning(this.turn)}` : "";
    this.find(".remark").textContent = remarkOn(this.turn);
    this.drawMark();
  }

  drawMark(problem = "") {
    const { id, mark } = this.turn;
    for (const thumb of this.root.querySelectorAll(".thumb")) {
      thumb.hidden = !id;
      thumb.ariaPressed = thumb.value === String(mark);
    }
    const stored = `Stored as ${mark ? "right" : "wrong"}, with this chat and its passage. Press again to take the mark back.`;
    this.find(".marked").textContent = mark === null ? "" : stored;
    this.find(".problem").textContent = problem;
  }
}

function remarkOn(turn) {
  const { result, sentences, tool_calls: calls, fields } = turn;
  const flagged = [...sentences, ...calls, ...fields].some((part) => part.flagged);
  if (flagged) return `Check what is underlined: ${words.doubt(turn)}.`;
  return result.abstained && result.confidence !== null ? "Too unsure to rely on." : "";
}

function notesOf(turn) {
  const { codes = [], warnings = [] } = turn.state === "done" ? turn.result : {};
  const notes = codes.map((code, index) => words.warning(code, warnings[index]));
  if (turn.finish === "length") notes.unshift(words.warning("cut_off"));
  if (turn.finish === "content_filter") notes.unshift(words.warning("content_filter"));
  if (turn.state === "stopped") notes.push("Stopped, so the answer as a whole has no confidence.");
  if (isLeftOut(turn)) notes.push("This question was not answered, so it is left out of the chat.");
  return [...new Set(notes)];
}
