// The page's controls: asking, stopping, trying again and marking.

import { call, stream } from "./api.js";
import { isLeftOut, messagesOf, newTurn, receive, restore, store, takesMark } from "./conversation.js";
import { byId } from "./dom.js";
import { askForKey, connect, connectOrSayWhyNot, likelyTarget, server } from "./server.js";
import { TurnView } from "./turn.js";
import * as words from "./words.js";

const main = document.querySelector("main");
const question = byId("question");
const passage = byId("passage");
const FOLLOWING = 80; // A reader within so many pixels of the end is kept there.

let views = [];
let running = null; // the AbortController of the answer under way

function add(turn) {
  const view = new TurnView(turn, { retry, edit, mark });
  views.push(view);
  byId("turns").append(view.root);
  main.scrollTop = main.scrollHeight;
  return view;
}

function remove(view) {
  views = views.filter((other) => other !== view);
  view.root.remove();
}

function draw(view) {
  const isFollowing = main.scrollHeight - main.scrollTop - main.clientHeight < FOLLOWING;
  view.draw();
  if (!isFollowing) return;
  main.scrollTop = main.scrollHeight;
  if (view.turn.state === "done") keepInSight(view);
}

/** On a phone, the small print under an answer must not push the answer itself out of sight. */
function keepInSight(view) {
  const screen = main.getBoundingClientRect();
  const above = screen.top - view.find(".answer").getBoundingClientRect().top;
  const spare = screen.bottom - view.find(".outcome").getBoundingClientRect().bottom;
  main.scrollTop -= Math.max(0, Math.min(above, spare));
}

function save() {
  store({ turns: views.map((view) => view.turn), question: question.value, passage: passage.value, model: server.model });
}

function setRunning(controller) {
  running = controller;
  byId("send").textContent = running ? "Stop" : "Send";
}

async function ask(text) {
  const messages = [...messagesOf(views.map((view) => view.turn)), { role: "user", content: text }];
  const turn = newTurn(text, passage.value.trim());
  passage.classList.add("sent"); // It makes room for the answer.
  const view = add(turn);
  const controller = new AbortController();
  setRunning(controller);
  question.focus();
  byId("offline").hidden = true;
  let frame = null;
  try {
    // If this fails for a reason that matters, so does the question, which then says why.
    const stopped = new Promise((resolve) => (controller.signal.onabort = resolve));
    await Promise.race([connect().catch(console.warn), stopped]);
    turn.target = likelyTarget(turn.passage);
    const body = { model: server.model || undefined, messages, context: turn.passage || undefined, temperature: 0 };
    const id = await receive(turn, stream(body, controller.signal), () => {
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => draw(view));
    });
    turn.id = server.about?.log && takesMark(turn) ? id : null;
    turn.state = "done";
  } catch (error) {
    turn.state = controller.signal.aborted ? "stopped" : "failed";
    if (turn.state === "failed") turn.problem = words.problem(error);
    askForKey(error);
  }
  cancelAnimationFrame(frame);
  setRunning(null);
  if (turn.state === "stopped" && isLeftOut(turn) && views.includes(view)) edit(view);
  else draw(view);
  save();
}

function retry(view) {
  if (running) return;
  remove(view);
  ask(view.turn.question);
}

/** Takes a question back into the box, above whatever is being typed there. */
function edit(view) {
  remove(view);
  question.value = [view.turn.question, question.value].filter(Boolean).join("\n");
  question.focus();
}

async function mark(view, correct) {
  try {
    await call("feedback", { id: view.turn.id, correct });
    view.turn.mark = correct;
    view.drawMark();
  } catch (error) {
    askForKey(error);
    view.drawMark(`The mark was not changed. ${words.problem(error)}`);
  }
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = question.value.trim();
  if (running) running.abort();
  else if (text) {
    question.value = "";
    ask(text);
  }
};

question.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) byId("composer").requestSubmit();
};

passage.onfocus = () => passage.classList.remove("sent");

byId("clear").onclick = () => {
  running?.abort();
  views.forEach(remove);
  save();
  if (!byId("offline").hidden) connectOrSayWhyNot();
  question.focus();
};

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) running?.abort();
});

// The second click of a double click would undo the first: Send has become Stop, or a mark is taken back.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

// A phone may close a hidden tab without any further event.
document.addEventListener("visibilitychange", save);
addEventListener("pagehide", save);

const chat = restore();
question.value = chat.question;
passage.value = chat.passage;
server.model = chat.model;
chat.turns.forEach(add);
connectOrSayWhyNot();
