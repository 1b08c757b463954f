// Sends forms in place, and says what came of each. The pages work without it.
const main = document.querySelector("main");
const asJson = { headers: { accept: "application/json" } };
const CONTROL = "input:not([type=hidden]), select, textarea";
const PATIENCE = 15000;
const sleep = (time) => new Promise((wake) => setTimeout(wake, time));
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// The server's reply, or null if there is none to go by.
async function ask(address, options) {
  try {
    const signal = AbortSignal.timeout(PATIENCE);
    const response = await fetch(address, { ...asJson, signal, ...options });
    if (response.status >= 500) return null;
    const reply = await response.json();
    const message = reply.message ?? reply.detail ?? `The server refused it (${response.status}).`;
    return { ok: response.ok, ...reply, message };
  } catch {
    return null;
  }
}

function post(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  // Half a date has no value, but it is not an empty field.
  for (const each of form.elements) if (each.validity?.badInput) body.set(each.name, "?");
  return ask(button?.getAttribute("formaction") ?? form.getAttribute("action"), { method: "POST", body });
}

async function refresh() {
  if (!("live" in main.dataset)) return;
  await new Promise((shown) => document.dispatchEvent(new CustomEvent("sent", { detail: { shown } })));
}

// An order, such as Pause.
let fading;
async function order(form, button) {
  const error = form.querySelector(".error"), toast = document.getElementById("toast");
  error.textContent = "";
  const reply = await post(form, button);
  if (!reply?.ok) {
    error.textContent = reply?.message ?? "The server did not answer, so this may or may not be recorded.";
    return;
  }
  form.reset();
  toast.textContent = reply.message;
  clearTimeout(fading);
  fading = setTimeout(() => (toast.textContent = ""), 5000);
  await refresh();
  if (!form.isConnected) main.focus({ preventScroll: true });
}

// An answer, a message, or a word on a doubt. Its card knows where to ask what the log holds of it.
const notes = new WeakMap();
const notesOf = (card) => notes.get(card) ?? notes.set(card, {}).get(card);

async function decide(form, button) {
  const card = form.closest("[data-outcome]"), own = notesOf(card);
  // Until it is known to have counted or failed, it is sent again under the same id.
  if (!own.unsure) form.elements.once.value = newId();
  own.unsure = `${card.dataset.outcome}&once=${form.elements.once.value}`;
  own.busy = true;
  const sending = post(form, button);
  tell(card, { state: "checking", message: "" });
  let reply = await sending;
  for (let pause = 200; !reply || reply.state === "checking"; pause = Math.min(2 * pause, 3000)) {
    const lost = "The server has not answered, so it is not yet known whether this was recorded. Asking again…";
    tell(card, reply ?? { state: "checking", message: lost });
    await sleep(pause);
    reply = await ask(own.unsure);
    if (reply && !reply.state) {
      reply.message = `It is not known whether this was recorded. ${reply.message}`;
    }
  }
  if (reply.state === "taken" || reply.state === "refused") own.unsure = null;
  own.busy = false;
  if (reply.state === "taken" && card.matches(".mailbox")) begin(form, reply);
  else tell(card, reply);
  refresh(); // the form works again meanwhile
}

// A message has gone, and the box is ready for the next. The page shows where it is.
function begin(form, reply) {
  const card = form.closest("[data-outcome]");
  form.reset();
  notesOf(card).typed = false;
  tell(card, { ...reply, state: "sent" });
  if (card.contains(document.activeElement)) form.querySelector(CONTROL).focus({ preventScroll: true });
  setTimeout(() => form.querySelector(".outcome.sent")?.replaceChildren(), 3000);
}

function tell(card, { state = "refused", message, errors = {} }) {
  const line = card.querySelector(".outcome"), over = state === "taken" || state === "closed";
  const pressed = document.activeElement.matches("button") && card.contains(document.activeElement);
  if (over) close(card);
  line.className = `outcome ${state}`;
  if (line.textContent !== message) line.textContent = message;
  // What is on the screen stays what was sent.
  for (const each of card.querySelectorAll(CONTROL)) {
    each[each.matches("select, [type=checkbox]") ? "disabled" : "readOnly"] = over || state === "checking";
  }
  const wrong = mark(card, errors);
  if (pressed && (wrong || over)) (wrong ?? line).focus({ preventScroll: !wrong });
}

// Returns the first control that has an error.
function mark(card, errors) {
  let first;
  for (const note of card.querySelectorAll("[data-for]")) {
    const error = errors[note.dataset.for] ?? "", field = note.closest(".field");
    const control = field.querySelector(CONTROL);
    note.textContent = error;
    if (!field.matches("fieldset")) control.ariaInvalid = error ? "true" : null;
    if (!error) continue;
    field.closest("details")?.setAttribute("open", "");
    first ??= control;
  }
  return first;
}

