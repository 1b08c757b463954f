// Sends forms in place. The pages work without it.
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
const asJson = { headers: { accept: "application/json" } };

let fading;
async function send(form, button) {
  const error = form.querySelector(".error");
  const body = new URLSearchParams(new FormData(form, button));
  const address = button?.getAttribute("formaction") ?? form.getAttribute("action");
  error.textContent = "";
  form.ariaBusy = "true";
  let message;
  try {
    const response = await fetch(address, { method: "POST", body, ...asJson });
    const reply = await response.json();
    message = reply.message ?? reply.detail ?? `The server refused it (${response.status}).`;
    if (!response.ok) return void (error.textContent = message);
  } catch {
    error.textContent = "The server did not answer, so this may or may not be recorded. Try again.";
    return;
  } finally {
    form.ariaBusy = null;
  }
  form.reset();
  delete form.dataset.typed;
  if (!("live" in main.dataset)) {
    error.className = "good";
    error.textContent = message;
    return form.replaceChildren(error);
  }
  byId("toast").textContent = message;
  clearTimeout(fading);
  fading = setTimeout(() => (byId("toast").textContent = ""), 5000);
  await new Promise((shown) => document.dispatchEvent(new CustomEvent("sent", { detail: { shown } })));
  if (!form.isConnected) main.focus({ preventScroll: true });
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!("send" in form.dataset)) return;
  event.preventDefault();
  if (!form.ariaBusy) send(form, event.submitter);
});
document.addEventListener("input", ({ target: { form } }) => {
  if (form && "send" in form.dataset) form.dataset.typed = "";
});

// What someone has typed outlives its question.
document.addEventListener("retire", (event) => {
  const form = event.target.querySelector?.("form[data-typed]");
  if (!form) return;
  event.preventDefault();
  event.target.classList.add("closed");
  form.querySelector(".error").textContent = "This was closed meanwhile. What you typed was not sent.";
  for (const button of form.querySelectorAll("button")) button.disabled = true;
});
