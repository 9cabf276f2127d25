// Why a job waits, and what is in its way.

import { get } from "./api.js";
import { h } from "./dom.js";
import { clock, counted, joinPresent, nameOfEntry, SECONDS_PER_DAY, shortNames, timeUntil } from "./format.js";
import { updateJob } from "./job-actions.js";
import { link } from "./parts.js";
import { mayChange } from "./rights.js";

const MAX_NAMED = 5;
const MAX_ENTRIES_READ = 200;

export async function waitingCallout(me, job) {
  const { message, estimateBasis, blockedBy, suggestions = [] } = job.waiting;
  const { entries } = await get("/v1/queue", { pool: job.pool, pageSize: MAX_ENTRIES_READ });
  return h(
    "div.callout.warn",
    { "data-key": "waiting" },
    h("strong", headline(job)),
    estimateBasis === "HISTORY" && h("div.quiet", "That is a guess, from how long similar jobs have run."),
    shortNames(message),
    shortList("In its way:", blockedBy, (name) => describeBlocker(name, entries)),
    shortList("Waiting ahead of it:", entriesAhead(job, entries), describeEntry),
    suggestions.map((suggestion) => suggestionRow(me, job, suggestion)),
  );
}

function headline(job) {
  const start = job.waiting.estimatedStartTime;
  if (!start) return "Why it waits";
  // Only an array can wait after it has started.
  const subject = job.startTime ? "Its next element" : "It";
  return `${subject} should start in ${timeUntil(start)}, at ${clock(start)}`;
}

// The largest come first, since they cause most of the wait.
function entriesAhead(job, entries) {
  // A job that is not among the entries read is behind them all, if it is in line at all.
  const positionIfUnread = job.waiting.jobsAhead ? Infinity : 0;
  const position = entries.find((entry) => entry.name === job.name)?.position ?? positionIfUnread;
  const ahead = entries.filter((entry) => entry.position < position);
  return ahead.sort((a, b) => deviceSeconds(b) - deviceSeconds(a));
}

// Work with no time limit counts as a day's.
const deviceSeconds = (entry) => entry.slots * (parseFloat(entry.job?.timeLimit) || SECONDS_PER_DAY);

function shortList(title, items, describe) {
  if (!items.length) return null;
  return h("div.row", title, items.slice(0, MAX_NAMED).map(describe), items.length > MAX_NAMED && "and more");
}

function describeEntry(entry) {
  const details = joinPresent([entry.account, counted(entry.slots, "device")], ", ");
  return h("span", link(entry.name, nameOfEntry(entry)), h("span.quiet", ` ${details}`));
}

// Entries that the caller may not see can share one name, so they cannot be matched by it.
function describeBlocker(name, entries) {
  const entry = entries.find((each) => each.name === name && !each.limited);
  return entry ? describeEntry(entry) : link(name);
}

function suggestionRow(me, job, { message, update }) {
  const applyButton = h("button", { onclick: () => updateJob(job, update) }, "Do that");
  return h("div.row", message, mayChange(me, job) && applyButton);
}
