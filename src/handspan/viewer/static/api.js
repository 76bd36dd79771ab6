// Talks to the server that sent the page.

import { queryOf } from "./dom.js";

const MAX_RECONNECTS = 8;

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// An id of 19 digits must be shown as it is, and not as the nearest double.
const exact = (_, value, context) =>
  typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context?.source
    ? JSON.rawJSON(context.source)
    : value;

export const parse = (text) => JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);

async function send(path, { body, signal, headers = {} }) {
  const token = sessionStorage.getItem("handspan.token");
  if (token) headers.Authorization = `Bearer ${token}`;
  if (body) headers["Content-Type"] = "application/json";
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    headers,
    signal,
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  throw new Refused(response.status, failure?.error?.message ?? `The server answered ${response.status}.`);
}

export const get = async (path, values = {}, signal = undefined) =>
  parse(await (await send(path + queryOf(values), { signal })).text());

export const post = (path, body = {}) => send(path, { body });

export const runPath = (id) => `agent/runs/${encodeURIComponent(id)}`;

// Hands a run's events to `take`, from its start to its end, and comes back when the connection drops.
export async function follow(id, signal, take) {
  const headers = {};
  for (let failures = 0; ; failures++) {
    try {
      const response = await send(`${runPath(id)}/events`, { signal, headers });
      for await (const { id: eventId, event } of eventsOf(response)) {
        [headers["Last-Event-ID"], failures] = [eventId, 0];
        take(event);
        if (event.type === "run_finished") return;
      }
    } catch (error) {
      if (signal.aborted || error.status < 500 || failures >= MAX_RECONNECTS) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, 250 * 2 ** Math.min(failures, 4)));
  }
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const frames = (rest + read.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const found = /^id: (\S+)\ndata: (.*)$/s.exec(frame);
      if (found) yield { id: found[1], event: parse(found[2]) };
    }
  }
}

// Stores a decision. The run then goes on by itself.
export function decide(about, run, call, approve, reason) {
  if (call.needs_approver && about.by) {
    return post("agent/inbox", { user: run.user, run_id: run.run_id, call_id: call.id, approve, reason });
  }
  const decision = approve ? { approve: [call.id] } : { deny: { [call.id]: reason } };
  return post(`${runPath(run.run_id)}/resume`, { ...decision, wait: false });
}
