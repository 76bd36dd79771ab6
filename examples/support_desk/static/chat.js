// The chat of one ticket. Whatever a person or a model wrote goes in as text, never as HTML.
import { api } from "./api.js";

const $ = (selector, within = document) => within.querySelector(selector);
const { conversation, role } = $("#chat").dataset;
const STATES = {
  running: "Working…",
  paused: "Waiting for a manager to approve the refund.",
  limited: "The assistant ran out of steps, so this may be incomplete.",
  cancelled: "Stopped.",
};

function addTurn(prompt) {
  const turn = $("#turn").content.firstElementChild.cloneNode(true);
  $(".prompt", turn).textContent = prompt;
  $("#turns").append(turn);
  return turn;
}

function show(turn, run) {
  const used = run.tool_calls.map(({ name, status }) => (status === "ok" ? name : `${name} (${status})`));
  turn.dataset.status = run.status;
  $(".answer", turn).textContent = run.output ?? "";
  $(".tools", turn).textContent = used.length ? `Tools used: ${used.join(", ")}` : "";
  $(".state", turn).textContent = run.error?.message ?? STATES[run.status] ?? "";
  $("#turns").scrollTop = $("#turns").scrollHeight;
}

// Shows a run as it goes, and gives it once it stops. EventSource reconnects by itself, and misses nothing.
function stream(turn, id) {
  return new Promise((resolve, reject) => {
    const source = new EventSource(`/assistant/runs/${id}/events`);
    const run = { status: "running", output: "", tool_calls: [] };
    source.onerror = () => {
      if (source.readyState === EventSource.CLOSED) reject(new Error("The connection was lost. Reload the page."));
    };
    source.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "run_finished") {
        source.close();
        return resolve(event.result);
      }
      if (event.type === "run_started") run.tool_calls = [];
      if (event.type === "tool_finished") run.tool_calls.push(event.call);
      // Any other event ends a model turn, or drops it. So "Let me check." does not stay in the answer.
      run.output = event.type === "text_delta" ? run.output + event.text : "";
      show(turn, run);
    };
  });
}

function offer(label, action) {
  Object.assign($("#stop"), { textContent: label, hidden: false });
  $("#stop").onclick = () => action().catch(complain);
}

// Follows a run to its end, through any wait for a manager.
async function follow(turn, run) {
  const path = `/runs/${run.run_id}`;
  show(turn, run);
  while (run.status === "running" || run.status === "paused") {
    if (run.status === "running") {
      offer("Stop", () => api(`${path}/cancel`, {}));
      run = await stream(turn, run.run_id);
    } else {
      const deny = Object.fromEntries(run.pending.map((call) => [call.id, "The user withdrew it."]));
      offer("Withdraw the request", () => api(`${path}/resume`, { deny, wait: false }));
      await new Promise((resolve) => setTimeout(resolve, 1000));
      run = await api(path);
    }
    show(turn, run);
  }
  return run;
}

function complain(error) {
  $("#problem").textContent = error.message;
}

// A conversation takes one run at a time.
async function alone(work) {
  const buttons = [$("#ask button"), $("#draft")];
  buttons.forEach((button) => (button.disabled = true));
  $("#problem").textContent = "";
  await work().catch(complain);
  $("#stop").hidden = true;
  buttons.forEach((button) => (button.disabled = false));
}

async function ask(prompt, started = () => {}) {
  const run = await api("/runs", { prompt, conversation, wait: false });
  started();
  return follow(addTurn(prompt), run);
}

$("#ask").addEventListener("submit", (event) => {
  event.preventDefault();
  alone(() => ask(event.target.prompt.value, () => event.target.reset()));
});

// The draft goes under what is typed already, and only the person sends it.
$("#draft").addEventListener("click", () =>
  alone(async () => {
    const run = await ask(`Read the latest messages, and draft a short reply from ${role}. Give only its text.`);
    if (run.status === "failed" || !run.output) return;
    $("#reply").value = [$("#reply").value.trim(), run.output].filter(Boolean).join("\n\n");
    $("#reply").focus();
  }),
);

alone(async () => {
  const { turns } = await api(`/conversations/${conversation}`).catch((error) => {
    if (error.status === 404) return { turns: [] };
    throw error;
  });
  const last = turns.pop();
  for (const { prompt, run } of turns) show(addTurn(prompt), run);
  // If the server died in the middle of this run, resuming takes it up again. Otherwise it changes nothing.
  if (last?.run.status === "running") api(`/runs/${last.run.run_id}/resume`, { wait: false }).catch(complain);
  if (last) await follow(addTurn(last.prompt), last.run);
});
