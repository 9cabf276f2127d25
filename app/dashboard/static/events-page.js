// Who did what, newest first.

import { get } from "./api.js";
import { h } from "./dom.js";
import { sentenceCase, shortNames } from "./format.js";
import { empty, heading, link, queryBox, table, withQuery } from "./parts.js";

export async function render({ query }) {
  const terms = [
    query.about && `resource:${JSON.stringify(query.about.trim())}`,
    query.type && `type:${JSON.stringify(query.type.trim().toUpperCase().replaceAll(" ", "_"))}`,
    query.actor && `actor = ${JSON.stringify(query.actor.trim())}`,
    +query.before > 0 && `id < ${+query.before}`,
  ];
  const { events, nextPageToken } = await get("/v1/events", {
    filter: terms.filter(Boolean).join(" AND "),
    orderBy: "id desc",
    pageSize: 100,
  });
  const columns = [
    [
      "Time",
      (event) =>
        new Date(event.time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" }),
      "time",
    ],
    ["Event", (event) => h("strong", sentenceCase(event.type))],
    [
      "About",
      ({ resource }) =>
        link(resource, resource.startsWith("projects/") && resource.split("/").length > 2 ? undefined : resource),
    ],
    ["By", (event) => event.actor, "value"],
    ["Why", (event) => [event.reason && `${sentenceCase(event.reason)}. `, shortNames(event.message)], "note"],
  ];
  return [
    heading(
      "Events",
      h(
        "div.row.push",
        queryBox("About, such as jobs/41", "about", query.about),
        queryBox("Type, such as failed", "type", query.type),
        queryBox("By account", "actor", query.actor),
      ),
    ),
    h(
      "section.card",
      { "data-key": "events" },
      events.length
        ? table(columns, events, (event) => event.id)
        : empty("No events", "Every change that you may see shows here, until it expires."),
      h(
        "div.row",
        query.before && h("a", { href: withQuery({ before: null }) }, "Newest"),
        nextPageToken && h("a", { href: withQuery({ before: events.at(-1).id }) }, "Older"),
      ),
    ),
  ];
}
