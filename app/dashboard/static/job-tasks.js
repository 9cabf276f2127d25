// A job's tasks: which to read, which one its failure is blamed on, and their table.

import { get, listAll } from "./api.js";
import { h } from "./dom.js";
import { elapsed, sentenceCase } from "./format.js";
import { showTask } from "./job-output.js";
import { card, rowLimit, showMore, statePill, withQuery } from "./parts.js";
import { table } from "./table.js";

const MAX_TASKS_READ = 5000;
// Of an array, this many of the first elements can be chosen, and as many of the running tasks.
const MAX_ARRAY_CHOICES = 64;
const USUAL_ROWS = 25;

// The id of the first task of an array's element.
export const firstTaskOf = (job, arrayIndex) => (job.replicas > 1 ? `${arrayIndex}.0` : `${arrayIndex}`);

// Returns:
//   tasks           those to list, the oldest attempt first
//   ids             the ids of those whose output can be chosen
//   blamed          the id of the one that made the job fail, if any
//   charted         those whose devices are charted
//   failedElements  of an array, the first elements that have failed
export const readTasks = (job, query) => (job.array ? readArrayTasks(job, query) : readGangTasks(job));

const listTasks = (job, query) =>
  listAll(`/v1/${job.name}/tasks`, "tasks", query, (found) => found.length >= MAX_TASKS_READ);
const idsOf = (tasks) => tasks.map((task) => task.id);
const lastAttemptOf = (tasks) => tasks.filter((task) => task.attempt === tasks.at(-1).attempt);

// In a gang, the other tasks fail because the first has.
function firstToFail(tasks) {
  const failed = lastAttemptOf(tasks).filter((task) => task.state === "FAILED");
  return failed.sort((a, b) => new Date(a.endTime) - new Date(b.endTime))[0];
}

async function readGangTasks(job) {
  const tasks = await listTasks(job);
  const namedInError = tasks.find((task) => job.error?.message.startsWith(`Task ${task.id} `));
  const blamed = job.state === "FAILED" ? (namedInError ?? firstToFail(tasks))?.id : undefined;
  return { tasks, ids: idsOf(tasks), blamed, charted: lastAttemptOf(tasks) };
}

// An array may be huge, so this lists the tasks of one element: the chosen one, or else the first to have failed.
// With neither, it lists those that run.
async function readArrayTasks(job, query) {
  const [{ elements: failedElements }, { tasks: running }] = await Promise.all([
    get(`/v1/${job.name}/elements`, { states: "FAILED" }),
    get(`/v1/${job.name}/tasks`, { state: "RUNNING", pageSize: MAX_ARRAY_CHOICES }),
  ]);
  const chosenIndex = /^\d/.test(query.task ?? "") ? parseInt(query.task) : undefined;
  const blamedIndex = job.endTime ? failedElements[0]?.arrayIndex : undefined;
  const arrayIndex = chosenIndex ?? blamedIndex;
  const tasks = arrayIndex == null ? running : await listTasks(job, { arrayIndex });
  const blamed = blamedIndex == null ? undefined : (firstToFail(tasks)?.id ?? firstTaskOf(job, blamedIndex));

  const length = Math.min(MAX_ARRAY_CHOICES, job.array.size);
  const firstIds = Array.from({ length }, (_, index) => firstTaskOf(job, index));
  const ids = [...firstIds, ...idsOf(tasks), ...idsOf(running)];
  return { tasks, ids, blamed, charted: running, failedElements };
}

export function tasksCard(job, tasks, query) {
  if (!tasks.length) {
    return card("Tasks", null, h("p.quiet", job.array ? "Choose an element to see its tasks." : "None has started."));
  }
  // A link to the latest attempt names none, so that it goes on to the next one.
  const isLatest = (task) => (job.array && !query.task) || task.attempt === tasks.at(-1).attempt;
  const columns = [
    { label: "Task", cell: (task) => outputLink(task, isLatest(task) ? null : task.attempt) },
    { label: "Attempt", kind: "number", cell: (task) => task.attempt },
    { label: "State", cell: stateAndReason },
    { label: "Exit", kind: "number", cell: (task) => task.exitCode },
    { label: "Host", cell: hostLink },
    { label: "Time", kind: "number", cell: (task) => task.startTime && elapsed(task.startTime, task.endTime) },
  ];
  const limit = rowLimit(query.tasks, USUAL_ROWS);
  const newestFirst = tasks.toSorted((a, b) => b.attempt - a.attempt);
  return card(
    "Tasks",
    null,
    table(columns, newestFirst.slice(0, limit), (task) => `${task.attempt} ${task.id}`),
    tasks.length > limit && showMore("tasks", limit),
  );
}

function outputLink(task, attempt) {
  const href = withQuery(showTask(task.id, attempt));
  return h("a.target", { href, "aria-label": `Output of task ${task.id}` }, task.id);
}

function stateAndReason({ state, stopReason }) {
  return [statePill(state), stopReason && h("span.quiet", ` ${sentenceCase(stopReason)}`)];
}

function hostLink({ host, deviceIds }) {
  return host && h("a", { href: `#/hosts/${host}`, title: deviceIds.join("\n") }, host);
}
