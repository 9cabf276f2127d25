// Signs in, shows the page that the address names, and keeps it current.

import * as accountsPage from "./accounts-page.js";
import { call, get, pause, request, setToken, timeout, token } from "./api.js";
import { closeDialog } from "./dialogs.js";
import { h, show } from "./dom.js";
import * as eventsPage from "./events-page.js";
import { field } from "./fields.js";
import * as fleetPage from "./fleet-page.js";
import { clock, lastPart } from "./format.js";
import { refresh, toast } from "./actions.js";
import { showBar } from "./frame.js";
import * as hostPage from "./host-page.js";
import * as jobPage from "./job-page.js";
import * as nodePage from "./node-page.js";
import * as nodesPage from "./nodes-page.js";
import { empty } from "./parts.js";
import * as queuePage from "./queue-page.js";
import * as queuedResourcePage from "./queued-resource-page.js";
import * as usagePage from "./usage-page.js";

// An address is "#/NAME/PARTS?QUERY". The page of that name exports `render`, which returns its content anew for each
// draw, and is given:
//   me     the signed-in account
//   parts  the address's parts after the name, such as a job's id
//   query  the address's query, as an object
//   visit  an object in which the page may keep things until the person leaves, when `visit.left` is aborted.
//          If the page sets `visit.afterwards`, that is called once the content is in the document.
const PAGES = {
  fleet: fleetPage,
  hosts: hostPage,
  queue: queuePage,
  jobs: jobPage,
  nodes: nodesPage,
  node: nodePage,
  queued: queuedResourcePage,
  usage: usagePage,
  events: eventsPage,
  accounts: accountsPage,
};
// For a page with no link in the top bar, the link that is marked.
const PARENT_PAGES = { jobs: "queue", hosts: "fleet", node: "nodes", queued: "nodes" };

// After a draw the page rests for twice as long as that took, within these bounds, to spare a busy server.
const MIN_REST_SECONDS = 0.3;
const MAX_REST_SECONDS = 10;
// Then it waits for an event, but no longer than this, since readings and clocks change with no event.
const POLL_SECONDS = 3;
const RETRY_SECONDS = 1;

const UNAUTHENTICATED = 401;
const TOO_MANY_REQUESTS = 429;

const main = document.getElementById("main");

let me = null;
let currentVisit = null;
let lastEventId = null;
// Ends the wait between two draws.
let wake = () => {};

function parseAddress() {
  const [place, query] = location.hash.slice("#/".length).split("?");
  const [name, ...parts] = (place || "fleet").split("/");
  return { name, parts, place, query: Object.fromEntries(new URLSearchParams(query)) };
}

// Signing in and out

