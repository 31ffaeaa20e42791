// The overview's plots. Each one's figures are also there as text.

import { $, age, badge, bar, counted, element, having, number, percent, table } from "./dom.js";
import { latestOnly } from "./session.js";

const ACTIONS = ["allow", "review", "block"];
const loading = latestOnly();

export function open() {
  const days = Number($("period").value);
  const period = { days, utc_offset: -60 * new Date().getTimezoneOffset() };
  return loading("overview", period, (found) =>
    $("plots").replaceChildren(volume(found.volume, days), backlog(found.backlog), overturns(found.overturns), misses(found.misses)));
}

export const clear = () => $("plots").replaceChildren();

function plot(id, title, headline, ...rest) {
  return having(element("section.card", element("h3", title), element("p.headline", headline), rest), { id });
}

function volume(bars, days) {
  const format = days === 1 ? { hour: "numeric" } : { month: "short", day: "numeric" };
  const label = ({ start }) => new Date(1000 * start).toLocaleString(undefined, format);
  const total = (one) => one.allow + one.review + one.block;
  const most = Math.max(1, ...bars.map(total));
  const columns = bars.map((one) => {
    const parts = ACTIONS.map((action) => element(`i.${action}`));
    parts.forEach((part, index) => part.style.setProperty("height", percent(one[ACTIONS[index]] / most)));
    return having(element("div", parts), { title: `${label(one)}: ${number(total(one))}` });
  });
  const sum = (count) => bars.reduce((all, one) => all + count(one), 0);
  const rows = bars.map((one) => [label(one), ...ACTIONS.map((action) => number(one[action]))]);
  return plot(
    "volume", "Volume", counted(sum(total), "item"),
    element("p.row", ACTIONS.map((action) => element("span", badge(action), ` ${number(sum((one) => one[action]))}`))),
    element("small", number(most)),
    having(element("div.stacks", columns), { role: "img", ariaLabel: "Items over time, by the model's action" }),
    element("p.ends", element("small", label(bars[0])), element("small", label(bars.at(-1)))),
    element("details", element("summary", "As a table"), table(["From", ...ACTIONS], rows)),
  );
}

function backlog({ ages, oldest_seconds: oldest }) {
  const counts = ages.map(([, count]) => count);
  const rows = ages.map(([name, count]) => [name, [number(count), bar([["fill.reached", count / Math.max(1, ...counts)]])]]);
  const headline = oldest === null ? "Nothing is waiting" : `${number(counts.reduce((a, b) => a + b))} waiting, the oldest for ${age(oldest)}`;
  return plot("backlog", "Backlog", headline, table(["Age", "Items"], rows));
}

function overturns(rules) {
  const [overturned, decided] = ["overturned", "decided"].map((key) => rules.reduce((all, rule) => all + rule[key], 0));
  const rows = rules.map(({ rule, overturned, decided }) => [
    rule,
    [`${percent(overturned / decided)} of ${number(decided)}`, bar([["fill.reached", overturned / decided]])],
  ]);
  return plot(
    "overturns", "Overturned", decided ? `${number(overturned)} of ${counted(decided, "flagged item")}` : "No flagged item was decided yet",
    element("p.quiet", "Items that a rule flagged, and that a person then allowed."),
    decided > 0 && table(["Rule", "Overturned"], rows),
  );
}

function misses({ allowed, labels, estimate }) {
  const title = "Estimated misses";
  const method = "Violations among the allowed items, from the decisions on their random sample.";
  if (!estimate) return plot("misses", title, "No estimate yet", element("p.quiet", method));
  const [likeliest, low, high] = estimate;
  const end = Math.min(allowed, Math.ceil(1.25 * high));
  return plot(
    "misses", title, `About ${number(likeliest)} of ${number(allowed)}`,
    element("p", `95% interval: ${number(low)} to ${number(high)}, from ${counted(labels, "decision")}.`),
    bar([["fill.reached", high / end, low / end], ["tick", likeliest / end]]),
    element("p.ends", element("small", "0"), element("small", number(end))),
    element("p.quiet", method),
  );
}

$("period").addEventListener("change", open);
