// Keeps pages up to date, and works the few controls that HTML cannot. The server renders everything.
"use strict";

const PAUSE_MS = 1500;
const REQUEST_TIMEOUT_MS = 20000;
// A page that is slow to render is requested less often. The pause is this many times the request's duration.
const PAUSE_FACTOR = 4;
const MAX_PAUSE_MS = 15000;
const THEMES = ["auto", "light", "dark"];

// The theme is set before the first paint, so that a dark page does not flash.
let theme = "auto";
try {
  theme = localStorage.getItem("theme") ?? theme;
} catch {
  // Storage is turned off.
}
document.documentElement.dataset.theme = theme;

function nextTheme() {
  theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
  document.documentElement.dataset.theme = theme;
  document.getElementById("theme").textContent = `Theme: ${theme}`;
  localStorage.setItem("theme", theme);
}

// This is the path of the page's session. Unlike cookies, local storage is kept apart by port.
const { session } = document.documentElement.dataset;
const address = new URL(location);

// With the session remembered, the address bar can show an address that is fit to bookmark or pass on.
function showPlainAddress() {
  const shown = new URL(address);
  try {
    localStorage.setItem("session", session);
    shown.pathname = `/console${address.pathname.slice(session.length)}`;
  } catch {
    // Storage is turned off.
  }
  history.replaceState(null, "", shown);
}

// A plain address leads to the sign-in page, and from there back into the remembered session.
function resume(page) {
  const remembered = localStorage.getItem("session");
  if (remembered?.endsWith(`/${address.searchParams.get("ended")}`)) localStorage.removeItem("session");
  else if (remembered) location.replace(remembered + page + address.hash);
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function copyAttributes(old, fresh) {
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// Changes only what differs, since a node that is replaced loses its focus, selection and scroll position.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue && !isSelected(old)) old.nodeValue = fresh.nodeValue;
  } else if (!old.matches("dialog[open], [data-live]")) {
    copyAttributes(old, fresh);
    patchChildren(old, fresh);
  }
}

// Children are paired by id, and those without one by order.
function patchChildren(old, fresh) {
  const log = old.matches(".log");
  const following = log && old.scrollHeight - old.scrollTop - old.clientHeight < 8;
  // Somebody is reading further up, and the lines would slide away under them.
  const keepsLines = log && (!following || isSelected(old));
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const kept = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (wanted.has(child.id)) kept.set(child.id, child);
    else if (!keepsLines) child.remove();
  }
  let cursor = old.firstChild;
  const skipStale = () => {
    while (cursor?.id && !wanted.has(cursor.id)) cursor = cursor.nextSibling;
  };
  const drop = () => {
    const next = cursor.nextSibling;
    cursor.remove();
    cursor = next;
  };
  for (const child of [...fresh.childNodes]) {
    const match = kept.get(child.id);
    kept.delete(child.id);
    skipStale();
    while (match && cursor && !cursor.id) drop();
    if (cursor && (match ? cursor === match : !child.id && !cursor.id && cursor.nodeName === child.nodeName)) {
      patch(cursor, child);
      cursor = cursor.nextSibling;
    } else {
      old.insertBefore(match ?? child, cursor);
      if (match) patch(match, child);
    }
  }
  skipStale();
  while (cursor) drop();
  if (following && !keepsLines) old.scrollTop = old.scrollHeight;
}

function showConnectionStatus(state, words) {
  const pulse = document.getElementById("pulse");
  document.body.classList.toggle("away", state === "bad");
  if (pulse.textContent === words) return;
  pulse.className = `badge ${state}`;
  pulse.textContent = words;
}

// Fetches a region again, and returns whether it may still change.
async function refresh(region) {
  const url = region.dataset.live || address;
  const reply = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (reply.status >= 500) throw new Error(reply.statusText);
  // The session has ended, and the server will ask for a new one.
  if (reply.redirected) {
    location.reload();
    return false;
  }
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById(region.id);
  if (fresh) patchChildren(region, fresh);
  return !fresh?.hasAttribute("data-final");
}

const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

async function whenVisible() {
  while (document.hidden) {
    await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  }
}

const followed = new WeakSet();

async function follow(region) {
  const isPage = region.matches("main");
  followed.add(region);
  if (isPage) await pause(PAUSE_MS);
  while (region.isConnected) {
    await whenVisible();
    const began = performance.now();
    try {
      if (!(await refresh(region))) return;
      if (isPage) showConnectionStatus("good", "Live");
    } catch {
      if (isPage) showConnectionStatus("bad", "The server is away; trying again");
    }
    followAll();
    await pause(Math.min(MAX_PAUSE_MS, Math.max(PAUSE_MS, PAUSE_FACTOR * (performance.now() - began))));
  }
}

function followAll() {
  for (const region of document.querySelectorAll("[data-live]")) {
    if (!followed.has(region)) follow(region);
  }
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
    await pause(2000);
    button.textContent = "Copy";
  } catch {
    // Without the clipboard, the user's own keys can still copy it.
    getSelection().selectAllChildren(source);
  }
}

function save({ dataset }) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([document.getElementById(dataset.save).textContent]));
  link.download = dataset.name;
  link.click();
}

function closeSwitcher(unless) {
  const switcher = document.querySelector(".switcher[open]");
  if (switcher && !switcher.contains(unless)) switcher.open = false;
}

document.addEventListener("click", ({ target }) => {
  closeSwitcher(target);
  const button = target.closest("button");
  if (!button) return;
  const dialog = document.getElementById(button.dataset.opens);
  dialog?.showModal();
  dialog?.querySelector("input[type=number]")?.select();
  if ("closes" in button.dataset) button.closest("dialog").close();
  if (button.dataset.copy) copy(button);
  if (button.dataset.save) save(button);
  if (button.id === "back") history.back();
  if (button.id === "theme") nextTheme();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeSwitcher(null);
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.matches("input, select")) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});

document.addEventListener("DOMContentLoaded", () => {
  // The field is dropped so that a reload does not confirm the action again.
  if (address.searchParams.has("done")) address.searchParams.delete("done");
  if (session) showPlainAddress();
  // A browser that only preloads a sign-in link must not spend it.
  whenVisible().then(() => document.querySelector("form[data-submit]")?.submit());
  document.getElementById("theme")?.replaceChildren(`Theme: ${theme}`);
  if (document.getElementById("pulse")) showConnectionStatus("good", "Live");
  for (const log of document.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
  followAll();
  const signIn = document.querySelector("form[data-resume]");
  if (signIn) resume(signIn.dataset.resume);
});
