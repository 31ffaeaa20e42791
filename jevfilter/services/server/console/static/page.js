// Logging in, switching views and tenants, undo, shortcuts, and keeping in touch with the server.

import { $, counted, say, setOptions } from "./dom.js";
import { drawItem } from "./item.js";
import * as overview from "./overview.js";
import * as queue from "./queue.js";
import { item, search } from "./search.js";
import { call, complain, move, session, setDesk } from "./session.js";
import * as trying from "./try.js";

const VIEWS = { queue, search, item, overview, try: trying };
const LOOK_MS = 3000;
const AWAY_MS = 10 * 60 * 1000; // After this the page stops renewing its hold on an item.

let shown = null;
let focusOnStart = sessionStorage.getItem("focus");
let lastActive = Date.now();
let isLooking = false;
let undoneAt = -Infinity;

function wanted() {
  const [name, id = ""] = location.hash.slice(1).split("/");
  const mayOpen = Object.hasOwn(VIEWS, name) && session.desk?.role !== "reviewer";
  try {
    return mayOpen ? [name, decodeURIComponent(id)] : ["queue", ""];
  } catch {
    return ["queue", ""];
  }
}

function draw() {
  const { desk } = session;
  const [name, id] = wanted();
  $("login").hidden = Boolean(desk);
  $("account").hidden = !desk;
  $("views").hidden = desk?.role !== "lead";
  $("undo").hidden = !desk?.undo;
  for (const view of Object.keys(VIEWS)) $(`${view}-view`).hidden = !desk || view !== name;
  if (!desk) return drawLogin();

  localStorage.setItem("logged-in", "yes");
  $("reviewer").textContent = desk.reviewer;
  setOptions($("tenant"), desk.tenants.map((tenant) => [tenant, tenant]), desk.tenant);
  for (const link of $("views").children) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  if (desk.undo) {
    const { action, ids } = desk.undo;
    $("undo-what").textContent = `Undo: ${action} ${ids.length > 1 ? counted(ids.length, "post") : ids[0]}`;
  }
  const [isFirst, place] = [!shown, JSON.stringify([desk.tenant, name, id])];
  if (place !== shown) {
    shown = place;
    drawItem(null);
    VIEWS[name].open(id);
  }
  if (session.wantsItem !== (name === "queue")) {
    session.wantsItem = name === "queue";
    move();
  }
  VIEWS[name].draw?.();
  if (isFirst) {
    $("main").focus({ preventScroll: true });
    if (focusOnStart) $(focusOnStart)?.focus();
    focusOnStart = null;
  }
}

function forget() {
  drawItem(null);
  for (const view of Object.values(VIEWS)) view.clear?.();
}

function drawLogin() {
  forget();
  shown = focusOnStart = null;
  $("expired").hidden = !localStorage.getItem("logged-in");
  $("undo-what").textContent = "";
  say("");
  $("login").elements.name.focus();
}

function whenActive() {
  const wasAway = Date.now() - lastActive > AWAY_MS;
  lastActive = Date.now();
  if (wasAway) look();
}

async function look() {
  const isAway = session.desk?.item && Date.now() - lastActive > AWAY_MS;
  if (isLooking || isAway || document.hidden || !$("login").hidden) return;
  const wasOffline = !$("offline").hidden;
  isLooking = true;
  const isBack = (await move().finally(() => (isLooking = false))) && wasOffline;
  if (isBack && session.desk) VIEWS[wanted()[0]].open(wanted()[1]);
}

/** The letter on the key, or on a layout without Latin letters, the one in its place. */
function letterOf({ key, code }) {
  return /^[\x20-\x7e]$/.test(key) ? key.toUpperCase() : /^Key(.)$/.exec(code)?.[1];
}

document.addEventListener("keydown", (event) => {
  if (!session.desk || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if ($("wave").open || event.target.matches("input, select, textarea")) return;
  const buttons = [...document.querySelectorAll("[aria-keyshortcuts]")].filter((button) => button.offsetParent);
  buttons.find((button) => button.getAttribute("aria-keyshortcuts") === letterOf(event))?.click();
});

for (const kind of ["keydown", "pointerdown", "pointermove", "wheel"]) {
  document.addEventListener(kind, whenActive, { passive: true });
}
document.addEventListener("visibilitychange", look);
document.addEventListener("focusin", ({ target }) => sessionStorage.setItem("focus", target.id));

addEventListener("hashchange", () => {
  if (!session.desk) return;
  say("");
  draw();
  $("main").focus();
});

$("undo").addEventListener("click", async () => {
  if (performance.now() - undoneAt < 500) return; // A second tap would undo what it has not named.
  undoneAt = Infinity;
  const what = $("undo-what").textContent.replace("Undo", "Undone");
  const isDone = await move({ do: "undo", batch: session.desk.undo.batch });
  undoneAt = performance.now();
  if (!isDone) return;
  say(`${what}.`);
  if ($("undo").hidden) $("main").focus({ preventScroll: true });
  VIEWS[wanted()[0]].open(wanted()[1]);
});

$("tenant").addEventListener("change", ({ target }) => {
  move({ do: "look", tenant: session.tenant, hold: false });
  localStorage.setItem("tenant", (session.tenant = target.value));
  session.filters = {};
  sessionStorage.removeItem("filters");
  forget();
  $("undo").hidden = true;
  say("");
  if (wanted()[0] === "item") history.replaceState(null, "", "#search");
  move();
});

$("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await call("login", Object.fromEntries(new FormData(event.target)));
    event.target.reset();
    say("");
    move();
  } catch (error) {
    complain(error);
  }
});

$("logout").addEventListener("click", async () => {
  try {
    await call("logout", {});
    localStorage.removeItem("logged-in");
    setDesk(null);
  } catch (error) {
    complain(error);
  }
});

session.filters = JSON.parse(sessionStorage.getItem("filters") ?? "{}");
session.wantsItem = wanted()[0] === "queue";
session.changed = draw;
setInterval(look, LOOK_MS);
move();
