// Who did what, newest first.

import { get } from "./api.js";
import { h } from "./dom.js";
import { joinPresent, sentenceCase, shortNames } from "./format.js";
import { empty, heading, link, queryBox, untitledCard, withQuery } from "./parts.js";
import { table } from "./table.js";

const PAGE_SIZE = 100;
const TIME_FORMAT = { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" };

const COLUMNS = [
  { label: "Time", kind: "time", cell: (event) => new Date(event.time).toLocaleString([], TIME_FORMAT) },
  { label: "Event", cell: (event) => h("strong", sentenceCase(event.type)) },
  { label: "About", cell: resourceLink },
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
    about && `resource:${quoted(about.trim())}`,
    type && `type:${quoted(type.trim().toUpperCase().replaceAll(" ", "_"))}`,
    actor && `actor = ${quoted(actor.trim())}`,
    Number(before) > 0 && `id < ${Number(before)}`,
  ];
  return joinPresent(terms, " AND ");
}

// Only the names of things within a project are long enough to need shortening.
function resourceLink({ resource }) {
  const isInProject = resource.startsWith("projects/") && resource.split("/").length > 2;
  return isInProject ? link(resource) : link(resource, resource);
}

function explanation({ reason, message }) {
  return [reason && `${sentenceCase(reason)}. `, shortNames(message)];
}
