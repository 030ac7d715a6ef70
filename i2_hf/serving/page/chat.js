// A client of the server's own API. All text goes in as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
const percent = (chance) => `${Math.round(100 * chance)}%`;

let key = ""; // in memory only
let history = [];
let running = null; // the AbortController of the answer under way

async function call(route, body, signal) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const method = body ? "POST" : "GET";
  const reply = await fetch(`v1/${route}`, { method, headers, signal, body: JSON.stringify(body) });
  if (reply.ok) return reply;
  if (reply.status === 401) {
    byId("unlock").hidden = false;
    byId("key").focus();
    throw new Error(key ? "That key was refused." : "Enter the server's API key.");
  }
  const { error } = await reply.json().catch(() => ({}));
  throw new Error(error?.message ?? `The server answered with status ${reply.status}.`);
}

async function reporting(action) {
  byId("problem").textContent = "";
  try {
    await action();
  } catch (error) {
    byId("problem").textContent = error.message;
  }
}

async function* chunksOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => /^data: ?\{/.test(line))) {
      const chunk = JSON.parse(line.slice("data:".length));
      if (chunk.error) throw new Error(chunk.error.message ?? chunk.error);
      yield chunk;
    }
  }
}

function showText(element, text, sentences) {
  const characters = Array.from(text); // Offsets count code points, and a string's indices do not.
  const parts = [];
  let shown = 0;
  for (const { start, end, confidence, flagged } of sentences) {
    const span = document.createElement("span");
    span.textContent = characters.slice(start, end).join("");
    span.className = flagged ? "sentence flagged" : "sentence";
    span.dataset.percent = percent(confidence);
    span.style.setProperty("--confidence", confidence);
    parts.push(characters.slice(shown, start).join(""), span);
    shown = end;
  }
  element.replaceChildren(...parts, characters.slice(shown).join(""));
}

function addNote(turn, text) {
  turn.querySelector(".notes").appendChild(document.createElement("li")).textContent = text;
}

function showResult(turn, id, { confidence, abstained, warnings }, sentences) {
  const flagged = sentences.filter((sentence) => sentence.flagged).length;
  const doubts = `Check the underlined sentence${flagged > 1 ? "s" : ""}.`;
  const remark = flagged ? doubts : abstained ? "Too unsure to rely on." : "";
  const scored = confidence !== null;
  turn.querySelector(".result").hidden = false;
  turn.querySelector(".confidence").textContent = scored ? `Confidence ${percent(confidence)}` : "Not scored";
  turn.querySelector(".remark").textContent = remark;
  Object.assign(turn.querySelector("meter"), { value: confidence ?? 0, hidden: !scored });
  for (const warning of warnings) addNote(turn, warning);

  const thumbs = turn.querySelectorAll("button");
  for (const thumb of thumbs) {
    thumb.onclick = () =>
      reporting(async () => {
        await call("feedback", { id, correct: thumb.value === "true" });
        for (const other of thumbs) other.setAttribute("aria-pressed", other === thumb);
      });
  }
}

async function streamInto(turn, reply) {
  const sentences = [];
  let text = "";
  for await (const { id, choices } of chunksOf(reply)) {
    const choice = choices?.[0] ?? {};
    const following = main.scrollHeight - main.scrollTop - main.clientHeight < 80;
    text += choice.delta?.content ?? "";
    sentences.push(...(choice.sentences ?? []));
    showText(turn.querySelector(".answer"), text, sentences);
    if (choice.finish_reason === "length") addNote(turn, "The length limit cut this answer off.");
    if ("confidence" in choice) showResult(turn, id, choice, sentences);
    if (following) main.scrollTop = main.scrollHeight;
  }
  return text;
}

async function ask(question) {
  const earlier = history; // "New chat" replaces it meanwhile.
  const asked = { role: "user", content: question };
  const passage = byId("passage").value.trim();
  const body = { model: byId("model").value, messages: [...earlier, asked], stream: true, temperature: 0 };
  const turn = byId("turn").content.firstElementChild.cloneNode(true);
  turn.querySelector(".question").textContent = question;
  turn.ariaBusy = "true";
  byId("turns").append(turn);
  byId("question").value = "";
  byId("send").textContent = "Stop";
  main.scrollTop = main.scrollHeight;
  running = new AbortController();
  try {
    const reply = await call("chat/completions", passage ? { ...body, context: passage } : body, running.signal);
    earlier.push(asked, { role: "assistant", content: await streamInto(turn, reply) });
  } catch (error) {
    if (running.signal.aborted) return addNote(turn, "Stopped, so there is no confidence.");
    turn.remove();
    byId("question").value ||= question;
    throw error;
  } finally {
    running = null;
    turn.ariaBusy = "false";
    byId("send").textContent = "Send";
  }
}

async function listModels() {
  const { data } = await (await call("models")).json();
  byId("model").replaceChildren(...data.map(({ id }) => new Option(id)));
  byId("model").hidden = false;
  byId("unlock").hidden = true;
  byId("question").focus();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  const question = byId("question").value.trim();
  if (running) running.abort();
  else if (question) reporting(() => ask(question));
};

byId("question").onkeydown = (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) byId("composer").requestSubmit();
};

byId("clear").onclick = () => {
  running?.abort();
  history = [];
  byId("turns").replaceChildren();
  byId("question").focus();
};

byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  reporting(listModels);
};

reporting(listModels);
