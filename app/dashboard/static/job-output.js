// A job's output: which task and attempt to show, and in which view.

import { download } from "./api.js";
import { h } from "./dom.js";
import { act, button } from "./actions.js";
import { showEnd } from "./log-end.js";
import { showMatches } from "./log-matches.js";
import { hasSeveralTasks } from "./log-common.js";
import { showRange } from "./log-range.js";
import { endOf, findError, sourceOf } from "./log-reading.js";
import { card, chooser, queryBox } from "./parts.js";

// All of a larger job's output would be too much to follow, though it can be searched.
const MOST_TASKS_FOLLOWED = 64;
const BYTES_ON_A_SCREEN = 1024;
// The parts of the address that name a place in one stream.
const NO_PLACE = { stream: null, at: null, mark: null };

// The changes to the address that show a task's output.
export const showTask = (task, attempt) => ({ ...NO_PLACE, find: null, task, attempt });

// `blamed` is the id of the task that has failed, if any. `ids` are the tasks to choose from.
export function outputCard(job, { tasks, ids, blamed }, query, visit) {
  const canShowAll = Boolean(query.find) || (job.array?.size ?? 1) * job.replicas <= MOST_TASKS_FOLLOWED;
  const wanted = query.task ?? blamed ?? "all";
  const taskId = wanted === "all" && !canShowAll ? (ids[0] ?? "0") : wanted;
  const choice = { task: taskId === "all" ? undefined : taskId, attempt: Number(query.attempt) || undefined };
  const task = tasks.findLast((each) => each.id === taskId && each.attempt === (choice.attempt ?? each.attempt));
  const failedTask = task?.state === "FAILED" ? task : null;

  visit.afterwards = () => startView(visit, query, (box, signal) => fill(box, job, choice, failedTask, query, signal));

  const controls = h(
    "div.row.push",
    queryBox("Search the output", "find", query.find),
    hasSeveralTasks(job) && taskChooser(taskId, ids, canShowAll),
    attemptChooser(job.array ? tasks.filter((each) => each.id === taskId) : tasks, query),
    button("Download", "the output", () => act(() => download(`/v1/${job.name}:signLogLink`, choice))),
  );
  // The view fills the box by itself, and redrawing the page replaces the box only when this key changes.
  const key = JSON.stringify([choice, job.attempt, query.find, query.stream, query.at, query.mark, !failedTask]);
  return card("Output", controls, h("div.output", { "data-key": key, "data-unmanaged": true }));
}

// Ends the earlier view and starts the next, unless the box is the one that was there before.
function startView(visit, query, fillBox) {
  const box = document.querySelector(".output");
  const earlier = visit.output;
  if (earlier?.box === box) return;
  // A link in a table further down may have chosen the task.
  if (earlier && earlier.task !== query.task) box.parentElement.scrollIntoView({ block: "nearest" });
  earlier?.reading.abort();
  visit.output = { box, task: query.task, reading: new AbortController() };
  const signal = AbortSignal.any([visit.output.reading.signal, visit.left.signal]);
  fillBox(box, signal).catch((error) => {
    if (!signal.aborted) box.prepend(h("p.problem", `${error.message} This is not all; reload the page to try again.`));
  });
}

async function fill(box, job, choice, failedTask, query, signal) {
  if (query.find) return showMatches(box, job, choice, query.find, signal);
  if (query.stream) {
    const place = { offset: Number(query.at) || 0, isMarked: Boolean(query.mark) };
    return showRange(box, job, { ...choice, stream: query.stream }, place, signal);
  }
  const error = failedTask && !query.at && (await errorAboveTheEnd(job, failedTask, signal));
  if (error) return showRange(box, job, sourceOf(error), { offset: error.offset, isMarked: true }, signal);
  return showEnd(box, job, choice, signal);
}

// The place of the task's error, unless the end of its log would show that anyway.
async function errorAboveTheEnd(job, task, signal) {
  const error = await findError(job, { task: task.id, attempt: task.attempt }, signal);
  if (!error) return null;
  const end = await endOf(job, sourceOf(error), signal);
  return end.offset - error.offset > BYTES_ON_A_SCREEN ? error : null;
}

function taskChooser(current, ids, canShowAll) {
  const choices = [...new Set([current, ...ids])].filter((id) => id !== "all").map((id) => [id, `Task ${id}`]);
  if (canShowAll) choices.unshift(["all", "All tasks"]);
  return chooser("Task", "task", current, choices, { ...NO_PLACE, attempt: null });
}

function attemptChooser(tasks, query) {
  const attempts = [...new Set(tasks.map((task) => task.attempt))].sort((a, b) => b - a);
  const choices = [["", "Latest attempt"], ...attempts.map((attempt) => [`${attempt}`, `Attempt ${attempt}`])];
  return attempts.length > 1 && chooser("Attempt", "attempt", query.attempt ?? "", choices, NO_PLACE);
}
