// What the page knows of its server: the key, the models, and what the numbers are about.

import { call, useKey } from "./api.js";
import { byId } from "./dom.js";
import * as words from "./words.js";

export const server = { about: null, model: "" };

/** Asks for whatever is not known yet. A server that lists no models may still answer. */
export async function connect() {
  if (!server.about) describe(await call("about"));
  if (byId("model").options.length) return;
  const ids = (await call("models")).data.map(({ id }) => id);
  if (!ids.includes(server.model)) server.model = ids[0] ?? "";
  byId("model").replaceChildren(...ids.map((id) => new Option(id, id, false, id === server.model)));
  byId("model").hidden = !ids.length;
}

/** What the numbers of a question will be about, until its answer says so itself. */
export function likelyTarget(passage) {
  const targets = server.about?.targets ?? [];
  if (targets.length === 1) return targets[0];
  return passage ? "support" : "truth";
}

/** Says whether `error` is about the user's key. */
export function askForKey(error) {
  if (!["no_key", "wrong_key"].includes(error.code)) return false;
  byId("unlock").hidden = false;
  byId("key").select();
  byId("key").focus();
  return true;
}

export async function connectOrSayWhyNot() {
  byId("offline").hidden = true;
  try {
    await connect();
    if (!byId("composer").contains(document.activeElement)) byId("question").focus();
  } catch (error) {
    byId("reconnect").hidden = askForKey(error);
    byId("offline").hidden = false;
    byId("problem").textContent = words.problem(error);
  }
}

function describe(about) {
  server.about = about;
  byId("welcome").textContent = words.welcome(about);
  byId("stored").hidden = !about.log;
  if (about.targets.includes("support")) byId("passage-box").open = true;
}

byId("model").onchange = () => (server.model = byId("model").value);
byId("reconnect").onclick = connectOrSayWhyNot;
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value.trim());
  byId("unlock").hidden = true;
  connectOrSayWhyNot();
};
