// Rules' results, and lists of posts.

import { badge, bar, directed, dotted, element, having, isolated, table, when } from "./dom.js";

/** From where a rule sends to review, and from where it blocks. Either may be null. */
export function levels({ action, threshold, review_threshold: review = null }) {
  return action === "review" ? [review ?? threshold, null] : [review, threshold];
}

/** With `spansOf`, each rule shows its deciding span, unless that is the whole of this text. */
export function rulesTable(rules, { spansOf = null } = {}) {
  const fixed = (value) => value?.toFixed(3) ?? "–";
  const isFilter = ["keep", "drop"].includes(rules[0].action);
  const rows = rules.map((rule) => {
    const [review, block] = levels(rule);
    const isReached = rule.confidence !== null && rule.confidence >= (review ?? block);
    const scale = bar([[isReached ? "fill.reached" : "fill", rule.confidence], ["tick.review", review], ["tick", block]]);
    const span = spansOf !== null && rule.span && rule.span.trim() !== spansOf.trim() && directed(element("q.quiet", rule.span));
    return [
      element(isReached ? "strong" : "span", rule.name),
      [rule.confidence === null ? "not judged" : fixed(rule.confidence), scale, rule.error && element("small", rule.error), span],
      ...(isFilter ? [fixed(block)] : [fixed(review), fixed(block)]),
    ];
  });
  const node = table(["Rule", "Confidence", ...(isFilter ? ["Threshold"] : ["Review from", "Block from"])], rows);
  node.classList.add("rules");
  return node;
}

export function findingsList(findings) {
  const rows = findings.map(({ rule, kind, text }) => element("li", dotted(rule, kind, text && isolated(text))));
  return rows.length ? element("ul.events.findings", rows) : "";
}

export function linkTo(id) {
  return having(element("a", isolated(id)), { href: `#item/${encodeURIComponent(id)}` });
}

export function postRow(post, heading = linkTo(post.id), outcome = badge(post.action)) {
  const about = dotted(post.author && isolated(post.author), post.rule, post.decided && "decided", when(1000 * post.at));
  return element(
    "li",
    element("div.row", heading, outcome, element("small", about)),
    directed(element("p.text", post.excerpt)),
  );
}
