// The queue's tables, of running, waiting and ended entries.

import { h } from "./dom.js";
import { clock, count, elapsed, nameOfEntry, percent, shortNames, slotsOf, timeLimitOf, timeUntil } from "./format.js";
import { refresh } from "./actions.js";
import { isSelectable, rowButtons } from "./job-actions.js";
import { failuresPill, idlePill, link, meter, ownerLabel, pill, statePill } from "./parts.js";
import { table } from "./table.js";

export const RUNNING_COLUMNS = [
  { label: "Time", kind: "number", cell: ({ job }) => job && runningTime(job) },
  { label: "Progress", kind: "note", cell: ({ job }) => job && progress(job) },
];
export const WAITING_COLUMNS = [
  { label: "Starts", kind: "number", cell: ({ job }) => job && expectedStart(job) },
  { label: "Why it waits", kind: "note", cell: whyItWaits },
];
export const ENDED_COLUMNS = [
  { label: "Ended", kind: "number", cell: ({ job }) => clock(job.endTime) },
  { label: "Result", kind: "note", cell: ({ job }) => result(job) },
];

// `stateColumns` is one of the lists above. `selection` is the set of the ids of ticked jobs, which the boxes change.
export function entriesTable(me, entries, stateColumns, selection) {
  const columns = [
    selectColumn(me, entries, selection),
    { label: "Job", kind: "name", cell: entryLink },
    { label: "Account", kind: "who", cell: (entry) => ownerLabel(entry.account) },
    { label: "Pool", kind: "optional", cell: (entry) => entry.pool },
    { label: "Devices", kind: "number", cell: ({ job, slots }) => (job ? slotsOf(job) : slots) },
    { label: "Priority", kind: "number", cell: (entry) => entry.priority },
    ...stateColumns,
    { label: "Actions", kind: "actions", cell: ({ job }) => job && rowButtons(me, job) },
  ];
  const keyOf = (entry) => entry.job?.id;
  return h("div.jobs", table(columns, entries, keyOf));
}

function selectColumn(me, entries, selection) {
  const ids = entries.filter(({ job }) => job && isSelectable(me, job)).map(({ job }) => job.id);
  return {
    label: "Select",
    kind: "select",
    heading: ids.length ? selectBox("Select all", ids, selection) : h("span.unseen", "Select"),
    cell: ({ job }) => ids.includes(job?.id) && selectBox(`Select job ${job.id}`, [job.id], selection),
  };
}

function selectBox(label, ids, selection) {
  function onchange(event) {
    for (const id of ids) {
      if (event.target.checked) selection.add(id);
      else selection.delete(id);
    }
    refresh();
  }
  const checked = ids.every((id) => selection.has(id));
  return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
}

function entryLink(entry) {
  const name = nameOfEntry(entry);
  return h("div.clip", { class: entry.limited && "quiet", title: name }, link(entry.name, name));
}

function runningTime(job) {
  if (!job.startTime) return null;
  // An array's limit is for each element, so the whole array's time cannot be set against it.
  const showsLimit = job.timeLimit && !job.array;
  return [elapsed(job.startTime), showsLimit && h("span.quiet", ` of ${timeLimitOf(job)}`)];
}

function progress(job) {
  return h(
    "div.row",
    job.progress != null && [h("div", { style: { width: "90px" } }, meter(job.progress)), progressText(job)],
    failuresPill(job),
    job.state === "STOPPING" && statePill(job.state),
    idlePill(job),
    job.backfilled && pill("neutral", "Backfill"),
    job.preemptible && pill("neutral", "Preemptible"),
  );
}

function progressText(job) {
  if (!job.array) return percent(job.progress);
  const finished = job.arrayStatus.succeeded + job.arrayStatus.failed;
  return `${count(finished)} of ${count(job.array.size)}`;
}

function expectedStart({ waiting }) {
  const start = waiting?.estimatedStartTime;
  if (!start) return h("span.quiet", "unknown");
  const isGuess = waiting.estimateBasis === "HISTORY";
  return h("span", { title: clock(start) }, `in ${timeUntil(start)}`, isGuess && " (a guess)");
}

// The API gives a reason only for a job that the caller may see. Other entries have at most their turn.
function whyItWaits({ job, position }) {
  if (job) return shortNames(job.waiting?.message ?? "");
  return position ? `It is number ${count(position)} in its pool's queue.` : null;
}

function result(job) {
  const time = job.startTime && `after ${elapsed(job.startTime, job.endTime)}. `;
  return [statePill(job.state), " ", failuresPill(job), " ", time, shortNames(job.error?.message ?? "")];
}
