// One job: its state, output, devices, tasks and files.

import { listAll, get, path } from "./api.js";
import { readingCharts } from "./charts.js";
import { h } from "./dom.js";
import {
  elapsed,
  clock,
  commandOf,
  count,
  duration,
  pairLines,
  percent,
  projectOf,
  sentenceCase,
  shortNames,
  size,
  slotsOf,
  titleOf,
} from "./format.js";
import { pageButtons } from "./job-actions.js";
import { filesCard } from "./job-files.js";
import { outputCard, showTask } from "./job-output.js";
import { firstTaskOf, sweepCard } from "./job-sweep.js";
import { waitingCallout } from "./job-waiting.js";
import {
  ownerLabel,
  card,
  facts,
  failuresPill,
  heading,
  rowLimit,
  link,
  meter,
  pill,
  showMore,
  statePill,
  table,
  withQuery,
} from "./parts.js";
import { owns } from "./rights.js";

const MOST_TASKS = 5000;
const MOST_CHARTED = 16;

export async function render({ me, parts, query, visit }) {
  const job = await get(path("v1", "projects", "-", "jobs", parts[0] ?? "?"));
  const found = await (job.array ? tasksOfArray(job, query) : tasksOfGang(job));
  const [waiting, sweep, history, files] = await Promise.all([
    job.waiting && waitingCallout(me, job),
    job.array && sweepCard(job, found.failed, query, visit),
    charts(job, found.charted),
    filesCard(job, query),
  ]);
  const title = titleOf(job);
  return [
    heading(
      [h("span.quiet", `Job ${job.id} `), title.length > 70 ? `${title.slice(0, 70)}…` : title],
      statePill(job.state),
      failuresPill(job),
      job.idle && pill("warn", `Idle ${elapsed(job.idle.since)}`),
      h("div.row.push", pageButtons(me, job)),
    ),
    waiting,
    job.error &&
      h(
        "div.callout.bad",
        { "data-key": "error" },
        h("strong", sentenceCase(job.error.reason)),
        shortNames(job.error.message),
      ),
    job.warnings &&
      h(
        "div.callout.warn",
        { "data-key": "warnings" },
        job.warnings.map((text) => h("p", text)),
      ),
    h(
      "section.card",
      { "data-key": "facts" },
      factsOf(me, job),
      job.array ? arrayProgress(job) : job.progress != null && meter(job.progress, "thick"),
    ),
    sweep,
    outputCard(job, found, query, visit),
    history,
    h("div.pair", { "data-key": "lists" }, taskCard(job, found.tasks, query), files),
  ];
}

const listTasks = (job, query) =>
  listAll(`/v1/${job.name}/tasks`, "tasks", query, (found) => found.length >= MOST_TASKS);
const lastAttemptOf = (tasks) => tasks.filter((task) => task.attempt === tasks.at(-1).attempt);
// In a gang, the other tasks fail because the first has.
const firstToFail = (tasks) =>
  lastAttemptOf(tasks)
    .filter((task) => task.state === "FAILED")
    .sort((a, b) => new Date(a.endTime) - new Date(b.endTime))[0];

async function tasksOfGang(job) {
  const tasks = await listTasks(job);
  const named = tasks.find((task) => job.error?.message.startsWith(`Task ${task.id} `));
  const blamed = job.state === "FAILED" ? (named ?? firstToFail(tasks))?.id : undefined;
  return { tasks, blamed, ids: tasks.map((task) => task.id), charted: lastAttemptOf(tasks) };
}

// Of an array, only the tasks of the chosen element are listed.
async function tasksOfArray(job, query) {
  const [{ elements: failed }, { tasks: running }] = await Promise.all([
    get(`/v1/${job.name}/elements`, { states: "FAILED" }),
    get(`/v1/${job.name}/tasks`, { state: "RUNNING", pageSize: 64 }),
  ]);
  const isBlamed = job.endTime && failed.length > 0;
  const arrayIndex = /^\d/.test(query.task ?? "") ? parseInt(query.task) : isBlamed ? failed[0].arrayIndex : null;
  const tasks = arrayIndex == null ? running : await listTasks(job, { arrayIndex });
  const first = Array.from({ length: Math.min(64, job.array.size) }, (_, index) => firstTaskOf(job, index));
  const blamed = isBlamed ? (firstToFail(tasks)?.id ?? firstTaskOf(job, failed[0].arrayIndex)) : undefined;
  return { tasks, failed, blamed, ids: [...first, ...[...tasks, ...running].map((task) => task.id)], charted: running };
}

