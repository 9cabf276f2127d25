// What runs, what waits and why, and what has ended.

import { listAll, get, path } from "./api.js";
import { bookButton, bookingsCard } from "./bookings.js";
import { h } from "./dom.js";
import {
  elapsed,
  clock,
  count,
  duration,
  lastPart,
  nameOfEntry,
  percent,
  shortNames,
  slotsOf,
  titleOf,
  timeUntil,
} from "./format.js";
import { act, button, refresh } from "./forms.js";
import { selectionButtons, isSelectable, rowButtons } from "./job-actions.js";
import { openSubmitForm } from "./job-forms.js";
import {
  ownerLabel,
  card,
  chooser,
  empty,
  failuresPill,
  heading,
  rowLimit,
  link,
  meter,
  pill,
  queryBox,
  showMore,
  statePill,
  table,
  tabs,
} from "./parts.js";
import { maySubmit } from "./rights.js";
import { timeline } from "./timeline.js";

export async function render({ me, query, visit }) {
  const limit = rowLimit(query.limit, 50);
  const isNarrowed = Boolean(query.find?.trim() || query.who);
  const showsActive = query.show !== "ended";
  const showsEnded = !showsActive || Boolean(query.find?.trim());
  const search = (states, orderBy) => searchJobs(me, query, states, orderBy, limit + 1);
  const pools = await listAll("/v1/pools", "pools");
  const names = pools.map((pool) => lastPart(pool.name));
  const inView = pools.filter((pool) => !query.pool || lastPart(pool.name) === query.pool);
  const [active, ended, bookings, plan] = await Promise.all([
    showsActive &&
      (isNarrowed
        ? Promise.all([search(["RUNNING", "STOPPING"]), search(["QUEUED"], "queuePosition")])
        : wholeQueue(query.pool, limit + 1)),
    showsEnded && search(["SUCCEEDED", "FAILED", "CANCELLED"], "endTime desc"),
    showsActive && !isNarrowed && bookingsCard(me, query.pool),
    showsActive && !isNarrowed && planOf(query.pool ?? names[0]),
  ]);
  const entries = [...(active || []), ended || []].flatMap((some) => some.slice(0, limit));
  const selection = (visit.selection ??= new Set());
  const selected = entries
    .filter(({ job }) => job && selection.has(job.id) && isSelectable(me, job))
    .map(({ job }) => job);

  // The totals count jobs, and the lists have nodes too, so a total is given only for a list that is cut short.
  const total = (key) =>
    !isNarrowed &&
    key &&
    h("span.quiet", `${count(limit)} shown, of ${count(inView.reduce((sum, pool) => sum + pool[key], 0))} jobs`);
  const section = (title, some, own, totalKey, ...advice) =>
    card(
      title,
      some.length > limit ? total(totalKey) : some.length > 0 && h("span.quiet", count(some.length)),
      some.length
        ? h(
            "div.jobs",
            table(columns(me, own, some.slice(0, limit), selection), some.slice(0, limit), (entry) => entry.job?.id),
          )
        : isNarrowed
          ? h("p.quiet", "No job matches.")
          : empty(...advice),
      some.length > limit && showMore("limit", limit),
    );
  const titles = new Map(entries.filter(({ job }) => job).map(({ job }) => [job.name, titleOf(job)]));
  return [
    heading(
      "Queue",
      tabs("show", query.show ?? "", [
        ["", "Active"],
        ["ended", "Ended"],
      ]),
      h(
        "div.row.push",
        queryBox("Search jobs", "find", query.find),
        chooser("Whose jobs", "who", query.who ?? "", [
          ["", "Everyone"],
          ["me", "Mine"],
        ]),
        names.length > 1 &&
          chooser("Pool", "pool", query.pool ?? "", [["", "All pools"], ...names.map((name) => [name])]),
        me.admin && bookButton(),
        maySubmit(me) && button("Submit a job", null, () => act(() => openSubmitForm(me)), "primary"),
      ),
    ),
    plan?.spans?.length > 0 &&
      card(
        `Devices in ${plan.pool}`,
        h("span.quiet.push", "Solid runs now. Dashed is planned, if all use their whole time limits."),
        timeline(plan.hosts, plan.spans, titles),
      ),
    active &&
      section(
        "Running",
        active[0],
        RUNNING,
        "runningJobs",
        "Nothing is running",
        "Jobs and nodes that hold devices show here.",
      ),
    active &&
      section(
        "Waiting",
        active[1],
        WAITING,
        "queuedJobs",
        "Nothing is waiting",
        "A job that has to wait shows here, with the reason.",
      ),
    ended &&
      section("Ended", ended, ENDED, null, "No job has ended yet", "They are kept here, with their logs and files."),
    bookings,
    selected.length > 0 &&
      h(
        "div.card.row.selection",
        { "data-key": "selection" },
        selectionButtons(selected, (job) => selection.delete(job.id)),
      ),
  ];
}

// What runs, and what waits in the scheduler's order, with nodes and other projects' work.
async function wholeQueue(pool, limit) {
  const waiting = (entries) => entries.filter((entry) => entry.state === "QUEUED");
  const entries = await listAll(
    "/v1/queue",
    "entries",
    { pool, pageSize: Math.min(1000, 3 * limit) },
    (found) => waiting(found).length >= limit,
  );
  return [entries.filter((entry) => entry.state === "RUNNING"), waiting(entries)];
}

