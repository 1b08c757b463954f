// Keeps a page up to date and sends its forms in place. The pages work without it.
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
const asJson = { headers: { accept: "application/json" } };

// Make `old` look like `fresh`, touching as little as possible, so that focus and scrolling stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const kind = (node) => node.id || node.nodeName;
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(kind(node))) spare.set(kind(node), []);
    spare.get(kind(node)).push(node);
  }
  for (const node of [...fresh.childNodes]) if (isGap(node, fresh)) node.remove();
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kind(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) retire(node);
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    while (next && next !== kept && next.classList?.contains("closed")) next = next.nextSibling;
    if (kept) morph(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

// Were the space between cards matched too, a card would be moved, and lose the focus.
const isGap = (node, parent) =>
  node.nodeType === Node.TEXT_NODE && !node.data.trim() && parent.querySelector(":scope > [id]");

// What someone has typed outlives its question.
function retire(node) {
  const form = node.querySelector?.("form[data-typed]");
  if (!form) return node.remove();
  node.classList.add("closed");
  form.querySelector(".error").textContent = "This was closed meanwhile. What you typed was not sent.";
  for (const button of form.querySelectorAll("button")) button.disabled = true;
}

function showTimes(root) {
  const words = new Intl.RelativeTimeFormat("en", { numeric: "auto" });
  for (const time of root.querySelectorAll("time")) {
    const seconds = (Date.parse(time.dateTime) - Date.now()) / 1000;
    const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
    const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    const soon = seconds > 5 ? "within a minute" : "just now";
    time.textContent = unit ? words.format(Math.trunc(seconds / size), unit) : soon;
  }
}

async function get(address, options) {
  const response = await fetch(address, { redirect: "manual", ...options });
  if (response.ok) return response;
  const out = response.status === 401 || response.type === "opaqueredirect";
  throw new Error(out ? "You are signed out. Sign in again in another tab." : "", { cause: "refused" });
}

let reading = 0, shifting;
async function refresh() {
  const mine = ++reading;
  const text = await (await get(location.href)).text();
  if (mine !== reading) return;
  const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  showTimes(fresh);
  const cards = () => [...main.querySelectorAll("article")].map((card) => card.id).join();
  const before = cards();
  morph(main, fresh);
  if (cards().startsWith(before)) return;
  // A click that was meant for one card must not land on the one that has slid into its place.
  document.body.classList.add("shifting");
  clearTimeout(shifting);
  shifting = setTimeout(() => document.body.classList.remove("shifting"), 700);
}

function showDrafts(drafts) {
  const make = (tag, className, textContent) =>
    Object.assign(document.createElement(tag), { className, textContent });
  byId("drafts")?.replaceChildren(...drafts.map(({ node, text }) => {
    const message = make("div", "message draft", "");
    message.append(make("b", "", `${node} is writing`), make("div", "text", text));
    return message;
  }));
}

// Returns how long to wait before looking again.
async function look() {
  if (!main.dataset.pulse) return refresh().then(() => 3000);
  const { stamp, busy, drafts } = await (await get(main.dataset.pulse, asJson)).json();
  if (stamp !== main.dataset.stamp) await refresh();
  showDrafts(drafts);
  showTimes(main);
  return busy ? 300 : 1500;
}

async function watch() {
  const began = performance.now();
  let pause = 500;
  if (!document.hidden) {
    try {
      pause = await look();
      byId("offline").hidden = true;
    } catch (error) {
      const why = (error.cause === "refused" && error.message) || "Trying again…";
      Object.assign(byId("offline"), { hidden: false, textContent: `This page is not up to date. ${why}` });
      pause = 3000;
    }
  }
  setTimeout(watch, Math.max(pause, 2 * (performance.now() - began))); // a slow server gets a rest
}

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
  await refresh().catch(() => {}); // `watch` says so if it lasts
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

function signIn(form) {
  const { token, next } = form.elements;
  if (location.hash.length > 1) {
    token.value = location.hash.slice(1);
    history.replaceState(null, "", location.pathname + location.search);
    form.submit();
  } else if (location.search) {
    // A link from another site comes without the cookie, even for someone who is signed in.
    get(next.value).then(() => location.replace(next.value), () => {});
  }
}

if (byId("signin")) {
  signIn(byId("signin"));
  addEventListener("hashchange", () => signIn(byId("signin")));
}
showTimes(main);
if ("live" in main.dataset) setTimeout(watch, main.dataset.pulse ? 0 : 3000);
