// Users' text reaches the page only as text nodes. The server's policy forbids any other way.

export const $ = (id) => document.getElementById(id);

/** `element("p.quiet", ...children)`. Children that are null, false or empty are left out. */
export function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const having = (node, properties) => Object.assign(node, properties);
export const isolated = (text) => element("bdi", text);
export const badge = (action) => element(`span.badge.${action}`, action);
export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${+(100 * share).toFixed(1)}%`;
export const say = (message) => ($("status").textContent = message);

export function dotted(...parts) {
  return parts.filter(Boolean).flatMap((part, index) => (index ? [" · ", part] : [part]));
}

export function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([s]) => seconds >= s) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

export function when(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

const RIGHT_TO_LEFT = /[\p{Script=Arabic}\p{Script=Hebrew}\p{Script=Syriac}\p{Script=Thaana}\p{Script=Nko}]/gu;

/** By most of its letters. The browser goes by the first, which is often a mention or a link. */
export function directed(node) {
  const text = node.textContent.slice(0, 2000).replace(/https?:\S+|[@#]\w+/g, "");
  const count = (pattern) => text.match(pattern)?.length ?? 0;
  return having(node, { dir: 2 * count(RIGHT_TO_LEFT) > count(/\p{L}/gu) ? "rtl" : "ltr" });
}

/** From plain and marked parts in turn. */
export function marked(parts) {
  return directed(element("p.text", parts.map((part, index) => (index % 2 ? element("mark", part) : part))));
}

/** Leaves the list alone if it is the same, since replacing it would close it while it is open. */
export function setOptions(select, options, value = select.value) {
  if (JSON.stringify([...select.options].map((o) => [o.value, o.textContent])) !== JSON.stringify(options)) {
    select.replaceChildren(...options.map(([value, label]) => having(element("option", label), { value })));
  }
  select.value = options.some(([own]) => own === value) ? value : options[0][0];
}

/** A bar with parts at shares of its width. */
export function bar(parts) {
  const node = element("div.bar");
  for (const [kind, share, from = 0] of parts.filter(([, share]) => share !== null)) {
    const part = node.appendChild(element(`i.${kind}`));
    part.style.setProperty("--from", percent(from));
    part.style.setProperty("--to", percent(share));
  }
  return node;
}

export function table(headings, rows) {
  const cell = (content, scope) => (scope ? having(element("th", content), { scope }) : element("td", content));
  return element(
    "table",
    element("thead", element("tr", headings.map((text) => cell(text, "col")))),
    element("tbody", rows.map((row) => element("tr", row.map((content, index) => cell(content, !index && "row"))))),
  );
}
