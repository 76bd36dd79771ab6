// The pieces that several pages share.

import { decide, parse } from "./api.js";
import { el, fill } from "./dom.js";
import { visible } from "./format.js";

const TONES = { completed: "good", ok: "good", running: "busy", paused: "warn", limited: "warn" };
const QUIET = ["cancelled", "unfinished", "denied"];
const MAX_COLOURED_CHARS = 50_000;

export const tone = (status) => TONES[status] ?? (QUIET.includes(status) ? "quiet" : "bad");

export const badge = (status) => el(`span.badge.${tone(status)}`, {}, status);

export const empty = (title, ...more) => el("div.empty", {}, el("h2", {}, title), el("p", {}, more));

export const explain = (error) =>
  error instanceof TypeError ? "The server does not answer. Is it still running?" : error.message;

export const problem = (text) => el("p.problem", { role: "alert" }, text);

export const facts = (pairs) =>
  el(
    "dl.facts",
    {},
    pairs.filter(([, value]) => value).map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );

export const figures = (pairs) =>
  el(
    "dl.figures",
    {},
    pairs.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))),
  );

// Text as it is, and anything else as indented JSON.
export function value(given) {
  if (typeof given === "string") return el("pre.text", { tabindex: 0 }, visible(given));
  const text = visible(JSON.stringify(given, null, 2));
  return el("pre", { tabindex: 0 }, text.length > MAX_COLOURED_CHARS ? text : coloured(text));
}

// The same, for text that may hold JSON.
export function data(text) {
  try {
    return /^[[{]/.test(text) ? parse(text) : text;
  } catch {
    return text;
  }
}

function coloured(text) {
  const parts = text.split(/("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/);
  const kind = (part) => (part.endsWith(":") ? "key" : part.startsWith('"') ? "string" : "literal");
  return parts.map((part, index) => (index % 2 ? el(`span.${kind(part)}`, {}, part) : part));
}

export function section(title, content, look = "") {
  const copy = el("button.small", { "aria-label": `Copy ${title}` }, "Copy");
  copy.onclick = async () => {
    await navigator.clipboard.writeText(
      typeof content === "string" ? content : JSON.stringify(content, null, 2),
    );
    copy.textContent = "Copied";
    setTimeout(() => (copy.textContent = "Copy"), 1200);
  };
  return el(
    `section.block${look}`,
    {},
    el("header", {}, el("h3", {}, title), navigator.clipboard && copy),
    value(content),
  );
}

// An error's own words come first, since a traceback ends with them.
export function failure(text) {
  if (!text.startsWith("Traceback")) return section("Error", text, ".failure");
  const words = text.slice(text.lastIndexOf("\n  File ")).replace(/^(\n {2}.*)+/, "");
  return [section("Error", words.trim(), ".failure"), section("Traceback", text, ".trace")];
}

// A call that waits, with buttons if this viewer can decide it.
export function approval(about, run, call, onDecided) {
  const isOurs = run.agent === about.agent && (run.user === about.user || (call.needs_approver && about.by));
  const reason = el("input", { placeholder: "Reason, if you deny", "aria-label": "Reason", maxlength: 2000 });
  const refusal = el("div");
  const button = (label, look, approve) => el(`button${look}`, { onclick: () => send(approve) }, label);
  const controls = el("fieldset", {}, button("Approve", ".primary", true), button("Deny", "", false), reason);

  async function send(approve) {
    controls.disabled = true;
    try {
      await decide(about, run, call, approve, reason.value);
      await onDecided();
    } catch (error) {
      const hint = error.status === 403 || error.status === 404;
      fill(
        refusal,
        problem(hint ? "Only an approver may do that. Start the viewer with --by NAME." : explain(error)),
      );
      controls.disabled = false;
    }
  }

  return el(
    "section.approval",
    { "aria-label": `Approval of ${call.name}` },
    el(
      "h3",
      {},
      el("code", {}, call.name),
      call.needs_approver ? " waits for an approver" : " waits for approval",
    ),
    call.reason !== `${call.name} needs approval.` && el("p.muted", {}, call.reason),
    value(call.arguments),
    isOurs ? controls : el("p.muted", {}, "To decide it here, start the viewer with this run's -a and -u."),
    refusal,
  );
}