function showSignIn(problem) {
  function onsubmit(event) {
    event.preventDefault();
    const typed = event.target.elements.token.value.trim();
    // A character that no header can hold would make the request fail as if the server could not be reached.
    setToken(typed.replace(/[^!-~]/g, "?"));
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
  endVisit();
  showBar();
  show(main, form);
}

async function signOut() {
  let problem;
  try {
    await call("POST", "/v1/me:signOut", {});
  } catch (error) {
    if (error.status !== UNAUTHENTICATED) {
      problem = `${error.message} This browser has forgotten the sign-in, but it stays valid for up to a day.`;
    }
  }
  setToken(null);
  showSignIn(problem);
}

async function signInWithLink(code) {
  history.replaceState(null, "", "#/fleet");
  try {
    const signedIn = await call("POST", "/v1/me:signIn", { code });
    setToken(signedIn.token);
    endVisit();
  } catch (error) {
    // A link that has been used must not end the sign-in that it made.
    if (token()) toast("warn", `${error.message} You stay signed in as before.`);
    else showSignIn(error.message);
  }
}

// Drawing a page

function endVisit() {
  closeDialog();
  currentVisit?.left.abort();
  currentVisit = null;
}

// A visit lasts while only the query changes, unless another tab signs in as someone else.
function visitFor(place) {
  if (currentVisit?.place !== place || currentVisit.token !== token()) {
    endVisit();
    currentVisit = { place, token: token(), left: new AbortController() };
  }
  return currentVisit;
}

async function draw() {
  const address = location.hash;
  const { name, parts, place, query } = parseAddress();
  if (name === "sign-in") {
    await signInWithLink(parts[0] ?? "");
    return draw();
  }
  if (!token()) {
    // Drawing the form again would clear the problem that it shows.
    if (!main.querySelector(".sign-in")) showSignIn();
    return;
  }

  const visit = visitFor(place);
  me = await get("/v1/me");
  const signOutButton = h("button", { onclick: signOut }, "Sign out");
  showBar(PARENT_PAGES[name] ?? name, h("span.quiet", lastPart(me.name)), signOutButton);
  if (!Object.hasOwn(PAGES, name)) {
    show(main, empty("There is no such page", h("a", { href: "#/fleet" }, "Go to the fleet")));
    return;
  }
  const content = await PAGES[name].render({ me, parts, query, visit });
  const isStillWanted = address === location.hash && visit === currentVisit;
  if (isStillWanted) showPage(content, visit);
}

function showPage(content, visit) {
  const isFirstDraw = !visit.drawnAt;
  if (isFirstDraw) main.replaceChildren();
  main.inert = false;
  show(main, content);
  visit.drawnAt = Date.now();
  document.title = `${main.querySelector("h1").textContent} · Corral`;
  if (isFirstDraw) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  visit.afterwards?.();
}

function showDrawError(error) {
  if (error.status === UNAUTHENTICATED) {
    setToken(null);
    showSignIn(error.message);
    return;
  }
  // An error with no status is a bug in the dashboard, and belongs in the console too.
  if (error.status === undefined) reportError(error);
  const isTransient = !error.status || error.status >= TOO_MANY_REQUESTS;
  if (isTransient && currentVisit?.drawnAt) {
    warnOfStalePage(error);
  } else {
    const title = isTransient ? "Waiting for the server" : "This cannot be shown";
    show(main, h("div.card", empty(title, error.message)));
  }
}

function warnOfStalePage(error) {
  if (main.querySelector("[data-key=stale]")) return;
  const drawnAt = clock(currentVisit.drawnAt);
  const warning = `${error.message} This page is as it was at ${drawnAt}, and will catch up by itself.`;
  main.prepend(h("div.callout.bad.stale", { role: "alert", "data-key": "stale" }, warning));
}

// Keeping it current

async function keepDrawing() {
  while (true) {
    const began = performance.now();
    const address = location.hash;
    // Made before the draw, so that a wish to draw again that comes during it is not lost.
    const woken = new Promise((resolve) => {
      wake = resolve;
    });
    if (!document.hidden || !currentVisit) await draw().catch(showDrawError);
    if (address === location.hash || !token()) main.inert = false;

    const drawSeconds = (performance.now() - began) / 1000;
    const restSeconds = Math.min(MAX_REST_SECONDS, Math.max(MIN_REST_SECONDS, 2 * drawSeconds));
    const waiting = new AbortController();
    const changed = pause(restSeconds).then(() => waitForEvent(waiting.signal));
    await Promise.race([woken, changed]);
    waiting.abort();
  }
}

async function waitForEvent(cancelSignal) {
  if (!me || document.hidden) return pause(POLL_SECONDS);
  const signal = AbortSignal.any([cancelSignal, timeout(POLL_SECONDS + 1)]);
  try {
    if (lastEventId) {
      const query = { after: lastEventId, pageSize: 1, timeout: `${POLL_SECONDS}s` };
      await request("GET", "/v1/events", { query, signal });
    }
    // The next draw shows all that has happened so far, so the next wait starts from the newest event.
    if (!signal.aborted) lastEventId = (await get("/v1/pools")).lastEventId;
  } catch {
    await pause(RETRY_SECONDS);
  }
}

// Until the next page has been read, the old one stays in view, but must not be acted on.
addEventListener("hashchange", () => {
  if (!currentVisit || parseAddress().place === currentVisit.place) return;
  closeDialog();
  main.inert = true;
});
for (const type of ["hashchange", "refresh", "visibilitychange", "storage"]) addEventListener(type, () => wake());
keepDrawing();
