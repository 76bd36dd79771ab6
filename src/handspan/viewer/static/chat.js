// A chat with the agent, through the same API that `handspan serve` offers.

import { follow, get, post, runPath } from "./api.js";
import { el, fill, href, poll, remember } from "./dom.js";
import { ago, cost, duration, tokens, visible } from "./format.js";
import { approval, badge, empty, explain, failure, problem, section, value } from "./parts.js";

const SHOWN_TURNS = 30;

export async function chatPage({ values, signal, about }) {
  if (!about.agent) {
    const hint = ["To chat with one, start the viewer as ", el("code", {}, "handspan ui -a agent.yaml"), "."];
    return { title: "Chat", body: empty("No agent is loaded", hint) };
  }
  const conversation =
    values.conversation ?? `chat-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
  const log = el("div.log", { role: "log", "aria-label": "Messages" });
  const scroller = el("div.scroller", {}, log);
  const others = el("nav.others", { "aria-label": "Conversations" });
  const refusal = el("div");
  const field = el("textarea", {
    rows: 1,
    placeholder: `Message ${about.agent}`,
    "aria-label": "Message",
    "data-first": true,
    onkeydown,
  });
  const button = el("button.primary", {}, "Send");
  const turns = [];
  let active = null; // the turn that is streaming
  let isSending = false;

  function addTurn(prompt, id) {
    const turn = new Turn(prompt, { run_id: id, agent: about.agent, user: about.user }, about, () =>
      watch(turn),
    );
    if (!turns.length) log.replaceChildren();
    turns.push(turn);
    log.append(turn.element);
    return turn;
  }

  async function watch(turn) {
    if (active === turn) return;
    [active, button.textContent] = [turn, "Stop"];
    await turn.play(signal);
    if (active === turn) [active, button.textContent] = [null, "Send"];
    if (document.activeElement === document.body) field.focus();
    listOthers().catch(() => {});
  }

  async function send() {
    const prompt = field.value.trim();
    if (!prompt || isSending || active) return;
    isSending = true;
    try {
      const run = await (await post("agent/runs", { prompt, conversation, wait: false })).json();
      if (signal.aborted) return;
      if (field.value.trim() === prompt) field.value = "";
      refusal.replaceChildren();
      remember("chat", { conversation });
      if (turns.at(-1)?.status === "paused") turns.at(-1).play(signal); // the new message closed its calls
      watch(addTurn(prompt, run.run_id));
      scroller.scrollTop = 0;
    } catch (error) {
      fill(refusal, problem(explain(error)));
    } finally {
      isSending = false;
    }
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  }

  function onsubmit(event) {
    event.preventDefault();
    if (active)
      post(`${runPath(active.run.run_id)}/cancel`).catch((error) => fill(refusal, problem(explain(error))));
    else send();
  }

  async function listOthers() {
    const { conversations } = await get("agent/conversations", { limit: 30 }, signal);
    const link = (each) =>
      el(
        "a",
        {
          href: href("chat", { conversation: each.conversation }),
          "aria-current": each.conversation === conversation && "page",
        },
        el("span", {}, each.conversation),
        el("span.muted", {}, `${each.runs} ${each.runs === 1 ? "turn" : "turns"} · ${ago(each.updated)}`),
      );
    fill(others, el("a.button", { href: "#/chat" }, "+ New chat"), conversations.map(link));
  }

  log.append(
    empty(about.agent, `On ${about.model}${about.user ? `, as ${about.user}` : ""}. Its tools act for real.`),
  );
  await listOthers();
  if (values.conversation) {
    const stored = await get(
      `agent/conversations/${encodeURIComponent(conversation)}`,
      { limit: SHOWN_TURNS },
      signal,
    );
    const shown = stored.turns.map(({ prompt, run }) => addTurn(prompt, run.run_id));
    if (stored.next)
      log.prepend(el("a", { href: href("runs", { conversation }) }, "Earlier turns are in the list of runs"));
    await Promise.all(shown.slice(0, -1).map((turn) => turn.play(signal)));
    watch(shown.at(-1));
  }
  // An approver may decide somewhere else.
  poll(signal, 2, async () => {
    const last = turns.at(-1);
    if (last?.status === "paused" && (await get(runPath(last.run.run_id), {}, signal)).status !== "paused")
      watch(last);
  });
  const form = el("form.composer", { onsubmit }, refusal, el("div.line", {}, field, button));
  return {
    title: "Chat",
    body: el("div.chat", {}, others, el("div.thread", {}, scroller, form)),
    onShown: () => field.focus(),
  };
}

// A prompt, and all that came of it.
class Turn {
  status = "running";

  constructor(prompt, run, about, onDecided) {
    Object.assign(this, { run, about, onDecided, reply: el("div.reply") });
    this.element = el("article.turn", {}, el("p.said", {}, visible(prompt)), this.reply);
  }

  async play(signal) {
    this.status = "running";
    this.element.ariaBusy = "true";
    try {
      await follow(this.run.run_id, signal, (event) => this[event.type]?.(event));
    } catch (error) {
      this.reply.append(problem(explain(error)));
    }
    this.element.ariaBusy = "false";
  }

  run_started() {
    Object.assign(this, { text: null, calls: new Map() });
    this.reply.replaceChildren();
  }

  text_delta({ text }) {
    this.text ??= this.reply.appendChild(el("p.answer"));
    this.text.append(visible(text));
  }

  text_reset() {
    this.text?.remove();
    this.text = null;
  }

  tool_started({ call }) {
    this.showCall({ ...call, status: "running" });
  }

  tool_finished({ call }) {
    this.showCall(call);
    this.text = null;
  }

  approval_needed() {
    this.text = null;
  }

  run_finished({ result }) {
    this.status = result.status;
    // A sub-agent's call stays open while a call inside it waits.
    if (result.status === "paused")
      for (const open of this.reply.querySelectorAll(".badge.busy")) open.replaceWith(badge("paused"));
    if (result.output != null && typeof result.output !== "string")
      this.text?.replaceWith(value(result.output));
    const footer = el(
      "p.about",
      {},
      result.status !== "completed" && badge(result.status),
      el("span", {}, `${tokens(result.usage)} tokens`),
      result.usage.cost > 0 && el("span", {}, cost(result.usage.cost)),
      el("a", { href: href("run", { id: this.run.run_id, user: this.run.user }) }, "See the steps"),
    );
    const waiting = result.pending.map((call) => approval(this.about, this.run, call, this.onDecided));
    this.reply.append(...waiting, result.error ? problem(result.error.message) : "", footer);
  }

  showCall(call) {
    if (!this.calls.has(call.id)) this.calls.set(call.id, this.reply.appendChild(el("details.call")));
    const given = el("span.summary", {}, visible(JSON.stringify(call.arguments).slice(0, 200)));
    fill(
      this.calls.get(call.id),
      el(
        "summary",
        {},
        el("code", {}, call.name),
        given,
        call.seconds > 0 && el("span.took", {}, duration(call.seconds)),
        badge(call.status),
      ),
      section("Arguments", call.arguments),
      "result" in call && section("Result", call.result),
      call.traceback && failure(call.traceback),
    );
  }
}
