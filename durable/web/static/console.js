// Every page works without this file. It sends forms in place and keeps the page current, in four ways:
//   data-slot    has a fixed size, and is rewritten at once;
//   data-list    holds cards with buttons, so it only grows at its end, and a card keeps its height;
//   data-region  is replaced whole, but not while someone is pointing at it or selecting in it;
//   data-forms   is replaced when what its forms act on has changed, and keeps what was typed.
"use strict";

const INTERVAL = 2000;
const SHORTEST_INTERVAL = 200;
const REST = 3000;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const regions = new Map(all("[data-region]").map((region) => [region.id, fingerprint(region)]));
let pointedAt = -REST;
let decisions = 0;
let cursor = "";

async function load(url, options) {
  let response, text;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(90000), headers: { "X-In-Place": "1" }, ...options });
    text = await response.text();
  } catch {
    throw new Error("The console's server is not answering, or you are signed out.");
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response.ok && page.getElementById("pulse")) return { page, url: response.url };
  const refusal = response.status === 403 ? text.slice(0, 200) : "";
  const message = page.getElementById("problem")?.textContent || refusal;
  const unknown = `The answer (${response.status}) was not the console's. You may be signed out.`;
  throw Object.assign(new Error(message || unknown), { status: response.status });
}

// Keeping the page current

function fingerprint(element) {
  const copy = element.cloneNode(true);
  for (const time of all("time", copy)) time.remove();
  return copy.innerHTML;
}

function inUse(card) {
  return card.querySelector("details[open], form[aria-busy]") || all("textarea, input", card).some((box) => box.value !== box.defaultValue);
}

function replaceCard(card, fresh) {
  const focused = card.contains(document.activeElement);
  const isOver = !("undecided" in fresh.dataset);
  fresh.style[isOver && card.nextElementSibling ? "height" : "minHeight"] = `${card.getBoundingClientRect().height}px`;
  fresh.classList.toggle("over", isOver);
  // A next step must be in view, even if the cards below have to move.
  if (fresh.querySelector(".forward")) Object.assign(fresh.style, { height: "", minHeight: fresh.style.height || fresh.style.minHeight });
  card.replaceWith(fresh);
  if (focused) fresh.focus({ preventScroll: true });
}

async function retire(card) {
  let fresh = null;
  try {
    if (card.dataset.item) fresh = (await load(card.dataset.item)).page.getElementById(card.id);
  } catch (error) {
    if (error.status !== 404) throw error;
  }
  if (!card.isConnected || fresh?.dataset.state === card.dataset.state) return;
  // Other arguments are never put under a button that someone may be about to press.
  if (fresh && !inUse(card) && !("undecided" in fresh.dataset)) return replaceCard(card, fresh);
  // What was typed stays, and sending it gets the server's account of what happened.
  const pill = card.querySelector(".pill");
  pill.className = "pill";
  pill.textContent = fresh ? (fresh.dataset.news ?? `already ${fresh.dataset.state}`) : "out of date";
  card.querySelector(".look-again")?.removeAttribute("hidden");
  card.classList.add("over");
}

async function updateList(list, page) {
  for (const fresh of all("[data-list] > [data-item]", page)) {
    if (byId(fresh.id)) continue;
    list.querySelector(".empty")?.remove();
    const card = list.appendChild(fresh.cloneNode(true));
    // It may land under a pointer that was on its way to something else.
    card.inert = true;
    card.classList.add("new");
    setTimeout(() => (card.inert = false), 700);
  }
  for (const card of all("[data-item]:not(.over)", list)) {
    if (page.getElementById(card.id)?.dataset.state !== card.dataset.state) await retire(card);
  }
}

function updateRegion(region, fresh) {
  const print = fingerprint(fresh);
  if (print === regions.get(region.id)) return true;
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const twin = focused && all("a, summary", fresh).find((each) => (focused.id ? each.id === focused.id : each.getAttribute("href") === focused.getAttribute("href")));
  const aiming = matchMedia("(hover: hover)").matches && region.querySelector("a:hover, summary:hover");
  const selecting = !getSelection().isCollapsed && getSelection().containsNode(region, true);
  if (aiming || selecting || performance.now() - pointedAt < REST || (focused && !twin)) return false;
  const open = all("details[open]", region).map((details) => details.id);
  regions.set(region.id, print);
  region.replaceChildren(...fresh.childNodes);
  for (const id of open) byId(id)?.setAttribute("open", "");
  twin?.focus({ preventScroll: true });
  return true;
}

function updateForms(forms, fresh) {
  if (fresh.dataset.forms === forms.dataset.forms || forms.querySelector("form[aria-busy]")) return;
  dropBanner();
  forms.dataset.forms = fresh.dataset.forms;
  for (const form of all("form", forms)) {
    const typed = all("input:not([type=checkbox]), textarea", form).filter((box) => box.value !== box.defaultValue);
    const details = form.closest("details");
    if (!details.open && !typed.length) continue;
    const successor = all("form", fresh).find((each) => each.getAttribute("action") === form.getAttribute("action"));
    const notice = Object.assign(document.createElement("p"), { className: "notice warn moved", role: "status" });
    form.querySelector(".moved")?.remove();
    if (successor) {
      notice.textContent = "The run has moved on since you opened this form, which is now up to date. Look again before you send it.";
      // The boxes themselves move, and so keep their text and their caret.
      for (const box of typed) successor.querySelector(`[name="${box.name}"]`)?.replaceWith(box);
      successor.prepend(notice);
      successor.append(...all(".refusal", form));
      successor.closest("details").open = details.open;
    } else if (typed.length) {
      notice.textContent = "The run has moved on, and this can no longer be sent. What you typed is kept here.";
      form.prepend(notice);
      form.querySelector("button").disabled = true;
      fresh.append(details);
    }
  }
  forms.replaceChildren(...fresh.childNodes);
  // A click that was on its way was meant for the old form.
  const buttons = all("button:enabled", forms);
  for (const button of buttons) button.disabled = true;
  setTimeout(() => buttons.forEach((button) => (button.disabled = false)), 700);
}

