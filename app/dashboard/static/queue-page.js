// What runs, what waits and why, and what has ended.

import { get, listAll, path } from "./api.js";
import { bookButton, bookingsCard } from "./bookings.js";
import { h } from "./dom.js";
import { count, lastPart, titlesByName } from "./format.js";
import { act, button } from "./actions.js";
import { isSelectable, selectionButtons } from "./job-actions.js";
import { openSubmitForm } from "./job-submit-form.js";
import { sum } from "./numbers.js";
import { card, chooser, empty, heading, queryBox, rowLimit, showMore, tabs } from "./parts.js";
import { activeEntries, endedEntries, hasSearchWords, isSearch } from "./queue-entries.js";
import { ENDED_COLUMNS, entriesTable, RUNNING_COLUMNS, WAITING_COLUMNS } from "./queue-table.js";
import { maySubmit } from "./rights.js";
import { timeline } from "./timeline.js";

const USUAL_ROWS = 50;
const TABS = [
  ["", "Active"],
  ["ended", "Ended"],
];
const WHOSE_JOBS = [
  ["", "Everyone"],
  ["me", "Mine"],
];

// `jobsInPool` says how many such jobs there are in all, where the API counts them.
const RUNNING = {
  title: "Running",
  columns: RUNNING_COLUMNS,
  jobsInPool: (pool) => pool.runningJobs,
  emptyTitle: "Nothing is running",
  emptyAdvice: "Jobs and nodes that hold devices show here.",
};
const WAITING = {
  title: "Waiting",
  columns: WAITING_COLUMNS,
  jobsInPool: (pool) => pool.queuedJobs,
  emptyTitle: "Nothing is waiting",
  emptyAdvice: "A job that has to wait shows here, with the reason.",
};
const ENDED = {
  title: "Ended",
  columns: ENDED_COLUMNS,
  emptyTitle: "No job has ended yet",
  emptyAdvice: "They are kept here, with their logs and files.",
};

export async function render({ me, query, visit }) {
  const limit = rowLimit(query.limit, USUAL_ROWS);
  const showsActive = query.show !== "ended";
  const showsEnded = !showsActive || hasSearchWords(query);
  const showsPlans = showsActive && !isSearch(query);

  const pools = await listAll("/v1/pools", "pools");
  const poolNames = pools.map((pool) => lastPart(pool.name));
  // One entry more than is shown tells whether a list goes on.
  const [active, ended, bookings, plan] = await Promise.all([
    showsActive ? activeEntries(me, query, limit + 1) : null,
    showsEnded ? endedEntries(me, query, limit + 1) : null,
    showsPlans ? bookingsCard(me, query.pool) : null,
    showsPlans ? readPlan(query.pool ?? poolNames[0]) : null,
  ]);

  const lists = [active?.running ?? [], active?.waiting ?? [], ended ?? []];
  const shownEntries = lists.flatMap((entries) => entries.slice(0, limit));
  const shownJobs = shownEntries.map((entry) => entry.job).filter(Boolean);
  visit.selection ??= new Set();
  const view = {
    me,
    limit,
    isSearch: isSearch(query),
    pools: pools.filter((pool) => !query.pool || lastPart(pool.name) === query.pool),
    selection: visit.selection,
  };
  return [
    queueHeading(me, query, poolNames),
    plan?.spans?.length > 0 && planCard(plan, shownJobs),
    active && sectionCard(RUNNING, active.running, view),
    active && sectionCard(WAITING, active.waiting, view),
    ended && sectionCard(ENDED, ended, view),
    bookings,
    selectionBar(me, shownJobs, visit.selection),
  ];
}

function queueHeading(me, query, poolNames) {
  const submit = () => act(() => openSubmitForm(me));
  const controls = h(
    "div.row.push",
    queryBox("Search jobs", "find", query.find),
    chooser("Whose jobs", "who", query.who ?? "", WHOSE_JOBS),
    poolNames.length > 1 && chooser("Pool", "pool", query.pool ?? "", [["", "All pools"], ...poolNames]),
    me.admin && bookButton(),
    maySubmit(me) && button("Submit a job", null, submit, "primary"),
  );
  return heading("Queue", tabs("show", query.show ?? "", TABS), controls);
}

async function readPlan(pool) {
  if (!pool) return null;
  const [{ spans }, { hosts }] = await Promise.all([
    get(path("v1", "pools", pool, "timeline")),
    get("/v1/hosts", { filter: `pool = ${JSON.stringify(pool)}` }),
  ]);
  return { pool, spans, hosts };
}

function planCard({ pool, spans, hosts }, knownJobs) {
  return card(
    `Devices in ${pool}`,
    h("span.quiet.push", "Solid runs now. Dashed is planned, if all use their whole time limits."),
    timeline(hosts, spans, titlesByName(knownJobs)),
  );
}

function sectionCard(section, entries, view) {
  if (!entries.length) {
    const notice = view.isSearch ? h("p.quiet", "No job matches.") : empty(section.emptyTitle, section.emptyAdvice);
    return card(section.title, null, notice);
  }
  const isCut = entries.length > view.limit;
  return card(
    section.title,
    isCut ? totalNote(section, view) : h("span.quiet", count(entries.length)),
    entriesTable(view.me, entries.slice(0, view.limit), section.columns, view.selection),
    isCut && showMore("limit", view.limit),
  );
}

// The pools' totals count jobs, and the lists have nodes too, so a total is given only for a list that is cut short.
function totalNote(section, view) {
  if (view.isSearch || !section.jobsInPool) return null;
  const total = sum(view.pools, section.jobsInPool);
  return h("span.quiet", `${count(view.limit)} shown, of ${count(total)} jobs`);
}

// A job that was ticked but is no longer in view is not acted on.
function selectionBar(me, shownJobs, selection) {
  const selected = shownJobs.filter((job) => selection.has(job.id) && isSelectable(me, job));
  if (!selected.length) return null;
  const buttons = selectionButtons(selected, (job) => selection.delete(job.id));
  return h("div.card.row.selection", { "data-key": "selection" }, buttons);
}
