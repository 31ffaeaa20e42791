// Users' text reaches the page only as text nodes. The server's policy forbids any other way.

const $ = (id) => document.getElementById(id);
const buttons = [...document.querySelectorAll("[data-do]")];
const DONE = { allow: "Allowed", block: "Blocked", skip: "Put off" };
const LOOK_MS = 3000;
const AWAY_MS = 10 * 60 * 1000; // After this the page stops renewing its hold on an item.

let desk = null;
let turn = Promise.resolve();
let isMoving = false;
let lastTouched = Date.now();

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

async function call(path, body) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Jevfilter-Review": "1" },
    body: JSON.stringify(body),
  });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error.message), { status: response.status });
  return reply;
}

function say(message) {
  $("status").textContent = message;
}

function complain(error) {
  const message = error.status ? error.message : "the server is out of reach";
  say(`${message[0].toUpperCase()}${message.slice(1)}.`);
}

// Calls go one at a time, so that a late reply cannot put an old item back.
function move(what, tenant = desk?.tenant) {
  const id = desk?.item?.id;
  turn = turn.then(async () => {
    try {
      draw(await call("desk", { do: what, tenant: desk && (tenant ?? desk.tenant), id }));
      if (what !== "look") say(what === "undo" ? `Took back ${desk.item?.id}.` : `${DONE[what]} ${id}.`);
    } catch (error) {
      if (error.status === 401) return draw(null);
      complain(error);
      if (error.status === 409) move("look", null);
    }
  });
  return turn;
}

function draw(next) {
  const isSame = next?.item?.id === desk?.item?.id && next?.tenant === desk?.tenant;
  const isFirst = !desk;
  desk = next;
  $("login").hidden = Boolean(desk);
  $("desk").hidden = $("account").hidden = !desk;
  if (!isSame || isFirst) drawItem(desk?.item);
  if (!desk) {
    $("waiting").replaceChildren();
    return $("login").elements.name.focus();
  }
  if (isFirst) {
    $("reviewer").textContent = desk.reviewer;
    $("tenant").replaceChildren(...desk.tenants.map((name) => element("option", name)));
    $("main").focus({ preventScroll: true });
  }
  $("count").textContent = `${desk.count.toLocaleString("en")}${desk.more ? "+" : ""} waiting`;
  $("waiting").replaceChildren(...desk.waiting.map(waitingRow));
}

function waitingRow({ id, seconds, reason, holder }) {
  const row = element("li");
  const held = holder && holder !== desk.reviewer ? ` · with ${holder}` : "";
  row.append(element("bdi", id), element("small", `${reason} · ${age(seconds)}${held}`));
  if (id === desk.item?.id) row.setAttribute("aria-current", "true");
  return row;
}

function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([s]) => seconds >= s) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

function drawItem(item) {
  $("item").hidden = !item;
  $("empty").hidden = Boolean(item);
  for (const button of buttons) button.disabled = !item && button.dataset.do !== "undo";
  const [before, deciding, after] = item?.parts ?? ["", "", ""];
  $("text").replaceChildren(before, element("mark", deciding), after);
  $("context").textContent = item?.context ?? "";
  $("sources").replaceChildren(...(item?.sources ?? []).map((text) => element("blockquote", text)));
  show(false);
  if (!item) return;
  const { verdict } = item;
  $("id").replaceChildren(element("bdi", item.id));
  $("why").textContent = why(item);
  $("unstored").hidden = Boolean(item.parts);
  $("content").hidden = !item.parts;
  $("rules").replaceChildren(...Object.keys(verdict.rules).map((name) => ruleRow(item, name)));
  $("origin").textContent = `Policy ${verdict.policy} · judge ${verdict.fingerprint}`;
  $("content").scrollTop = 0;
  $("content").scrollTop = $("text").querySelector("mark").offsetTop - 60;
}

function why({ verdict, weight, rules }) {
  const failure = Object.values(verdict.rules).find((result) => result.not_judged)?.not_judged;
  if (verdict.action !== "review") {
    const done = verdict.action === "allow" ? "allowed" : "blocked";
    const cause = verdict.fired ? `The rule ${verdict.rule} fired.` : "No rule fired.";
    return `A random sample of what was ${done}. It stands for ${+weight.toFixed(1)} items. ${cause}`;
  }
  return failure ? `Not judged: ${failure.message}.` : rules[verdict.rule]?.question ?? verdict.rule;
}

function ruleRow({ verdict, rules }, name) {
  const { confidence, threshold } = verdict.rules[name];
  const blocks = rules[name]?.action !== "review";
  const review = rules[name]?.review_threshold ?? (blocks ? null : threshold);
  const bar = element("div", "", "bar");
  const parts = { fill: confidence, review, block: blocks ? threshold : null };
  for (const [kind, share] of Object.entries(parts).filter(([, share]) => share !== null)) {
    bar.appendChild(element("i", "", kind)).style.setProperty("--at", `${100 * share}%`);
  }
  const row = element("tr", "", confidence >= (review ?? threshold) ? "reached" : "");
  const number = (value, otherwise = "–") => element("td", value?.toFixed(3) ?? otherwise);
  row.append(Object.assign(element("th", name), { scope: "row" }), number(confidence, "not judged"));
  row.appendChild(element("td", "", "wide")).append(bar);
  row.append(number(review), number(parts.block));
  return row;
}

function show(isShown) {
  $("content").classList.toggle("shown", isShown);
  $("blurred").setAttribute("aria-hidden", !isShown);
  buttons[0].setAttribute("aria-pressed", isShown);
}

async function act(what) {
  if (what === "show") return show(!$("content").classList.contains("shown"));
  if (isMoving) return; // A second press must not decide an item that has not been seen yet.
  isMoving = true;
  await move(what);
  isMoving = false;
}

for (const button of buttons) button.addEventListener("click", () => act(button.dataset.do));

document.addEventListener("keydown", (event) => {
  if (!desk || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) return;
  buttons.find((b) => b.getAttribute("aria-keyshortcuts") === event.key.toUpperCase())?.click();
});

for (const kind of ["keydown", "pointermove"]) {
  document.addEventListener(kind, () => (lastTouched = Date.now()));
}

$("tenant").addEventListener("change", (event) => move("look", event.target.value));

$("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await call("login", Object.fromEntries(new FormData(event.target)));
    event.target.reset();
    say("");
    move("look");
  } catch (error) {
    complain(error);
  }
});

$("logout").addEventListener("click", () => {
  turn = turn.then(() => call("logout", {})).then(() => draw(null), complain);
});

setInterval(() => {
  const isAway = desk?.item && Date.now() - lastTouched > AWAY_MS;
  if (desk && !isAway && !document.hidden) move("look", null);
}, LOOK_MS);

move("look");
