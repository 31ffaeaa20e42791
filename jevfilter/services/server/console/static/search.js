// Search, and the page of any one item.

import { $, counted, say } from "./dom.js";
import { card, drawItem, reasons } from "./item.js";
import { DONE } from "./queue.js";
import { call, complain, latestOnly, move } from "./session.js";
import { postRow } from "./verdicts.js";

const [searching, opening] = [latestOnly(), latestOnly()];
let asked = {};

function find(isOlder = false) {
  if (!isOlder) asked = Object.fromEntries(new FormData($("search")));
  return searching("search", asked, ({ items, before }) => {
    const rows = items.map((item) => postRow(item));
    $("found")[isOlder ? "append" : "replaceChildren"](...rows);
    if (isOlder) (rows[0]?.querySelector("a") ?? $("search-query")).focus();
    $("older").hidden = before === null;
    asked.before = before;
    const { length } = $("found").children;
    $("found-count").textContent = length ? `${counted(length, "item")}, the newest first.` : "Nothing was found.";
  });
}

export const search = {
  open: () => find(),
  clear: () => $("found").replaceChildren(),
};

export const item = {
  open(id) {
    $("item-view").append($("item"));
    card.act = overturn;
    return opening("item", { id }, (found) => $("item-view").hidden || drawItem(found));
  },
};

async function overturn(action, { id, revision }) {
  try {
    await call("decide", { action, seen: { [id]: revision }, ...reasons(action) });
    say(`${DONE[action]} ${id}.`);
  } catch (error) {
    complain(error);
  }
  await Promise.all([move(), item.open(id)]);
}

$("search").addEventListener("submit", (event) => {
  event.preventDefault();
  find();
});
$("older").addEventListener("click", () => find(true));