async function update() {
  const before = decisions;
  const { page } = await load(location.href);
  if (before !== decisions) return true; // It was read before a decision of ours, and would undo what the page says.
  document.title = page.title;
  const times = new Map(all("time", page).map((time) => [time.dateTime, time.textContent]));
  for (const time of all("time")) {
    const text = times.get(time.dateTime);
    if (text && text !== time.textContent) time.textContent = text;
  }
  for (const slot of all("[data-slot]")) {
    const fresh = page.getElementById(slot.id);
    if (fresh && fresh.innerHTML !== slot.innerHTML) slot.replaceChildren(...fresh.cloneNode(true).childNodes);
  }
  for (const list of all("[data-list]")) await updateList(list, page);
  for (const forms of all("[data-forms]")) {
    const focused = document.activeElement;
    updateForms(forms, page.getElementById(forms.id));
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  }
  return all("[data-region]").map((region) => updateRegion(region, page.getElementById(region.id))).every(Boolean);
}

function pulse(state, why = "") {
  Object.assign(byId("pulse"), { hidden: false, className: state.toLowerCase(), textContent: state });
  byId("pulse").title = state === "Paused" ? "There are changes. They appear once you stop pointing at the list." : "";
  const warning = why && `This page may be out of date. ${why}`;
  if (byId("offline").textContent !== warning) byId("offline").textContent = warning;
}

const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

// Resolves once a running run has done something new, or has been quiet for a while.
async function news(address) {
  const response = await fetch(`${address}&after=${cursor}`, { signal: AbortSignal.timeout(15000) }).catch(() => null);
  const latest = response?.ok ? await response.text().catch(() => "") : "";
  const isNew = latest && latest !== cursor;
  cursor = encodeURIComponent(latest.slice(0, 2000));
  return isNew;
}

// A page that is costly to make is asked for less often.
async function nextLook(took) {
  const usual = sleep(Math.min(Math.max(INTERVAL, took * 5), 15000) * (document.hidden ? 5 : 1));
  const address = !document.hidden && document.querySelector("[data-news]")?.dataset.news;
  if (address) await sleep(Math.min(Math.max(SHORTEST_INTERVAL, took * 3), 15000));
  if (!(address && (await news(address)))) await usual;
}

async function watch() {
  pulse("Live");
  for (let took = 0; ; ) {
    await nextLook(took);
    const began = performance.now();
    try {
      pulse((await update()) ? "Live" : "Paused");
      took = performance.now() - began;
    } catch (error) {
      pulse("Offline", error.message);
    }
  }
}

// Forms

async function send(form, address) {
  const card = form.closest("[data-item]");
  try {
    const { page, url } = await load(address, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    const fresh = card && page.getElementById(card.id);
    decisions += 1;
    if (fresh) replaceCard(card, fresh);
    else location.assign(url);
  } catch (error) {
    const holder = form.matches(".panel") ? form : form.closest(".card");
    const notice = Object.assign(document.createElement("p"), { className: "notice bad refusal", role: "alert" });
    notice.textContent = error.message;
    form.closest(".card").querySelector(".refusal")?.remove();
    holder.append(notice);
    notice.scrollIntoView({ block: "nearest" });
    form.removeAttribute("aria-busy");
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  form.setAttribute("aria-busy", "true");
  send(form, event.submitter?.getAttribute("formaction") ?? form.action);
});

// The server refuses to approve past an amendment that was typed and put away. This brings it back into view.

document.addEventListener("submit", (event) => {
  const amend = event.target.querySelector("details.amend");
  const isAsShown = (box) => (box.options ? box.selectedOptions[0].defaultSelected : box.type === "checkbox" ? !box.checked : box.value === box.defaultValue);
  if (amend && !all("input, textarea, select", amend).every(isAsShown)) amend.open = true;
});

// A banner speaks of the last action, so it goes with the next one, or when the page is left.

const dropBanner = () => byId("banner")?.remove();
document.addEventListener("submit", dropBanner);
document.addEventListener("click", (event) => event.target.closest(".actions summary") && dropBanner());
addEventListener("pagehide", dropBanner);

// Keyboard, pointer and theme

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && byId("search") && !event.target.matches("input, textarea")) {
    event.preventDefault();
    byId("search").focus();
  }
  const details = event.key === "Escape" && !event.isComposing && event.target.closest("details[open]");
  if (details) {
    details.open = false;
    details.querySelector("summary").focus();
  }
});

for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, () => (pointedAt = performance.now()), { passive: true });
}

// Nobody is about to click in a hidden tab, so the cards that are dealt with can go.
document.addEventListener("visibilitychange", () => {
  const over = all("[data-item].over").filter((card) => !inUse(card));
  if (!document.hidden || !byId("more") || !over.length) return;
  if (over.length === all("[data-item]").length) location.reload();
  else for (const card of over) card.remove();
});

addEventListener("pageshow", () => all("form[aria-busy]").forEach((form) => form.removeAttribute("aria-busy")));

byId("theme").hidden = false;
byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = chosen === system ? "" : chosen;
  localStorage.setItem("durable-theme", root.dataset.theme);
});

// A link to an event opens it.
const openTarget = () => byId(location.hash.slice(1))?.closest("details")?.setAttribute("open", "");
addEventListener("hashchange", openTarget);
openTarget();

if ("live" in document.body.dataset) watch();