// Returns jobs in the form of the queue's entries.
async function searchJobs(me, query, states, orderBy, limit) {
  const quoted = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;
  const term = (word) => {
    // SQLite puts only ASCII letters in lower case.
    const spellings = new Set([word.toLowerCase(), word.replace(/[A-Z]/g, (letter) => letter.toLowerCase())]);
    const [, key, value] = word.match(/^([\w-]+)=(.+)$/) ?? [];
    const tests = [
      ...[...spellings].map((each) => `text:${quoted(each)}`),
      key && `labels.${key} = ${quoted(value)}`,
      /^waiting$/i.test(word) && "state = QUEUED",
    ];
    return `(${tests.filter(Boolean).join(" OR ")})`;
  };
  const terms = [
    `(${states.map((name) => `state = ${name}`).join(" OR ")})`,
    query.pool && `pool = ${quoted(query.pool)}`,
    query.who && `account = ${quoted(lastPart(me.name))}`,
    ...(query.find ?? "").slice(0, 300).split(/\s+/).filter(Boolean).slice(0, 10).map(term),
  ];
  const page = { filter: terms.filter(Boolean).join(" AND "), orderBy, pageSize: limit };
  const jobs = await listAll("/v1/projects/-/jobs", "jobs", page, (found) => found.length >= limit);
  return jobs.map((job) => ({ job, name: job.name, account: job.account, pool: job.pool, priority: job.priority }));
}

async function planOf(pool) {
  if (!pool) return null;
  const [{ spans }, { hosts }] = await Promise.all([
    get(path("v1", "pools", pool, "timeline")),
    get("/v1/hosts", { filter: `pool = ${JSON.stringify(pool)}` }),
  ]);
  return { pool, spans, hosts };
}

function columns(me, own, entries, selection) {
  const selectable = entries.filter(({ job }) => job && isSelectable(me, job)).map(({ job }) => job.id);
  const box = (label, ids) => {
    function onchange(event) {
      for (const id of ids) selection[event.target.checked ? "add" : "delete"](id);
      refresh();
    }
    return h("input", {
      type: "checkbox",
      "aria-label": label,
      checked: ids.every((id) => selection.has(id)),
      onchange,
    });
  };
  return [
    [
      "Select",
      ({ job }) => selectable.includes(job?.id) && box(`Select job ${job.id}`, [job.id]),
      "select",
      selectable.length ? box("Select all", selectable) : h("span.unseen", "Select"),
    ],
    [
      "Job",
      (entry) =>
        h(
          "div.clip",
          { class: entry.limited && "quiet", title: nameOfEntry(entry) },
          link(entry.name, nameOfEntry(entry)),
        ),
      "name",
    ],
    ["Account", (entry) => ownerLabel(entry.account), "who"],
    ["Pool", (entry) => entry.pool, "optional"],
    ["Devices", ({ job, slots }) => (job ? slotsOf(job) : slots), "number"],
    ["Priority", (entry) => entry.priority, "number"],
    ...own,
    ["Actions", ({ job }) => job && rowButtons(me, job), "actions"],
  ];
}

const RUNNING = [
  [
    "Time",
    ({ job }) =>
      job?.startTime && [
        elapsed(job.startTime),
        job.timeLimit && !job.array && h("span.quiet", ` of ${duration(parseFloat(job.timeLimit))}`),
      ],
    "number",
  ],
  ["Progress", ({ job }) => job && progress(job), "note"],
];
const WAITING = [
  ["Starts", ({ job }) => job && start(job.waiting), "number"],
  ["Why it waits", ({ job }) => shortNames(job?.waiting?.message ?? ""), "note"],
];
const ENDED = [
  ["Ended", ({ job }) => clock(job.endTime), "number"],
  [
    "Result",
    ({ job }) => [
      statePill(job.state),
      " ",
      failuresPill(job),
      " ",
      job.startTime && `after ${elapsed(job.startTime, job.endTime)}. `,
      shortNames(job.error?.message ?? ""),
    ],
    "note",
  ],
];

function start(waiting) {
  if (!waiting?.estimatedStartTime) return h("span.quiet", "unknown");
  return h(
    "span",
    { title: clock(waiting.estimatedStartTime) },
    `in ${timeUntil(waiting.estimatedStartTime)}`,
    waiting.estimateBasis === "HISTORY" && " (a guess)",
  );
}

function progress(job) {
  const done = job.arrayStatus && job.arrayStatus.succeeded + job.arrayStatus.failed;
  return h(
    "div.row",
    job.progress != null && [
      h("div", { style: { width: "90px" } }, meter(job.progress)),
      job.array ? `${count(done)} of ${count(job.array.size)}` : percent(job.progress),
    ],
    failuresPill(job),
    job.state === "STOPPING" && statePill(job.state),
    job.idle && pill("warn", `Idle ${elapsed(job.idle.since)}`),
    job.backfilled && pill("neutral", "Backfill"),
    job.preemptible && pill("neutral", "Preemptible"),
  );
}
