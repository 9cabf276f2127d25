// The pieces that pages are made of.

import { colourOf } from "./colours.js";
import { h, isContent } from "./dom.js";
import { options } from "./fields.js";
import { count, elapsed, lastPart, poolOf, projectOf, sentenceCase, shortName } from "./format.js";

// States and owners. A tone is a class that sets a colour: "good", "info", "warn", "bad", "outside" or "neutral".

const STATES_BY_TONE = {
  good: ["SUCCEEDED", "READY", "ACTIVE"],
  info: ["RUNNING", "CREATING", "STARTING", "RESTARTING", "PROVISIONING"],
  warn: [
    "QUEUED",
    "STOPPING",
    "DELETING",
    "REPAIRING",
    "PREEMPTED",
    "DRAINING",
    "DRAINED",
    "PAUSED",
    "WAITING_FOR_RESOURCES",
  ],
  bad: ["FAILED", "LOST", "AWAY", "TIMED_OUT", "INTERRUPTED"],
};

export const pill = (tone, text) => h("span.pill", { class: tone }, text);

export function statePill(state) {
  const tone = Object.keys(STATES_BY_TONE).find((each) => STATES_BY_TONE[each].includes(state));
  return pill(tone ?? "neutral", sentenceCase(state));
}

// How many of an array's elements have failed, if any.
export const failuresPill = ({ array, arrayStatus }) =>
  arrayStatus?.failed > 0 && pill("bad", `${count(arrayStatus.failed)} of ${count(array.size)} failed`);

export const idlePill = (job) => job.idle && pill("warn", `Idle ${elapsed(job.idle.since)}`);

// The name of an account, project or pool, with its colour.
export const ownerLabel = (name) => name && h("span.owned.clip", { style: colourOf(name) }, h("i.swatch"), name);

// A bar that is filled to `share`, from 0 to 1.
export const meter = (share, className) =>
  h("div.meter", { class: className }, h("i", { style: { width: `${100 * Math.min(1, share)}%` } }));

// Layout

export const heading = (title, ...extras) => h("div.row", { "data-key": "heading" }, h("h1", title), extras);

// `extras` go beside the title.
export const card = (title, extras, ...content) =>
  h("section.card", { "data-key": title }, h("div.row", h("h2", title), extras), content);

export const untitledCard = (key, ...content) => h("section.card", { "data-key": key }, content);

// A fact has a `label` and a `value`, and `isWide` if it needs the whole width. Those with no value are left out.
export function factsCard(facts, ...content) {
  const item = ({ label, value, isWide }) => h("div", { class: isWide && "wide" }, h("dt", label), h("dd", value));
  const known = facts.filter((fact) => isContent(fact.value));
  return untitledCard("facts", h("dl.facts", known.map(item)), content);
}

// One large figure.
export const tile = (label, value, tone) =>
  h("div.card.tile", { class: tone }, h("strong", value), h("span.quiet", label));

// What stands in for a list that has nothing in it.
export const empty = (title, ...advice) => h("div.empty", h("h2", title), h("p.quiet", advice));

// Links to resources

// The address of a resource's page. It is null if there is none, or if the caller may not see the resource.
export function addressOf(resource) {
  const parts = resource.split("/");
  if (parts.includes("-")) return null;
  if (parts[0] === "hosts") return `#/hosts/${parts[1]}`;
  switch (parts.at(-2)) {
    case "jobs":
      return `#/jobs/${lastPart(resource)}`;
    case "nodes":
      return `#/node/${projectOf(resource)}/${poolOf(resource)}/${lastPart(resource)}`;
    case "queuedResources":
      return `#/queued/${projectOf(resource)}/${poolOf(resource)}/${lastPart(resource)}`;
    default:
      return null;
  }
}

// Plain text, for a resource that has no page.
export function link(resource, text = shortName(resource)) {
  const href = addressOf(resource);
  return href ? h("a", { href }, text) : h("span", text);
}

export const eventsLink = (resource) =>
  h("a", { href: `#/events?${new URLSearchParams({ about: resource })}` }, "Events");

// Controls. Each keeps its value in the address's query, under `key`, so that any view can be linked to.

const MAX_ROWS = 1000;
const ROWS_GROWTH = 4;

// The current address, with `changes` to its query. An empty value removes its key.
export function withQuery(changes) {
  const [place, query] = location.hash.split("?");
  const merged = { ...Object.fromEntries(new URLSearchParams(query)), ...changes };
  const kept = Object.entries(merged).filter(([, value]) => value || value === 0);
  const suffix = kept.length ? `?${new URLSearchParams(kept)}` : "";
  return (place || "#/") + suffix;
}

// A choice is `[value, label]`.
export function tabs(key, current, choices) {
  const tab = ([value, label]) =>
    h("a", { href: withQuery({ [key]: value }), "aria-current": value === current && "page" }, label);
  return h("div.tabs", choices.map(tab));
}

// A select, with choices as `options` takes them. `otherChanges` clear the keys that a new choice makes void.
export function chooser(label, key, current, choices, otherChanges) {
  function onchange(event) {
    location.hash = withQuery({ ...otherChanges, [key]: event.target.value });
  }
  return h("select", { "aria-label": label, "data-key": key, onchange }, options(choices, current));
}

export function queryBox(label, key, current, type = "search") {
  function onchange(event) {
    location.hash = withQuery({ [key]: event.target.value });
  }
  const placeholder = type === "search" && label;
  return h("input", { type, placeholder, "aria-label": label, "data-key": key, value: current ?? "", onchange });
}

// How many rows to show: the number in the address, if that is a usable one, and else `usual`.
export function rowLimit(fromAddress, usual) {
  const wanted = Math.floor(Number(fromAddress));
  return Math.min(MAX_ROWS, wanted > 0 ? wanted : usual);
}

// A link that raises the row limit.
export function showMore(key, limit) {
  if (limit >= MAX_ROWS) return h("p.quiet", `These are the first ${count(MAX_ROWS)}.`);
  return h("a", { href: withQuery({ [key]: Math.min(MAX_ROWS, limit * ROWS_GROWTH) }) }, "Show more");
}
