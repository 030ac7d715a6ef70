// The server's API.

import { parseOr } from "./json.js";

let key = ""; // in memory only

export class ApiError extends Error {
  constructor(code, message = "", status = 0) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

export function useKey(given) {
  key = given;
}

export async function call(route, body) {
  return (await send(route, body)).json();
}

/** The chunks of a chat completion. */
export async function* stream(body, signal) {
  const reply = await send("chat/completions", { ...body, stream: true }, signal);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let data = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    // A carriage return at the very end may be half of a line end.
    const lines = (rest + part.value).split(/\r\n|\n|\r(?!$)/);
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) data += line.slice("data:".length);
      if (line || !data) continue;
      const chunk = parseOr(data, null); // "[DONE]" is no JSON.
      data = "";
      if (chunk) yield chunk;
    }
  }
}

/** From the `error` of a reply or of a chunk. Some servers send a bare text. */
export function errorOf(error, status) {
  return new ApiError(error?.code, typeof error === "string" ? error : error?.message, status);
}

async function send(route, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const request = { method: body ? "POST" : "GET", headers, signal, body: JSON.stringify(body) };
  const reply = await fetch(`v1/${route}`, request).catch(() => {
    throw new ApiError("unreachable");
  });
  if (reply.ok) return reply;
  const failure = parseOr(await reply.text(), {});
  const error = errorOf(failure.error ?? failure, reply.status);
  if (reply.status === 401 && error.code !== "upstream_key_refused") error.code = key ? "wrong_key" : "no_key";
  throw error;
}
