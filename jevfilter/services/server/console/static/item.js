// One item, with the buttons that decide it. The queue and the item's own page share it.

import { $, badge, counted, directed, dotted, element, having, isolated, marked, setOptions, when } from "./dom.js";
import { call, session } from "./session.js";
import { findingsList, linkTo, rulesTable } from "./verdicts.js";

// A second tap must not decide the next item, which has not been seen yet.
const UNSEEN_MS = 500;
const MOVES = ["allow", "block", "skip", "open-wave"];

export const card = { item: null, act: async () => {} };

let drawn = "";
let isActing = false;
let timer = 0;

function lock(isLocked) {
  clearTimeout(timer);
  for (const id of MOVES) $(id).setAttribute("aria-disabled", isLocked);
}

function unlockSoon() {
  lock(true);
  timer = setTimeout(() => isActing || lock(false), UNSEEN_MS);
}

export function drawItem(item, { isQueued = false } = {}) {
  const json = JSON.stringify([session.tenant, item, isQueued]);
  if (json === drawn) return;
  const isNew = !item || item.id !== card.item?.id || item.revision !== card.item.revision;
  const hadFocus = $("item").contains(document.activeElement);
  [drawn, card.item] = [json, item];
  $("item").hidden = !item;
  if (!item) {
    for (const id of ["id", "details", "why", "blurred", "rules", "history", "record", "record-title"]) $(id).replaceChildren();
    if (hadFocus) $("main").focus({ preventScroll: true });
    return;
  }
  $("id").replaceChildren(isolated(item.id));
  $("standing").replaceChildren(badge(item.action));
  $("details").replaceChildren(...details(item));
  $("why").textContent = why(item);
  $("skip").hidden = !isQueued;
  $("open-wave").hidden = !(isQueued && item.wave_size > 1);
  $("wave-size").textContent = `Wave of ${item.wave_size > 200 ? "200+" : item.wave_size}`;
  $("history").replaceChildren(...item.history.map(eventRow));
  drawRecord(item);
  if (isNew) drawText(item);
}

function drawText(item) {
  const quote = (text) => text && directed(element("blockquote.text", text));
  const text = item.parts && having(marked(item.parts), { id: "text" });
  const parts = [quote(item.context), text, ...(item.sources ?? []).map(quote), findingsList(item.findings)];
  $("blurred").replaceChildren(...parts.filter(Boolean));
  if (item.images) drawImages(item, $("blurred").appendChild(element("div.row.pictures", "Loading its images…")));
  $("unstored").hidden = Boolean(text);
  $("content").hidden = !text;
  $("content").classList.toggle("tall", item.images > 0);
  $("content").scrollTop = (text?.querySelector("mark")?.offsetTop ?? 0) - 60;
  $("rules").replaceChildren(rulesTable(item.rules));
  const judges = new Set(item.verdict.fingerprint.split("|"));
  $("origin").textContent = `Policy ${item.verdict.policy} · judge ${[...judges].join(", ")}`;
  const reasons = item.rules.map(({ name }) => [name, name]);
  setOptions($("reason"), [["", "Automatic"], ...reasons, ["other", "other"]], "");
  $("note").value = "";
  show(false);
  unlockSoon();
}

function drawImages({ id }, place) {
  const picture = (data, index) => {
    const unshown = element("p", `Image ${index + 1} cannot be shown.`);
    if (!data) return unshown;
    // Browsers tell the raster formats by their bytes, and never take such a URL for SVG.
    const node = having(element("img"), { alt: `Image ${index + 1} of the post`, src: `data:image/png;base64,${data}` });
    node.addEventListener("error", () => node.replaceWith(unshown));
    return node;
  };
  call("images", { id }).then(
    ({ images }) => place.replaceChildren(...images.map(picture)),
    () => place.replaceChildren("Its images could not be loaded. Reload the page."),
  );
}

function details({ author, channel, version, link, metadata, at }) {
  const isWeb = /^https?:\/\//i.test(link);
  const anchor = isWeb && having(element("a", "In place"), { href: link, target: "_blank", rel: "noopener noreferrer" });
  const pairs = Object.entries(metadata ?? {}).map(([key, value]) =>
    isolated(`${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`));
  return dotted(
    author && element("span", "By ", isolated(author)),
    channel && element("span", "in ", isolated(channel)),
    when(1000 * at),
    version > 1 && `version ${version}`,
    anchor || (link && isolated(link)),
    ...pairs,
  );
}

function why({ verdict, waiting, weight, rules, history }) {
  const failure = rules.find((rule) => rule.error)?.error;
  const question = rules.find((rule) => rule.name === (waiting?.rule ?? verdict.rule))?.question;
  const appeal = history.findLast((event) => event.kind === "appeal")?.note;
  const causes = {
    sample: `A random sample of what was ${verdict.action}ed. It stands for ${+weight?.toFixed(1)} items.`,
    burst: "One of a burst of near-identical posts.",
    edit: "Edited after a reviewer blocked it.",
  };
  return [
    typeof waiting?.appealed === "string" && `The author appeals${appeal ? `: “${appeal}”` : "."}`,
    waiting?.reports && `Reported by ${counted(waiting.reports, "user")}.`,
    causes[waiting?.cause],
    failure && `Not judged: ${failure}.`,
    verdict.fired ? question : !failure && "No rule fired.",
  ].filter(Boolean).join(" ");
}

function eventRow({ kind, action, by, at, reason, note, version, text }) {
  const what = kind === "verdict" && text !== null ? `verdict on version ${version ?? 1}` : kind;
  return element(
    "li",
    action && [badge(action), " "],
    dotted(what, by && isolated(by), reason && isolated(reason), element("small", when(at))),
    note && directed(element("q", note)),
    text && element("details", element("summary", "Its text"), directed(element("p.text", text))),
  );
}

function drawRecord({ record }) {
  $("author").hidden = !record;
  const blocked = record?.filter((post) => post.action === "block").length;
  $("record-title").textContent = record?.length
    ? `The author's last ${counted(record.length, "post")}: ${blocked} blocked`
    : "The author has no other post";
  const name = session.desk.role === "lead" ? linkTo : isolated;
  const row = (post) => element("li", badge(post.action), " ", dotted(name(post.id), post.rule, element("small", when(1000 * post.at))));
  $("record").replaceChildren(...(record ?? []).map(row));
}

function show(isShown) {
  $("content").classList.toggle("shown", isShown);
  $("blurred").setAttribute("aria-hidden", !isShown);
  $("show").setAttribute("aria-pressed", isShown);
}

/** Unless the reviewer chose a reason, a block's is the rule that brought the item here. */
export function reasons(action) {
  const { waiting, verdict } = card.item;
  const usual = action === "block" ? (waiting?.rule ?? (verdict.fired ? verdict.rule : null)) : null;
  return { reason: $("reason").value || usual, note: $("note").value };
}

$("show").addEventListener("click", () => show(!$("content").classList.contains("shown")));

for (const id of MOVES) {
  $(id).addEventListener("click", async () => {
    if ($(id).getAttribute("aria-disabled") === "true" || !card.item) return;
    isActing = true;
    lock(true);
    try {
      await card.act(id, card.item);
    } finally {
      isActing = false;
      unlockSoon();
    }
  });
}

// Enter in the note leaves it, so that the next key is a shortcut again.
for (const id of ["note", "reason"]) {
  $(id).addEventListener("keydown", ({ key }) => {
    if (key === "Escape" || (key === "Enter" && id === "note")) $("main").focus({ preventScroll: true });
  });
}
