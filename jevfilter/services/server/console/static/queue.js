// The queue: what waits, its filters, the item in hand, and its wave.

import { $, age, counted, dotted, element, having, isolated, number, say, setOptions } from "./dom.js";
import { card, drawItem, reasons } from "./item.js";
import { call, complain, move, session } from "./session.js";
import { postRow } from "./verdicts.js";

export const DONE = { allow: "Allowed", block: "Blocked", skip: "Put off" };

const filters = [...$("filters").querySelectorAll("select")];
let wave = null;

export function open() {
  $("queue-case").append($("item"));
  card.act = act;
}

export function draw() {
  const { item, count, more, waiting, choices } = session.desk;
  if (!waiting) return; // That reply was for another view.
  if ($("wave").open && item?.id !== wave.of) $("wave").close();
  drawItem(item, { isQueued: true });
  $("empty").hidden = Boolean(item);
  $("count").textContent = `${number(count)}${more ? "+" : ""} waiting`;
  $("waiting").replaceChildren(...waiting.map(waitingRow));
  for (const select of filters) {
    const chosen = session.filters[select.name];
    const values = new Set([...choices[select.name], chosen].filter(Boolean));
    setOptions(select, [["", "All"], ...[...values].map((value) => [value, value])], chosen ?? "");
  }
}

export function clear() {
  $("wave").close();
  for (const id of ["waiting", "wave-posts", "count"]) $(id).replaceChildren();
  for (const select of filters) select.replaceChildren();
}

function waitingRow({ id, seconds, rule, cause, severity, reports, appeal, holder }) {
  const isMine = id === session.desk.item?.id;
  const reason = rule ?? { verdict: "not judged", report: null, appeal: null }[cause];
  const about = dotted(
    severity === "urgent" && element("strong.block", "urgent"),
    cause === "sample" || reason === undefined ? cause : reason,
    appeal && "appeal",
    reports && counted(reports, "report"),
    age(seconds),
    holder && !isMine && `with ${holder}`,
  );
  return having(element("li", isolated(id), element("small", about)), { ariaCurrent: isMine ? "true" : null });
}

async function act(what, { id, revision }) {
  if (what === "open-wave") return preview(id);
  if (await move({ do: what, id, revision, ...reasons(what) })) say(`${DONE[what]} ${id}.`);
}

async function preview(id) {
  try {
    const { posts, more } = await call("wave", { id });
    wave = { of: id, posts };
    for (const post of posts) post.box = having(element("input"), { type: "checkbox", checked: true });
    $("wave-title").textContent = `${counted(posts.length, "near-identical post")}`;
    $("wave-hint").textContent = `Untick any that do not belong. ${more ? "More remain after these." : ""}`;
    $("wave-posts").replaceChildren(...posts.map((post) => postRow(post, element("label.row", post.box, isolated(post.id)))));
    countTicked();
    $("wave").showModal();
  } catch (error) {
    complain(error);
  }
}

const ticked = () => wave.posts.filter((post) => post.box.checked);

function countTicked() {
  const { length } = ticked();
  having($("wave-allow"), { textContent: `Allow ${length}`, disabled: !length });
  having($("wave-block"), { textContent: `Block ${length}`, disabled: !length });
}

async function decideWave(action) {
  if (!$("wave").open) return;
  $("wave").close();
  const posts = ticked();
  const seen = Object.fromEntries(posts.map((post) => [post.id, post.revision]));
  try {
    const { count } = await call("decide", { action, seen, wave_of: wave.of, ...reasons(action) });
    await move();
    const left = count < posts.length ? ` ${posts.length - count} had changed, or were with somebody else.` : "";
    say(`${DONE[action]} ${counted(count, "post")}.${left}`);
  } catch (error) {
    complain(error);
  }
}

$("wave-posts").addEventListener("change", countTicked);
$("wave-close").addEventListener("click", () => $("wave").close());
for (const action of ["allow", "block"]) $(`wave-${action}`).addEventListener("click", () => decideWave(action));

$("filters").addEventListener("change", () => {
  session.filters = Object.fromEntries(filters.filter((one) => one.value).map((one) => [one.name, one.value]));
  sessionStorage.setItem("filters", JSON.stringify(session.filters));
  move();
});
