// Shows the page that the address names, and handles what all pages share.

import { get } from "./api.js";
import { chatPage } from "./chat.js";
import { el, fill } from "./dom.js";
import { empty, explain, problem } from "./parts.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { toolsPage } from "./tools.js";

// A page takes { values, signal, about }, and gives { title, body, onKey, onShown }.
const PAGES = new Map(Object.entries({ runs: runsPage, run: runPage, tools: toolsPage, chat: chatPage }));
const SHORTCUTS = { r: "#/runs", t: "#/tools", c: "#/chat" };

const main = document.querySelector("main");
const help = document.querySelector("#keys");
let about, page, visit;

async function show() {
  visit?.abort();
  const { signal } = (visit = new AbortController());
  const [, asked, search] = /^#\/([^?]*)(.*)/.exec(location.hash) ?? [];
  const name = PAGES.has(asked) ? asked : "runs";
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.dataset.pages.split(" ").includes(name) ? "page" : null;
  }
  let next;
  try {
    about ??= await get("api/about", {}, signal);
    next = await PAGES.get(name)({ values: Object.fromEntries(new URLSearchParams(search)), signal, about });
  } catch (error) {
    next =
      error.status === 401 ? signIn() : { title: "Error", body: empty("That did not load", explain(error)) };
  }
  if (signal.aborted) return;
  page = next;
  document.title = `${page.title} · handspan`;
  fill(main, page.body).scrollTo(0, 0);
  main.focus();
  page.onShown?.();
}

function signIn() {
  const field = el("input", { type: "password", "aria-label": "Token", required: true, pattern: "[ -~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("handspan.token", field.value.trim());
    show();
  };
  const form = el("form.sign-in", { onsubmit }, field, el("button.primary", {}, "Open"));
  const body = empty("This viewer needs its token", "It is the one that the viewer was started with.");
  body.append(form, sessionStorage.getItem("handspan.token") ? problem("That token is wrong.") : "");
  return { title: "Token", body, onShown: () => field.focus() };
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || help.open || event.defaultPrevented) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") main.focus();
    return;
  }
  if (event.key === "?") help.showModal();
  else if (event.key === "/") main.querySelector("[data-first]")?.focus();
  else if (event.key in SHORTCUTS) location.hash = SHORTCUTS[event.key];
  else if (!page?.onKey?.(event)) return;
  event.preventDefault();
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = other === system ? "" : other;
  localStorage.setItem("handspan.theme", document.documentElement.dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem("handspan.theme") ?? "";
document.querySelector("#theme").onclick = switchTheme;
document.querySelector("#help").onclick = () => help.showModal();
document.querySelector("#close-keys").onclick = () => help.close();
addEventListener("keydown", onKey);
addEventListener("hashchange", show);
show();
