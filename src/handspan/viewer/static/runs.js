// The list of runs, with search and filters.

import { get } from "./api.js";
import { el, fill, href, poll, remember } from "./dom.js";
import { ago, cost, count, duration, moment, tokens, visible } from "./format.js";
import { badge, empty, explain, problem } from "./parts.js";

const STATUSES = ["", "completed", "paused", "failed", "limited", "cancelled", "running"];
const STEPS = { j: 1, ArrowDown: 1, k: -1, ArrowUp: -1 };

// Where the list was left, for coming back to it.
export const lastVisit = { address: "#/runs", opened: null };

export async function runsPage({ values, signal }) {
  const { search, status = "", agent, user, conversation } = values;
  const filters = { search, status, agent, user, conversation };
  const rows = el("tbody");
  const footer = el("div.more");
  const table = el("table.runs", {}, heading(), rows);
  const links = () => [...rows.querySelectorAll("a.prompt")];
  let runs = [];
  let latest = 0; // the request whose answer counts
  let firstPage = "";
  let timer;

  async function load(after) {
    const request = ++latest;
    const page = await get("api/runs", { ...filters, after: after?.run_id, after_user: after?.user }, signal);
    if (request !== latest) return;
    const drawn = JSON.stringify([page, filters, Math.floor(Date.now() / 60_000)]);
    if (drawn === firstPage) return;
    firstPage = after ? "" : drawn;
    const focused = document.activeElement.href;
    runs = after ? [...runs, ...page.runs] : page.runs;
    if (after) rows.append(...page.runs.map(row));
    else fill(rows, runs.map(row));
    links()[
      after ? runs.length - page.runs.length : links().findIndex((link) => link.href === focused)
    ]?.focus();
    table.hidden = !runs.length;
    const more = el("button", { onclick: () => load(runs.at(-1)).catch(report) }, "Show older runs");
    fill(footer, page.more ? more : !runs.length && nothing(filters));
  }

  function report(error) {
    firstPage = "";
    fill(footer, problem(explain(error)));
  }

  function change(name, value, delay = 0) {
    filters[name] = value;
    remember("runs", filters);
    lastVisit.address = location.hash;
    clearTimeout(timer);
    timer = setTimeout(() => load().catch(report), delay);
  }

  function move(step) {
    const all = links();
    const at = all.indexOf(document.activeElement);
    (all[at < 0 ? 0 : at + step] ?? (step > 0 ? footer.querySelector("button") : null))?.focus();
    return true;
  }

  const field = (name, label, more = {}) =>
    el(`input.${name}`, {
      type: "search",
      value: filters[name],
      placeholder: label,
      "aria-label": label,
      maxlength: 500,
      oninput: (event) => change(name, event.target.value.trim(), 150),
      onkeydown: (event) => {
        if (!["Enter", "ArrowDown"].includes(event.key)) return;
        event.preventDefault();
        move(1);
      },
      ...more,
    });
  const choice = (each) =>
    el(
      "label",
      {},
      el("input", {
        type: "radio",
        name: "status",
        checked: each === status,
        onchange: () => change("status", each),
      }),
      el("span", {}, each || "all"),
    );
  const bar = el(
    "div.filters",
    { role: "search" },
    field("search", "Search prompts and run ids", { "data-first": true }),
    field("agent", "Agent"),
    field("user", "User"),
    field("conversation", "Conversation"),
    el("div.choices", { role: "radiogroup", "aria-label": "Status" }, STATUSES.map(choice)),
  );

  await load();
  lastVisit.address = href("runs", filters);
  poll(signal, 3, async () => firstPage && load());
  return {
    title: "Runs",
    body: el("div.page", {}, el("h1.unseen", {}, "Runs"), bar, el("div.card", {}, table, footer)),
    onKey: (event) => event.key in STEPS && move(STEPS[event.key]),
    onShown: () =>
      links()
        .find((link) => link.hash === lastVisit.opened)
        ?.focus(),
  };
}

function heading() {
  const text = ["Status", "Prompt", "Agent", "User"].map((name) => el("th", {}, name));
  const numbers = ["Calls", "Tokens", "Cost", "Took", "Started"].map((name) => el("th.number", {}, name));
  return el("thead", {}, el("tr", {}, text, numbers));
}

function row(run) {
  const address = href("run", { id: run.run_id, user: run.user });
  const waiting =
    run.status === "paused" && `Waits for approval of ${run.pending.map((call) => call.name).join(", ")}`;
  const onclick = () => (lastVisit.opened = address);
  return el(
    "tr",
    {},
    el("td", {}, badge(run.status)),
    el(
      "td",
      {},
      el("a.prompt", { href: address, onclick }, visible(run.prompt) || "(a file)"),
      (run.error || waiting) && el(`div.aside.${run.error ? "bad" : "warn"}`, {}, run.error || waiting),
    ),
    el("td", {}, run.agent),
    el("td", {}, run.user ?? "–"),
    [count(run.calls), tokens(run.usage), cost(run.usage.cost), duration(run.updated - run.started)].map(
      (text) => el("td.number", {}, text),
    ),
    el("td.number", { title: moment(run.started) }, ago(run.started)),
  );
}

function nothing(filters) {
  return Object.values(filters).some(Boolean)
    ? empty(
        "No run matches",
        "Agent, user and conversation must match in full. ",
        el("a", { href: "#/" }, "Clear the filters"),
      )
    : empty(
        "No runs yet",
        "Try ",
        el("code", {}, 'handspan run "Hello"'),
        ", or open your own store with ",
        el("code", {}, "--store"),
        ".",
      );
}
