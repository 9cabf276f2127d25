// Why a job waits, and what is in its way.

import { get } from "./api.js";
import { h } from "./dom.js";
import { clock, counted, nameOfEntry, shortName, shortNames, timeUntil } from "./format.js";
import { update } from "./job-actions.js";
import { link } from "./parts.js";
import { mayChange } from "./rights.js";

const MOST_NAMED = 5;
const ENTRIES_READ = 200;

export async function waitingCallout(me, job) {
  const { message, estimatedStartTime: start, estimateBasis, blockedBy, suggestions = [] } = job.waiting;
  const { entries } = await get("/v1/queue", { pool: job.pool, pageSize: ENTRIES_READ });
  const position = entries.find((entry) => entry.name === job.name)?.position ?? (job.waiting.jobsAhead ? Infinity : 0);
  // The largest of those ahead cause most of the wait.
  const work = (entry) => entry.slots * (parseFloat(entry.job?.timeLimit) || 86400);
  const ahead = entries.filter((entry) => entry.position < position).sort((a, b) => work(b) - work(a));
  const describe = (entry) =>
    h(
      "span",
      link(entry.name, nameOfEntry(entry)),
      h("span.quiet", ` ${[entry.account, counted(entry.slots, "device")].filter(Boolean).join(", ")}`),
    );
  const blocker = (name) => {
    const entry = entries.find((each) => each.name === name && !each.limited);
    return entry ? describe(entry) : link(name, shortName(name));
  };
  const list = (title, items, show) =>
    items.length > 0 &&
    h("div.row", title, items.slice(0, MOST_NAMED).map(show), items.length > MOST_NAMED && "and more");
  const advice = (each) =>
    h(
      "div.row",
      each.message,
      mayChange(me, job) && h("button", { onclick: () => update(job, each.update) }, "Do that"),
    );
  return h(
    "div.callout.warn",
    { "data-key": "waiting" },
    h(
      "strong",
      start
        ? `${job.startTime ? "Its next element" : "It"} should start in ${timeUntil(start)}, at ${clock(start)}`
        : "Why it waits",
    ),
    estimateBasis === "HISTORY" && h("div.quiet", "That is a guess, from how long similar jobs have run."),
    shortNames(message),
    list("In its way:", blockedBy, blocker),
    list("Waiting ahead of it:", ahead, describe),
    suggestions.map(advice),
  );
}