function factsOf(me, job) {
  const canLogIn = job.state === "RUNNING" && owns(me, job) && (!job.image || job.onHost);
  return facts([
    ["Account", ownerLabel(job.account)],
    ["Project", projectOf(job.name)],
    ["Pool", job.pool],
    ["Node", job.node && link(job.node)],
    ["Devices", [slotsOf(job), job.replicas > 1 && !job.array && ` in ${job.replicas} tasks`]],
    ["Priority", job.priority],
    ["Submitted", clock(job.createTime)],
    ["Running time", job.startTime && elapsed(job.startTime, job.endTime)],
    [
      "Expected end",
      job.estimatedEndTime && `${clock(job.estimatedEndTime)}${job.estimateBasis === "HISTORY" ? " (a guess)" : ""}`,
    ],
    ["Time limit", job.timeLimit && duration(parseFloat(job.timeLimit))],
    ["Attempt", job.attempt > 1 && job.attempt],
    ["Exit code", job.exitCode],
    ["Mean use", job.usage?.meanUtilization != null && percent(job.usage.meanUtilization / 100)],
    ["Peak memory", job.usage?.peakMemory > 0 && size(job.usage.peakMemory)],
    ["Plugin", job.plugin?.type],
    ["Image", job.image],
    ["Commit", job.source && `${job.source.commit.slice(0, 12)}${job.source.dirty ? ", with changes" : ""}`],
    ["Will be deleted", job.expireTime && clock(job.expireTime)],
    ["Labels", pairLines(job.labels)],
    ["Log in", canLogIn && h("code", `corral ssh ${job.id}`)],
    ["Command", commandOf(job) && h("span.mono", commandOf(job)), true],
  ]);
}

function arrayProgress({ array, arrayStatus }) {
  const tones = { succeeded: "good", failed: "bad", running: "info", cancelled: "neutral" };
  const part = ([name, tone]) =>
    h("i", { class: tone, style: { width: `${(100 * arrayStatus[name]) / array.size}%` } });
  const label = ([name, tone]) =>
    arrayStatus[name] > 0 && h("span", { class: tone }, h("i.swatch"), `${count(arrayStatus[name])} ${name}`);
  return [
    h("div.meter.thick", Object.entries(tones).map(part)),
    h("div.row.legend", Object.entries({ ...tones, queued: "neutral" }).map(label)),
  ];
}

async function charts(job, tasks) {
  const started = tasks.filter((task) => task.startTime).slice(0, MOST_CHARTED);
  const hosts = [...new Set(started.map((task) => task.host))];
  const histories = await Promise.all(
    hosts.map((host) => get(path("v1", "hosts", host, "history"), { since: job.startTime }).catch(() => null)),
  );
  const pointsOf = (task, id) =>
    (histories[hosts.indexOf(task.host)]?.devices[id] ?? []).filter(
      (point) => point.time >= task.startTime && point.time <= (task.endTime ?? "9"),
    );
  const series = started.flatMap((task) =>
    task.deviceIds.map((id) => [id.length > 22 ? `${id.slice(0, 12)}…` : id, pointsOf(task, id)]),
  );
  return readingCharts(
    series.map(([name, readings]) => ({ name, readings })),
    ["utilization", "memoryUsed"],
  );
}

function taskCard(job, tasks, query) {
  const isLatest = (task) => (job.array && !query.task ? true : task.attempt === tasks.at(-1).attempt);
  const columns = [
    [
      "Task",
      (task) =>
        h(
          "a.target",
          {
            href: withQuery(showTask(task.id, isLatest(task) ? null : task.attempt)),
            "aria-label": `Output of task ${task.id}`,
          },
          task.id,
        ),
    ],
    ["Attempt", (task) => task.attempt, "number"],
    [
      "State",
      (task) => [statePill(task.state), task.stopReason && h("span.quiet", ` ${sentenceCase(task.stopReason)}`)],
    ],
    ["Exit", (task) => task.exitCode, "number"],
    [
      "Host",
      (task) => task.host && h("a", { href: `#/hosts/${task.host}`, title: task.deviceIds.join("\n") }, task.host),
    ],
    ["Time", (task) => task.startTime && elapsed(task.startTime, task.endTime), "number"],
  ];
  const limit = rowLimit(query.tasks, 25);
  const newestFirst = tasks.toSorted((a, b) => b.attempt - a.attempt);
  return card(
    "Tasks",
    null,
    tasks.length
      ? table(columns, newestFirst.slice(0, limit), (task) => `${task.attempt} ${task.id}`)
      : h("p.quiet", job.array ? "Choose an element to see its tasks." : "None has started."),
    tasks.length > limit && showMore("tasks", limit),
  );
}
