// Signs in, shows the page that the address names, and keeps it current.

import * as accounts from "./accounts-page.js";
import { call, get, pause, request, setToken, timeout, token } from "./api.js";
import { h, show } from "./dom.js";
import * as events from "./events-page.js";
import * as fleet from "./fleet-page.js";
import { clock, lastPart } from "./format.js";
import { closeDialog, field, refresh, toast } from "./forms.js";
import { showBar } from "./frame.js";
import * as hosts from "./host-page.js";
import * as jobs from "./job-page.js";
import * as node from "./node-page.js";
import * as nodes from "./nodes-page.js";
import { empty } from "./parts.js";
import * as queue from "./queue-page.js";
import * as usage from "./usage-page.js";

// A page's `render` gets the caller, the address, and a `visit`, in which it may keep things until the person leaves.
const PAGES = { fleet, hosts, queue, jobs, nodes, node, usage, events, accounts };
const PARENTS = { jobs: "queue", hosts: "fleet", node: "nodes" };
// Readings and clocks change with no event.
const LONGEST_REST = 3;
const main = document.getElementById("main");

let me = null;
let shown = null;
let interrupt = () => {};

function route() {
  const [place, query] = location.hash.slice(2).split("?");
  const [name, ...parts] = (place || "fleet").split("/");
  return { name, parts, place, query: Object.fromEntries(new URLSearchParams(query)) };
}

function signIn(problem) {
  function onsubmit(event) {
    event.preventDefault();
    setToken(event.target.elements.token.value.trim().replace(/[^!-~]/g, "?"));
    refresh();
  }
  const form = h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("p.quiet", "Run ", h("code", "corral dashboard"), " for a link that signs you in, or paste a token."),
    field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" })),
    h("p.problem", { role: "alert" }, problem),
    h("button.primary", "Sign in"),
  );
  me = null;
  leave();
  showBar();
  show(main, form);
}

async function signOut() {
  const failure = await call("POST", "/v1/me:signOut", {}).then(
    () => null,
    (error) => error,
  );
  setToken(null);
  signIn(
    failure && failure.status !== 401
      ? `${failure.message} This browser has forgotten the sign-in, but it stays valid for up to a day.`
      : undefined,
  );
}

async function useLink(code) {
  history.replaceState(null, "", "#/fleet");
  try {
    setToken((await call("POST", "/v1/me:signIn", { code })).token);
    leave();
  } catch (error) {
    // A link that has been used must not end the sign-in that it made.
    if (token()) toast("warn", `${error.message} You stay signed in as before.`);
    else signIn(error.message);
  }
}

function leave() {
  closeDialog();
  shown?.left.abort();
  shown = null;
}

async function draw() {
  const address = location.hash;
  const { name, parts, place, query } = route();
  if (name === "sign-in") return useLink(parts[0] ?? "").then(draw);
  if (!token()) return main.querySelector(".sign-in") || signIn();
  // Another tab may have signed in as someone else.
  if (shown?.place !== place || shown.token !== token()) {
    leave();
    shown = { place, token: token(), left: new AbortController() };
  }
  const visit = shown;
  me = await get("/v1/me");
  showBar(PARENTS[name] ?? name, h("span.quiet", lastPart(me.name)), h("button", { onclick: signOut }, "Sign out"));
  if (!Object.hasOwn(PAGES, name))
    return show(main, empty("There is no such page", h("a", { href: "#/fleet" }, "Go to the fleet")));
  const content = await PAGES[name].render({ me, parts, query, visit });
  if (address !== location.hash || visit !== shown) return;
  const isNew = !visit.drawnAt;
  if (isNew) main.replaceChildren();
  main.inert = false;
  show(main, content);
  visit.drawnAt = Date.now();
  document.title = `${main.querySelector("h1").textContent} · Corral`;
  if (isNew) main.focus({ preventScroll: true });
  if (isNew) scrollTo(0, 0);
  visit.afterwards?.();
}

function explain(error) {
  if (error.status === 401) {
    setToken(null);
    return signIn(error.message);
  }
  if (error.status === undefined) reportError(error);
  const passing = !error.status || error.status >= 429;
  if (!(passing && shown?.drawnAt))
    return show(main, h("div.card", empty(passing ? "Waiting for the server" : "This cannot be shown", error.message)));
  const warning = `${error.message} This page is as it was at ${clock(shown.drawnAt)}, and will catch up by itself.`;
  if (!main.querySelector("[data-key=stale]"))
    main.prepend(h("div.callout.bad.stale", { role: "alert", "data-key": "stale" }, warning));
}

async function keepDrawing() {
  for (;;) {
    const began = performance.now();
    const asked = new Promise((resolve) => (interrupt = resolve));
    const address = location.hash;
    if (!document.hidden || !shown) await draw().catch(explain);
    if (address === location.hash || !token()) main.inert = false;
    const rest = Math.min(10, Math.max(0.3, (2 * (performance.now() - began)) / 1000));
    const gaveUp = new AbortController();
    await Promise.race([asked, pause(rest).then(() => nextChange(gaveUp.signal))]);
    gaveUp.abort();
  }
}

let lastEvent = null;

async function nextChange(gaveUp) {
  const after = lastEvent;
  const signal = AbortSignal.any([gaveUp, timeout(LONGEST_REST + 1)]);
  try {
    if (!me || document.hidden) return await pause(LONGEST_REST);
    if (after)
      await request("GET", "/v1/events", { query: { after, pageSize: 1, timeout: `${LONGEST_REST}s` }, signal });
    if (!signal.aborted) lastEvent = (await get("/v1/pools")).lastEventId;
  } catch {
    await pause(1);
  }
}

// Until the next page has been read, the old one stays in view, but must not be acted on.
addEventListener("hashchange", () => {
  if (!shown || route().place === shown.place) return;
  closeDialog();
  main.inert = true;
});
for (const name of ["hashchange", "refresh", "visibilitychange", "storage"]) addEventListener(name, () => interrupt());
keepDrawing();
