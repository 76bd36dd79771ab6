// Charts of every tool's calls, failures and latency.

import { get } from "./api.js";
import { el, fill } from "./dom.js";
import { count, duration } from "./format.js";
import { empty, figures } from "./parts.js";

const MAX_ROWS = 200;
const COLUMNS = [
  { title: "Calls", size: (tool) => tool.calls, label: (tool) => count(tool.calls) },
  {
    title: "Failures",
    size: (tool) => tool.failures / tool.calls,
    label: (tool) => [share(tool.failures, tool.calls), tool.failures > 0 && ` (${count(tool.failures)})`],
  },
  { title: "Mean latency", size: (tool) => tool.mean_seconds, label: (tool) => duration(tool.mean_seconds) },
  { title: "Slowest", size: (tool) => tool.max_seconds, label: (tool) => duration(tool.max_seconds) },
];
const LOOKS = ["tool", "wrong", "model", "span"];

const share = (part, whole) => `${((100 * part) / whole).toFixed(part && part < whole / 10 ? 1 : 0)}%`;

export async function toolsPage({ signal }) {
  const tools = await get("api/tools", {}, signal);
  if (!tools.length)
    return { title: "Tools", body: empty("No calls yet", "Once a run calls a tool, it is charted here.") };
  const sum = (of) => tools.reduce((total, tool) => total + of(tool), 0);
  const calls = sum((tool) => tool.calls);
  const most = COLUMNS.map((column) => tools.reduce((top, tool) => Math.max(top, column.size(tool)), 1e-9));
  const rows = el("tbody");
  const heads = COLUMNS.map((column) =>
    el("th", { scope: "col" }, el("button", { onclick: () => sortBy(column) }, column.title)),
  );

  function sortBy(column) {
    heads.forEach((head, index) => (head.ariaSort = COLUMNS[index] === column ? "descending" : null));
    tools.sort((a, b) => column.size(b) - column.size(a));
    fill(
      rows,
      tools.slice(0, MAX_ROWS).map((tool) => row(tool, most)),
    );
  }

  sortBy(COLUMNS[0]);
  const totals = figures([
    ["Tools", count(tools.length)],
    ["Calls", count(calls)],
    [
      "Failed",
      share(
        sum((tool) => tool.failures),
        calls,
      ),
    ],
    ["Mean latency", duration(sum((tool) => tool.mean_seconds * tool.calls) / calls)],
  ]);
  const note = el(
    "p.about",
    {},
    "Over every stored run. A failure is a call that erred, was invalid or denied, or has an unknown outcome.",
  );
  const table = el(
    "table.charts",
    {},
    el("thead", {}, el("tr", {}, el("th", { scope: "col" }, "Tool"), heads)),
    rows,
  );
  const cut = tools.length > MAX_ROWS && el("p.more.muted", {}, `The first ${MAX_ROWS} are shown.`);
  const head = el("div.run-head", {}, el("div", {}, el("h1", {}, "Tools"), note), totals);
  return { title: "Tools", body: el("div.page", {}, head, el("div.card", {}, table, cut)) };
}

function row(tool, most) {
  const cell = (column, index) => {
    const [label, aside] = [column.label(tool)].flat();
    const size = column.size(tool) / most[index];
    return el(
      `td.${LOOKS[index]}`,
      { "data-title": column.title },
      el("span.amount", {}, label, aside && el("span.muted", {}, aside)),
      el("span.track", {}, size > 0 && el("span.bar", { "--from": 0, "--size": size })),
    );
  };
  return el(
    "tr",
    {},
    el("th", { scope: "row", title: tool.name }, el("code", {}, tool.name)),
    COLUMNS.map(cell),
  );
}
