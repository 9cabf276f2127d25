// The pieces that pages are made of.

import { colourOf } from "./colours.js";
import { h } from "./dom.js";
import { lastPart, sentenceCase, shortName } from "./format.js";
import { options } from "./forms.js";

const TONES = {
  good: "SUCCEEDED READY ACTIVE",
  info: "RUNNING CREATING STARTING RESTARTING PROVISIONING",
  warn: "QUEUED STOPPING DELETING REPAIRING PREEMPTED DRAINING DRAINED PAUSED WAITING_FOR_RESOURCES",
  bad: "FAILED LOST AWAY TIMED_OUT INTERRUPTED",
};

export const pill = (tone, text) => h("span.pill", { class: tone }, text);
export const state = (name) =>
  pill(Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(name)) ?? "neutral", sentenceCase(name));
export const failures = ({ arrayStatus }) =>
  arrayStatus?.failed > 0 && pill("bad", `${arrayStatus.failed.toLocaleString()} failed`);
export const account = (name) => name && h("span.owned.clip", { style: colourOf(name) }, h("i.swatch"), name);
export const tile = (label, value, tone) =>
  h("div.card.tile", { class: tone }, h("strong", value), h("span.quiet", label));
export const empty = (title, ...advice) => h("div.empty", h("h2", title), h("p.quiet", advice));
export const heading = (title, ...rest) => h("div.row", { "data-key": "heading" }, h("h1", title), rest);
export const card = (title, extras, ...content) =>
  h("section.card", { "data-key": title }, h("div.row", h("h2", title), extras), content);
export const meter = (share, tone) =>
  h("div.meter", { class: tone }, h("i", { style: { width: `${100 * Math.min(1, share)}%` } }));

// A fact is a label, a value, and whether it needs the whole width. Those with no value are left out.
export function facts(known) {
  const fact = ([label, value, wide]) =>
    value != null &&
    value !== "" &&
    value !== false &&
    h("div", { class: wide && "wide" }, h("dt", label), h("dd", value));
  return h("dl.facts", known.map(fact));
}

export function linkTo(resource) {
  const parts = resource.split("/");
  if (parts.includes("-")) return null;
  const pages = {
    jobs: `jobs/${lastPart(resource)}`,
    nodes: `node/${parts[1]}/${parts[3]}/${parts[5]}`,
    queuedResources: "nodes",
    hosts: `hosts/${parts[1]}`,
  };
  const kind = parts[0] === "hosts" ? "hosts" : parts.at(-2);
  return Object.hasOwn(pages, kind) ? `#/${pages[kind]}` : null;
}

export const link = (resource, text = shortName(resource)) =>
  linkTo(resource) ? h("a", { href: linkTo(resource) }, text) : h("span", text);

// A column is its heading, what to show of an item, a class, and what to put in the heading's place.
export function table(columns, items, keyOf) {
  const row = (item) =>
    columns.map(([label, cell, kind]) => h("td", { class: kind, "data-label": label }, cell(item) ?? ""));
  const head = columns.map(([label, , kind, control]) =>
    h("th", { class: kind, scope: "col" }, control ?? (kind === "actions" ? h("span.unseen", label) : label)),
  );
  const rows = items.map((item) => h("tr", { "data-key": keyOf?.(item) }, row(item)));
  return h("div.scroll", { tabindex: 0 }, h("table", h("thead", h("tr", head)), h("tbody", rows)));
}

// The address holds every choice, so that any view can be linked to.
export function withQuery(changes) {
  const [place, query] = location.hash.split("?");
  const next = Object.entries({ ...Object.fromEntries(new URLSearchParams(query)), ...changes }).filter(
    ([, value]) => value || value === 0,
  );
  return (place || "#/") + (next.length ? `?${new URLSearchParams(next)}` : "");
}

export function tabs(key, current, choices) {
  const tab = ([value, label]) =>
    h("a", { href: withQuery({ [key]: value }), "aria-current": value === current && "page" }, label);
  return h("div.tabs", choices.map(tab));
}

// `others` are the choices that this one makes void.
export function chooser(label, key, current, choices, others) {
  const onchange = (event) => (location.hash = withQuery({ ...others, [key]: event.target.value }));
  return h("select", { "aria-label": label, "data-key": key, onchange }, options(choices, current));
}

export function queryBox(label, key, current, type = "search") {
  const onchange = (event) => (location.hash = withQuery({ [key]: event.target.value }));
  return h("input", {
    type,
    placeholder: type === "search" && label,
    "aria-label": label,
    "data-key": key,
    value: current ?? "",
    onchange,
  });
}

export const showMore = (key, limit, most = 1000) =>
  limit < most
    ? h("a", { href: withQuery({ [key]: Math.min(most, limit * 4) }) }, "Show more")
    : h("p.quiet", `These are the first ${most.toLocaleString()}.`);
export const limitOf = (typed, usual, most = 1000) => Math.min(most, Math.max(0, Math.floor(+typed)) || usual);