// It keeps its place and its height, so that no other card slides under the pointer.
function close(card) {
  if (card.matches(".over")) return;
  card.style.minHeight = `${card.getBoundingClientRect().height}px`;
  card.classList.add("over");
  card.toggleAttribute("data-keep", true);
  for (const why of card.querySelectorAll(".why")) why.hidden = !why.control.value;
  if (!("live" in main.dataset)) return;
  const dismiss = Object.assign(document.createElement("button"), { className: "plain", textContent: "Dismiss" });
  dismiss.addEventListener("click", () => {
    const next = card.nextElementSibling ?? main;
    next.tabIndex = -1;
    next.focus({ preventScroll: true });
    card.remove();
  });
  card.append(dismiss);
}

// A card that the page no longer lists stays if someone may be looking at it, and says why.
document.addEventListener("retire", (event) => {
  const card = event.target;
  if (!card.matches?.("[data-outcome]")) return;
  const own = notesOf(card), { top, bottom } = card.getBoundingClientRect();
  const seen = bottom > 0 && top < innerHeight;
  const idle = card.matches(".mailbox") ? !own.typed : !(own.typed || seen || card.matches(".over"));
  if (idle && !own.busy && !own.unsure) return;
  event.preventDefault();
  card.classList.add("closed");
  if (!own.busy && !card.matches(".over")) explain(card, own);
});

async function explain(card, own) {
  const reply = await ask(own.unsure ?? card.dataset.outcome);
  if (!reply?.state || own.busy || !card.matches(".closed:not(.over)")) return;
  if (reply.state === "taken" || reply.state === "closed") {
    const unsent = own.typed && !own.unsure ? " What you typed was not used." : "";
    tell(card, { ...reply, message: reply.message + unsent });
  } else card.querySelector(".standing").textContent = reply.message;
}

// The button names what it will approve.
function nameEdits(form) {
  const edits = form.querySelector(".edits");
  if (!edits) return;
  const isChanged = (control) => {
    if (control.type === "checkbox") return control.checked !== control.defaultChecked;
    if (control.options) return !control.selectedOptions[0].defaultSelected;
    return control.value !== control.defaultValue;
  };
  const valueOf = (control) => (control.options ? control.selectedOptions[0].text : control.value);
  const named = [...edits.querySelectorAll(":scope > .field")].flatMap((field) => {
    const controls = [...field.querySelectorAll(CONTROL)];
    if (!controls.some(isChanged)) return [];
    const text = controls.map(valueOf).join(" ").trim().replaceAll("\n", ", ") || "empty";
    const whole = !field.matches("fieldset") && text.length <= 40;
    return `${field.dataset.label} ${whole ? text : "as edited"}`;
  });
  const button = form.querySelector("[name=approve][value=true]");
  button.textContent = named.length ? `Approve with ${named.join(", ")}` : "Approve";
}

function addRow(button) {
  const list = button.closest("fieldset"), pattern = list.querySelector(":scope > template");
  const number = list.querySelectorAll(":scope > fieldset").length, name = pattern.dataset.row;
  pattern.insertAdjacentHTML("beforebegin", pattern.innerHTML.replaceAll(`${name}.#`, `${name}.${number}`));
  const row = pattern.previousElementSibling;
  row.querySelector("legend").textContent = `Item ${number + 1}`;
  row.querySelector(CONTROL).focus();
}

function offerOwnZone(select) {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  if ([...select.options].every(({ text }) => text !== timeZone)) select.add(new Option(timeZone), 1);
}

document.addEventListener("submit", async (event) => {
  const form = event.target, send = "decide" in form.dataset ? decide : "send" in form.dataset && order;
  if (!send) return;
  event.preventDefault();
  if (form.ariaBusy || form.closest(".over")) return;
  form.ariaBusy = "true";
  await send(form, event.submitter).finally(() => (form.ariaBusy = null));
});
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.matches("[data-add]")) addRow(button);
  else if (button && event.detail > 1) {
    // The second half of a double click was not meant for whatever the first has brought.
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });
document.addEventListener("input", ({ target }) => {
  const card = target.closest("[data-outcome]");
  if (!card) return;
  const own = notesOf(card);
  own.typed = true;
  if (card.matches(".mailbox") && !own.busy) own.unsure = null; // it is another message now
  nameEdits(target.form);
});
document.addEventListener("focusin", ({ target }) => {
  const select = target.closest?.(".moment")?.querySelector("[data-zone]");
  if (select) offerOwnZone(select);
});
