// One job: its state, output, devices, tasks and files.

import { get, path } from "./api.js";
import { MAX_CHARTED_DEVICES, readingCharts } from "./charts.js";
import { h } from "./dom.js";
import {
  clock,
  commandOf,
  count,
  elapsed,
  pairLines,
  percent,
  projectOf,
  sentenceCase,
  shortNames,
  size,
  slotsOf,
  timeLimitOf,
  titleOf,
} from "./format.js";
import { pageButtons } from "./job-actions.js";
import { filesCard } from "./job-files.js";
import { outputCard } from "./job-output.js";
import { sweepCard } from "./job-sweep.js";
import { readTasks, tasksCard } from "./job-tasks.js";
import { waitingCallout } from "./job-waiting.js";
import { eventsLink, factsCard, failuresPill, heading, idlePill, link, meter, ownerLabel, statePill } from "./parts.js";
import { owns } from "./rights.js";

const MAX_TITLE_LENGTH = 70;
const COMMIT_LENGTH = 12;
// A longer device id is a UUID, whose start is enough to tell it from the others.
const MAX_DEVICE_ID_LENGTH = 22;
const UUID_START_LENGTH = 12;
const ELEMENT_TONES = { succeeded: "good", failed: "bad", running: "info", cancelled: "neutral", queued: "neutral" };

export async function render({ me, parts: [id = "?"], query, visit }) {
  const job = await get(path("v1", "projects", "-", "jobs", id));
  const { tasks, ids, blamed, charted, failedElements } = await readTasks(job, query);
  const [waiting, sweep, charts, files] = await Promise.all([
    job.waiting && waitingCallout(me, job),
    job.array && sweepCard(job, failedElements, query, visit),
    deviceCharts(job, charted),
    filesCard(job, query),
  ]);
  return [
    jobHeading(me, job),
    waiting,
    job.error && errorCallout(job.error),
    job.warnings && warningsCallout(job.warnings),
    factsCard(factsOf(me, job), progressBar(job)),
    sweep,
    outputCard(job, { tasks, ids, blamed }, query, visit),
    charts,
    h("div.pair", { "data-key": "lists" }, tasksCard(job, tasks, query), files),
  ];
}

function jobHeading(me, job) {
  const title = titleOf(job);
  const shortTitle = title.length > MAX_TITLE_LENGTH ? `${title.slice(0, MAX_TITLE_LENGTH)}…` : title;
  return heading(
    [h("span.quiet", `Job ${job.id} `), shortTitle],
    statePill(job.state),
    failuresPill(job),
    idlePill(job),
    h("div.row.push", pageButtons(me, job)),
  );
}

function errorCallout({ reason, message }) {
  return h("div.callout.bad", { "data-key": "error" }, h("strong", sentenceCase(reason)), shortNames(message));
}

function warningsCallout(warnings) {
  const paragraphs = warnings.map((text) => h("p", text));
  return h("div.callout.warn", { "data-key": "warnings" }, paragraphs);
}

function factsOf(me, job) {
  const canLogIn = job.state === "RUNNING" && owns(me, job) && (!job.image || job.onHost);
  const isGang = job.replicas > 1 && !job.array;
  const command = commandOf(job);
  const { meanUtilization, peakMemory } = job.usage ?? {};
  return [
    { label: "Account", value: ownerLabel(job.account) },
    { label: "Project", value: projectOf(job.name) },
    { label: "Pool", value: job.pool },
    { label: "Node", value: job.node && link(job.node) },
    { label: "Devices", value: [slotsOf(job), isGang && ` in ${job.replicas} tasks`] },
    { label: "Priority", value: job.priority },
    { label: "Submitted", value: clock(job.createTime) },
    { label: "Running time", value: job.startTime && elapsed(job.startTime, job.endTime) },
    { label: "Expected end", value: job.estimatedEndTime && expectedEnd(job) },
    { label: "Time limit", value: job.timeLimit && timeLimitOf(job) },
    { label: "Attempt", value: job.attempt > 1 && job.attempt },
    { label: "Exit code", value: job.exitCode },
    { label: "Mean use", value: meanUtilization != null && percent(meanUtilization / 100) },
    { label: "Peak memory", value: peakMemory > 0 && size(peakMemory) },
    { label: "Plugin", value: job.plugin?.type },
    { label: "Image", value: job.image },
    { label: "Commit", value: job.source && describeCommit(job.source) },
    { label: "Will be deleted", value: job.expireTime && clock(job.expireTime) },
    { label: "Labels", value: pairLines(job.labels) },
    { label: "History", value: eventsLink(job.name) },
    { label: "Log in", value: canLogIn && h("code", `corral ssh ${job.id}`) },
    { label: "Command", value: command && h("pre.script", { tabindex: 0 }, command.trim()), isWide: true },
  ];
}

function expectedEnd(job) {
  const time = clock(job.estimatedEndTime);
  return job.estimateBasis === "HISTORY" ? `${time} (a guess)` : time;
}

function describeCommit({ commit, dirty }) {
  const shortCommit = commit.slice(0, COMMIT_LENGTH);
  return dirty ? `${shortCommit}, with changes` : shortCommit;
}

function progressBar(job) {
  if (job.array) return arrayProgress(job);
  return job.progress != null && meter(job.progress, "thick");
}

function arrayProgress({ array, arrayStatus }) {
  const groups = Object.entries(ELEMENT_TONES).map(([state, tone]) => ({ state, tone, amount: arrayStatus[state] }));
  // Queued elements are the part of the bar that stays empty.
  const segments = groups
    .filter(({ state }) => state !== "queued")
    .map(({ tone, amount }) => h("i", { class: tone, style: { width: `${(100 * amount) / array.size}%` } }));
  const legend = groups
    .filter(({ amount }) => amount > 0)
    .map(({ state, tone, amount }) => h("span", { class: tone }, h("i.swatch"), `${count(amount)} ${state}`));
  return [h("div.meter.thick", segments), h("div.row.legend", legend)];
}

// Charts each device of `tasks`, for the time that its task has held it.
async function deviceCharts(job, tasks) {
  const started = tasks.filter((task) => task.startTime).slice(0, MAX_CHARTED_DEVICES);
  const hosts = [...new Set(started.map((task) => task.host))];
  const histories = await Promise.all(hosts.map((host) => readHistory(host, job.startTime)));
  const devices = started.flatMap((task) => {
    const history = histories[hosts.indexOf(task.host)];
    return task.deviceIds.map((id) => ({ name: shortDeviceId(id), readings: readingsDuring(task, history[id] ?? []) }));
  });
  return readingCharts(devices, ["utilization", "memoryUsed"]);
}

// A host's readings, by device id. The page does without them if they cannot be read.
async function readHistory(host, since) {
  try {
    const { devices } = await get(path("v1", "hosts", host, "history"), { since });
    return devices;
  } catch {
    return {};
  }
}

// The API's times are all in UTC, so they can be compared as text.
function readingsDuring({ startTime, endTime }, readings) {
  return readings.filter(({ time }) => time >= startTime && (!endTime || time <= endTime));
}

const shortDeviceId = (id) => (id.length > MAX_DEVICE_ID_LENGTH ? `${id.slice(0, UUID_START_LENGTH)}…` : id);
