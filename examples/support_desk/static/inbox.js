import { api } from "./api.js";

for (const form of document.querySelectorAll(".request")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const { user, run, call } = form.dataset;
    const approve = event.submitter.value === "approve";
    const [fields, outcome] = form.querySelectorAll("fieldset, .outcome");
    fields.disabled = true;
    try {
      await api("/inbox", { user, run_id: run, call_id: call, approve, reason: form.reason.value });
      outcome.textContent = approve ? "Approved." : "Denied.";
    } catch (error) {
      outcome.textContent = error.status === 404 ? "It was withdrawn, or decided by someone else." : error.message;
      fields.disabled = false;
    }
  });
}
