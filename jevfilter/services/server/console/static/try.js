// Trying a post or a query, and moving thresholds.

import { $, badge, counted, element, having, marked, number, setOptions } from "./dom.js";
import { latestOnly } from "./session.js";
import { findingsList, postRow, rulesTable } from "./verdicts.js";

const FIRST_LOAD_MS = 10 * 60 * 1000; // The judge may have to download a model.
const [judging, tuning] = [latestOnly(), latestOnly()];

let thresholds = {};
let relevance = null;
let file = null;

const isPost = () => $("try-kind").value === "post";
const paragraphs = (id) => $(id).value.split(/\n\s*\n/).filter((text) => text.trim());
const moved = () => ({ channel: $("try-channel").value || null, thresholds });

export function open() {
  if (!$("sliders").children.length) judge();
}

export function clear() {
  [thresholds, relevance] = [{}, null];
  for (const id of ["sliders", "tried", "changes", "changed"]) $(id).replaceChildren();
  offer(null);
}

function offer(text) {
  file = text;
  $("download").disabled = !text;
}

function judge() {
  if (!$("tried").children.length) $("tried").append(element("p.quiet", "Judging…"));
  if (!isPost()) {
    const asked = { query: $("try-query").value, passages: paragraphs("try-passages"), threshold: relevance };
    return judging("try-passages", asked, drawPassages, FIRST_LOAD_MS);
  }
  const post = { text: $("try-text").value, context: $("try-context").value, sources: paragraphs("try-sources") };
  return judging("try-post", { ...post, ...moved() }, drawPost, FIRST_LOAD_MS);
}

function result({ parts, findings, rules }, ...heading) {
  return element("div.result", element("p", heading), marked(parts), findingsList(findings), rulesTable(rules, { spansOf: parts.join("") }));
}

function drawPost(found) {
  const { verdict, rules, channels } = found;
  $("tried").replaceChildren(result(found, badge(verdict.action), verdict.fired && ` by the rule ${verdict.rule}`));
  $("try-channels").hidden = !channels.length;
  $("try-needs-sources").hidden = !found.needs_sources;
  setOptions($("try-channel"), [["", "any other"], ...channels.map((name) => [name, name])]);
  if (!$("sliders").children.length) $("sliders").append(...rules.map(ruleSliders));
  tuning("tune", moved(), drawChanges);
}

function drawPassages({ passages, threshold, by_set: bySet, file }) {
  const results = passages.map((one) => result(one, badge(one.action), ` ${one.reason.replaceAll("_", " ")}`));
  $("tried").replaceChildren(...results);
  if (!$("sliders").children.length) $("sliders").append(slider("Keep from", threshold, (value) => (relevance = value)).label);
  $("changes").textContent = bySet ? "Until you move it, each passage is weighed within its set." : "";
  offer(file);
}

function drawChanges({ checked, unknown, moves, examples, file }) {
  if (!isPost()) return;
  const count = moves.reduce((all, [, , own]) => all + own, 0);
  $("changes").textContent = [
    `${number(count)} of the latest ${counted(checked, "verdict")} would change.`,
    ...moves.map(([was, now, own]) => `${number(own)} from ${was} to ${now}.`),
    unknown ? `${number(unknown)} lack an answer that this policy needs.` : "",
  ].join(" ");
  const row = (post) => postRow(post, undefined, element("span", badge(post.was), " to ", badge(post.now)));
  $("changed").replaceChildren(...examples.map(row));
  offer(file);
}

function slider(name, value, changed) {
  const input = having(element("input"), { type: "range", min: 0, max: 1, step: "any", value });
  const output = element("span");
  const set = (next) => {
    input.value = next;
    output.textContent = next.toFixed(3);
    input.ariaValueText = output.textContent;
  };
  set(value);
  input.addEventListener("input", () => {
    set(+input.valueAsNumber.toFixed(3));
    changed(input.valueAsNumber);
    offer(null);
  });
  input.addEventListener("change", judge);
  return { label: element("label.slider", name, input, having(output, { ariaHidden: "true" })), set };
}

/** One pushes the other along, since a rule cannot review from above its threshold. */
function ruleSliders({ name, action, threshold, review_threshold: review }) {
  const update = (low, high) => {
    thresholds[name] = [review, threshold] = [low, high];
    lower?.set(low);
    upper.set(high);
  };
  const lower = review === null ? null : slider("Review from", review, (value) => update(value, Math.max(value, threshold)));
  const title = action === "block" ? "Block from" : lower ? "Fire from" : "Review from";
  const upper = slider(title, threshold, (value) => update(lower && Math.min(value, review), value));
  return element("fieldset", element("legend", name), lower?.label, upper.label);
}

function restart() {
  for (const field of $("try").querySelectorAll("[data-for]")) field.hidden = field.dataset.for !== $("try-kind").value;
  if (!isPost()) $("try-channels").hidden = $("try-needs-sources").hidden = true;
  clear();
  judge();
}

$("try").addEventListener("submit", (event) => {
  event.preventDefault();
  judge();
});
for (const id of ["try-kind", "try-channel"]) $(id).addEventListener("change", restart);
$("reset").addEventListener("click", restart);

$("download").addEventListener("click", () => {
  const href = URL.createObjectURL(new Blob([file], { type: "application/toml" }));
  having(element("a"), { href, download: "policy.toml" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});
