// Calls to the server, and the state that all views share.

import { $, say } from "./dom.js";

const TIMEOUT_MS = 30_000;
const BUSY_AFTER_MS = 300;

export const session = {
  tenant: localStorage.getItem("tenant"),
  filters: {},
  wantsItem: false,
  /** The server's latest reply from the desk, or null while nobody is logged in. */
  desk: null,
  changed() {},
};

let turn = Promise.resolve();
let slowCalls = 0;

function showBusy(isOffline = !$("offline").hidden) {
  $("offline").hidden = !isOffline;
  $("main").setAttribute("aria-busy", isOffline || slowCalls > 0);
}

export async function call(path, body, timeout = TIMEOUT_MS) {
  let isSlow = false;
  const timer = setTimeout(() => {
    isSlow = true;
    slowCalls += 1;
    showBusy();
  }, BUSY_AFTER_MS);
  let response, reply;
  try {
    response = await fetch(path, {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-Jevfilter-Review": "1" },
      body: JSON.stringify({ tenant: session.tenant, ...body }),
      signal: AbortSignal.timeout(timeout),
    });
    reply = await response.json();
  } catch {
    // No connection, or a proxy's own page of error.
  }
  clearTimeout(timer);
  if (isSlow) slowCalls -= 1;
  const isOurs = Boolean(reply && (response.ok || reply.error?.code));
  showBusy(!isOurs);
  if (!isOurs) throw new Error("offline");
  if (!response.ok) throw Object.assign(new Error(reply.error.message), { code: reply.error.code });
  return reply;
}

export function complain(error) {
  if (error.code === "no_login" && session.desk) return setDesk(null);
  if (error.code) say(`${error.message[0].toUpperCase()}${error.message.slice(1)}.`);
  else if (error.message !== "offline") throw error;
}

export function setDesk(desk) {
  session.desk = desk;
  if (desk) localStorage.setItem("tenant", (session.tenant = desk.tenant));
  session.changed();
}

/** Says whether it was done. Moves go one at a time, so that a late reply cannot put an old item back. */
export function move(body = { do: "look" }) {
  const done = turn.then(async () => {
    try {
      const { tenant } = session;
      const desk = await call("desk", { filters: session.filters, hold: session.wantsItem, ...body });
      if (tenant === session.tenant && (body.tenant ?? desk.tenant) === (tenant ?? desk.tenant)) setDesk(desk);
      return true;
    } catch (error) {
      if (error.code === "no_login") setDesk(null);
      else if (error.code === "other_tenant") session.tenant = null;
      else complain(error);
      if (!error.code && body.do !== "look") say("That may not have been saved.");
      if (["not_held", "other_tenant"].includes(error.code)) move();
      return false;
    }
  });
  turn = done.catch(() => {});
  return done;
}

/** Wraps a view's call, so that only the latest is drawn, and never for another tenant. */
export function latestOnly() {
  let latest = 0;
  return async (path, body, draw, timeout) => {
    const [own, { tenant }] = [++latest, session];
    try {
      const reply = await call(path, body, timeout);
      if (own === latest && tenant === session.tenant && session.desk) draw(reply);
    } catch (error) {
      complain(error);
    }
  };
}
