// Keeps a page up to date, and keeps still what the pointer is on. The pages work without it.
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
const asJson = { headers: { accept: "application/json" } };

const CONTROL = "a[href], button, summary, label, input, select, textarea";
const ITEM = ":is(tr, article, li)[id]";
const AIMING = 1000; // for so long, a pointer between two things is on its way to one of them
const SETTLING = 700; // and a click on what has just moved was meant for something else

let pointer = null, aimed = null, holding = false;

// Finds the control, card or row that the pointer is on.
function aim() {
  const under = pointer && document.elementFromPoint(pointer.x, pointer.y);
  const found = main.contains(under) && (under.closest(CONTROL) ?? under.closest(`form, ${ITEM}`));
  const onItsWay = pointer && performance.now() - pointer.time < AIMING && aimed?.isConnected;
  return (aimed = found || (onItsWay ? aimed : null));
}

for (const name of ["pointermove", "pointerover"]) {
  document.addEventListener(name, ({ clientX: x, clientY: y }) => {
    if (x !== pointer?.x || y !== pointer?.y) pointer = { x, y, time: performance.now() };
    aim();
  });
}
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

// Makes a change. What the pointer is on keeps its place, and what has moved takes no click at once.
function steadily(change) {
  const place = (element) => {
    const { x, y } = element.getBoundingClientRect();
    return [Math.round(x), Math.round(y)];
  };
  const targets = () => [...main.querySelectorAll(`button, summary, ${ITEM} a`)];
  const before = new Map(targets().map((each) => [each, place(each)]));
  const top = aim()?.getBoundingClientRect().top;
  change();
  if (aimed?.getClientRects().length) putBack(aimed, top);
  else makeRoom(0, 0);
  for (const each of targets()) {
    const [x, y] = place(each), [oldX, oldY] = before.get(each) ?? [];
    const still = Math.abs(x - oldX) < 3 && Math.abs(y - oldY) < 3;
    if (!still && y > -50 && y < innerHeight) each.animate({ pointerEvents: ["none", "none"] }, SETTLING);
  }
}

let roomAbove = 0;
function makeRoom(above, height) {
  document.querySelector(".top").style.marginBottom = `${(roomAbove = above)}px`;
  document.body.style.minHeight = `${height}px`;
}

// It scrolls, and adds empty space where the page would be too short for that.
function putBack(element, top) {
  const moved = element.getBoundingClientRect().top - top;
  if (Math.abs(moved) < 1) return;
  const scroll = scrollY + moved - roomAbove;
  makeRoom(Math.max(0, -scroll), scroll > 0 ? Math.ceil(scroll) + innerHeight : 0);
  scrollTo(scrollX, Math.max(0, scroll));
}

// In the list that the pointer is on, nothing comes or goes at the pointer or above it.
function isHeld(node) {
  const item = aimed?.closest(ITEM);
  const above = node.parentNode === item?.parentNode
    && node.compareDocumentPosition(item) & Node.DOCUMENT_POSITION_FOLLOWING;
  return node.contains(aimed) || (above && node.matches?.(ITEM));
}

// Make `old` look like `fresh`, touching as little as possible, so that focus and scrolling stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.classList.contains("gone")) setGone(old, false);
  if (old.hasAttribute("data-keep")) return;
  if (old === aimed && old.getAttribute("href") !== fresh.getAttribute("href")) {
    return void (holding = true);
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  // A form is never taken for one that does something else.
  const kind = (node) => node.getAttribute?.("id") || node.getAttribute?.("action") || node.nodeName;
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(kind(node))) spare.set(kind(node), []);
    spare.get(kind(node)).push(node);
  }
  // Were the space between cards matched too, a card would be moved, and lose the focus.
  const isGap = (node) => node.nodeType === Node.TEXT_NODE && !node.data.trim();
  const nodes = [...fresh.childNodes];
  const wanted = fresh.querySelector(":scope > [id]") ? nodes.filter((node) => !isGap(node)) : nodes;
  const pairs = wanted.map((node) => [spare.get(kind(node))?.shift(), node]);
  const retired = new Set([...spare.values()].flat());
  for (const node of retired) retire(node);
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    while (retired.has(next)) next = next.nextSibling;
    if (kept) morph(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else if (!kept && node.matches?.(ITEM) && next?.matches?.(ITEM) && isHeld(next)) holding = true;
    else old.insertBefore(kept ?? node, next);
  }
}

// A listener may ask that the node stays. If none does, it stays only until the pointer has left.
function retire(node) {
  if (!node.dispatchEvent(new Event("retire", { bubbles: true, cancelable: true }))) return;
  if (!isHeld(node)) return node.remove();
  holding = true;
  setGone(node, true);
}

function setGone(node, gone) {
  node.classList.toggle("gone", gone);
  for (const button of node.querySelectorAll(gone ? "button:not([disabled])" : "button[data-gone]")) {
    button.disabled = button.toggleAttribute("data-gone", gone);
  }
}

function showTimes(root) {
  const words = new Intl.RelativeTimeFormat("en", { numeric: "always" });
  const units = [["day", 86400, 4], ["hour", 3600, 2], ["minute", 60, 1]]; // each from so many on
  for (const time of root.querySelectorAll("time")) {
    const seconds = (Date.parse(time.dateTime) - Date.now()) / 1000;
    // It rounds down, so that nobody counts on time that they lack, but not for a mere moment.
    const count = (size) => Math.floor(Math.abs(seconds) / size + 0.05);
    const [unit, size] = units.find(([, size, least]) => count(size) >= least) ?? [];
    const soon = seconds > 5 ? "within a minute" : "just now";
    const text = unit ? words.format(Math.sign(seconds) * count(size), unit) : soon;
    if (time.textContent !== text) time.textContent = text;
  }
}

async function get(address, options) {
  const response = await fetch(address, { redirect: "manual", ...options });
  if (response.ok) return response;
  const out = response.status === 401 || response.type === "opaqueredirect";
  const why = out ? "You are signed out. Sign in again in another tab." : "";
  throw new Error(response.status === 404 ? "Its run is no longer in the log." : why, { cause: "refused" });
}

let reading = 0, latest;
async function refresh() {
  const mine = ++reading;
  const text = await (await get(location.href)).text();
  if (mine === reading) show((latest = text));
}

function show(text) {
  const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  showTimes(fresh);
  holding = false;
  steadily(() => morph(main, fresh));
  byId("held").hidden = !holding;
}

function letGo() {
  if (holding && !aim()) show(latest);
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
  steadily(() => {
    showDrafts(drafts);
    showTimes(main);
  });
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

showTimes(main);
// A form has been sent. If the page cannot be read, `watch` says so.
document.addEventListener("sent", ({ detail }) => refresh().catch(() => {}).then(detail.shown));
// The reply to a second click would hide the reply to the first.
document.addEventListener("submit", ({ target, submitter }) => {
  if ("once" in target.dataset) submitter.disabled = true;
});
document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape" || !byId("cancel")?.open) return;
  byId("cancel").open = false;
  byId("cancel").querySelector("summary").focus();
});
if ("live" in main.dataset) {
  setTimeout(watch, main.dataset.pulse ? 0 : 3000);
  setInterval(letGo, 200);
}
