// Loads what a model saw when someone opens it. Without this, the link inside leads to its page.
async function load(details) {
  const holder = details.querySelector("[data-keep]");
  if (!details.open || holder.querySelector(".requests")) return;
  const response = await fetch(details.dataset.load, { redirect: "manual" });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const loaded = page.getElementById("loaded");
  if (loaded) holder.replaceChildren(...loaded.childNodes);
}

// If it cannot be loaded, the link stays, and its page says why.
document.addEventListener("toggle", ({ target }) => {
  if (target.dataset.load) load(target).catch(() => {});
}, true);
