// Who did what, newest first.

import { get } from "./api.js";
import { h } from "./dom.js";
import { clock, joinPresent, sentenceCase, shortNames } from "./format.js";
import { empty, heading, link, queryBox, untitledCard, withQuery } from "./parts.js";
import { table } from "./table.js";

const PAGE_SIZE = 100;
const TIME_FORMAT = { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" };
const UTC_TIME = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z/g;

const COLUMNS = [
  { label: "Time", kind: "time", cell: (event) => new Date(event.time).toLocaleString([], TIME_FORMAT) },
  { label: "Event", cell: (event) => h("strong", sentenceCase(event.type)) },
  { label: "About", kind: "subject", cell: (event) => link(event.resource) },
  { label: "By", kind: "value", cell: (event) => event.actor },
  { label: "Why", kind: "note", cell: explanation },
];

export async function render({ query }) {
  const listing = { filter: filterFor(query), orderBy: "id desc", pageSize: PAGE_SIZE };
  const { events, nextPageToken } = await get("/v1/events", listing);
  const searchBoxes = h(
    "div.row.push",
    queryBox("About, such as jobs/41", "about", query.about),
    queryBox("Type, such as failed", "type", query.type),
    queryBox("By account", "actor", query.actor),
  );
  const list = events.length
    ? table(COLUMNS, events, (event) => event.id)
    : empty("No events", "Every change that you may see shows here, until it expires.");
  const pageLinks = h(
    "div.row",
    query.before && h("a", { href: withQuery({ before: null }) }, "Newest"),
    nextPageToken && h("a", { href: withQuery({ before: events.at(-1).id }) }, "Older"),
  );
  return [heading("Events", searchBoxes), untitledCard("events", list, pageLinks)];
}

function filterFor({ about, type, actor, before }) {
  const quoted = JSON.stringify;
  const terms = [
    // A name with a slash must match to its end, so that jobs/4 does not find job 41.
    about && `resource = ${quoted(about.includes("/") ? `*${about.trim()}` : `*${about.trim()}*`)}`,
    type && `type:${quoted(type.trim().toUpperCase().replaceAll(" ", "_"))}`,
    actor && `actor = ${quoted(actor.trim())}`,
    Number(before) > 0 && `id < ${Number(before)}`,
  ];
  return joinPresent(terms, " AND ");
}

function explanation({ reason, message }) {
  const detail = shortNames(message).replace(UTC_TIME, (time) => clock(time));
  return joinPresent([reason && sentenceCase(reason), detail], " · ");
}
