// One run: its steps as a tree on a timeline, and the details of the chosen step.

import { get } from "./api.js";
import { el, fill, href, poll } from "./dom.js";
import { cost, count, duration, moment, visible } from "./format.js";
import { approval, badge, data, facts, failure, figures, section, tone } from "./parts.js";
import { lastVisit } from "./runs.js";

const MARKS = { agent: "A", model: "M", tool: "T", span: "ƒ", note: "•" };

export async function runPage({ values, signal, about }) {
  const head = el("div.run-head");
  const waiting = el("div.waiting");
  const scale = el("div.scale", { "aria-hidden": "true" });
  const tree = el("div.tree", { role: "tree", "aria-label": "Steps" });
  const detail = el("section.card.detail", { "aria-label": "Details" });
  const folded = new Set();
  let steps = [];
  let chosen, info, drawn;

  async function load() {
    const run = await get("api/run", { id: values.id, user: values.user }, signal);
    if (drawn === (drawn = JSON.stringify(run))) return;
    info = run.info;
    steps = flatten(run.tree, "0", null);
    const total = steps.reduce((most, { node }) => Math.max(most, node.offset + node.seconds), 0.001);
    const hadFocus = tree.contains(document.activeElement);
    for (const step of steps)
      step.row = row(
        step,
        total,
        () => choose(step),
        () => fold(step, !folded.has(step.path)),
      );
    fill(head, heading(info, run.tree, about));
    fill(waiting, info.status === "paused" && info.pending.map((call) => approval(about, info, call, load)));
    fill(
      scale,
      el("span", {}, "Step"),
      el("span.ticks", {}, el("span", {}, "0"), el("span", {}, duration(total))),
    );
    fill(
      tree,
      steps.map((step) => step.row),
    );
    refold();
    choose(steps.find((step) => step.path === chosen?.path) ?? steps[0], hadFocus);
  }

  function choose(step, focus = true) {
    if (!step) return;
    if (step.row.hidden) {
      for (let above = step.parent; above; above = above.parent) folded.delete(above.path);
      refold();
    }
    if (chosen) Object.assign(chosen.row, { ariaSelected: "false", tabIndex: -1 });
    chosen = step;
    Object.assign(step.row, { ariaSelected: "true", tabIndex: 0 });
    if (focus) step.row.focus();
    fill(detail, details(step.node));
  }

  function fold(step, shut) {
    folded[shut ? "add" : "delete"](step.path);
    refold();
  }

  function refold() {
    for (const { row, parent, path, node } of steps) {
      row.hidden = Boolean(parent && (parent.row.hidden || folded.has(parent.path)));
      row.ariaExpanded = node.children.length ? String(!folded.has(path)) : null;
    }
  }

  function onKey({ key, target }) {
    if (detail.contains(target) && key.length > 1 && key !== "Escape") return false; // these scroll its text
    const shown = steps.filter((step) => !step.row.hidden);
    const at = shown.indexOf(chosen);
    const later = [...steps.slice(steps.indexOf(chosen) + 1), ...steps];
    if (key === "j" || key === "ArrowDown") choose(shown[at + 1]);
    else if (key === "k" || key === "ArrowUp") choose(shown[at - 1]);
    else if (key === "Home" || key === "End") choose(shown.at(key === "Home" ? 0 : -1));
    else if (key === "e") choose(later.find((step) => step.parent && tone(step.node.status) === "bad"));
    else if (key === "ArrowRight") fold(chosen, false);
    else if (key === "ArrowLeft")
      chosen.row.ariaExpanded === "true" ? fold(chosen, true) : choose(chosen.parent);
    else if (key === "Escape") location.hash = lastVisit.address;
    else return false;
    return true;
  }

  await load();
  poll(signal, 1, async () => ["running", "paused"].includes(info.status) && load());
  const body = el(
    "div.page",
    {},
    head,
    waiting,
    el("div.split", {}, el("div.card.steps", {}, scale, tree), detail),
  );
  return { title: info.prompt.slice(0, 60), body, onKey };
}

function flatten(node, path, parent) {
  const step = { node, path, parent, level: parent ? parent.level + 1 : 1 };
  return [step, ...node.children.flatMap((child, index) => flatten(child, `${path}.${index}`, step))];
}

function heading(info, root, about) {
  const link = (label, name, value) =>
    value && el("span", {}, `${label} `, el("a", { href: href("runs", { [name]: value }) }, value));
  const inChat = info.conversation && info.agent === about.agent && info.user === about.user;
  return [
    el(
      "div",
      {},
      el("a.back", { href: lastVisit.address }, "← Runs"),
      el("h1", {}, visible(info.prompt) || "(a file)"),
      el(
        "p.about",
        {},
        badge(info.status),
        link("agent", "agent", info.agent),
        link("user", "user", info.user),
        link("conversation", "conversation", info.conversation),
        el("span", {}, moment(info.started)),
        inChat && el("a", { href: href("chat", { conversation: info.conversation }) }, "Open in the chat"),
      ),
    ),
    figures([
      ["Took", duration(root.seconds)],
      ["Calls", count(info.calls)],
      ["Tokens in", count(info.usage.input_tokens)],
      ["Tokens out", count(info.usage.output_tokens)],
      ["Cost", cost(info.usage.cost)],
    ]),
  ];
}

function row({ node, level }, total, onclick, onFold) {
  const isPlain = ["ok", "completed"].includes(node.status);
  return el(
    `div.step.${node.kind}${tone(node.status) === "bad" ? ".wrong" : ""}`,
    {
      role: "treeitem",
      "aria-level": level,
      "aria-selected": "false",
      tabindex: -1,
      "--level": level - 1,
      onclick,
    },
    el(
      "span.label",
      {},
      el("span.twist", { "aria-hidden": "true", onclick: onFold }),
      el("span.mark", { "aria-hidden": "true" }, MARKS[node.kind]),
      el("span.name", {}, node.kind === "model" ? node.name.replace(/^[^:]*:/, "") : node.name),
      !isPlain && badge(node.status),
      el("span.summary", {}, visible(node.summary)),
    ),
    el("span.track", {}, el("span.bar", { "--from": node.offset / total, "--size": node.seconds / total })),
    el("span.took", {}, node.kind !== "note" && duration(node.seconds)),
  );
}

function details(node) {
  const usage = node.usage;
  const of = (number, label) => (number ? ` (${count(number)} ${label})` : "");
  const spent = usage && [
    `${count(usage.input_tokens)} in${of(usage.cached_tokens, "cached")}`,
    `${count(usage.output_tokens)} out${of(usage.reasoning_tokens, "reasoning")}`,
  ];
  return [
    el(
      `h2.${node.kind}`,
      {},
      el("span.mark", { "aria-hidden": "true" }, MARKS[node.kind]),
      node.name,
      node.kind !== "note" && badge(node.status),
    ),
    facts([
      node.kind === "note" ? ["At", moment(node.started)] : ["Took", duration(node.seconds)],
      ["Tokens", spent?.join(", ")],
      ["Cost", usage && (usage.cost == null ? "no price is known" : cost(usage.cost))],
      ...Object.entries(node.facts),
    ]),
    node.error && failure(node.error),
    Object.entries(node.sections).map(([title, content]) =>
      section(title, node.kind === "span" ? data(content) : content),
    ),
  ];
}
