// Keeps a page up to date. The pages work without it.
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

// A listener may ask that the node stays. It then has the class "closed", and morph passes it by.
function retire(node) {
  if (node.dispatchEvent(new Event("retire", { bubbles: true, cancelable: true }))) node.remove();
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
// A form has been sent. If the page cannot be read, `watch` says so.
document.addEventListener("sent", ({ detail }) => refresh().catch(() => {}).then(detail.shown));
if ("live" in main.dataset) setTimeout(watch, main.dataset.pulse ? 0 : 3000);
