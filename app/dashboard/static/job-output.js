// A job's output: which task and attempt to show, and in which view.

import { download } from "./api.js";
import { h } from "./dom.js";
import { act, button } from "./forms.js";
import { findError, sizeOf } from "./log-reading.js";
import { showEnd, showMatches, showPart } from "./log-views.js";
import { card, chooser, queryBox } from "./parts.js";

// All of a large job's output would be too much to follow.
const MOST_FOLLOWED = 64;
const FITS_ON_A_SCREEN = 1024;
const NO_PLACE = { stream: null, at: null, mark: null };

// `blamed` is the id of the task that has failed, if any. `ids` are the tasks to choose from.
export function outputCard(job, { tasks, ids, blamed }, query, visit) {
  const isLarge = (job.array?.size ?? 1) * job.replicas > MOST_FOLLOWED;
  const task = query.task ?? blamed ?? (isLarge ? (ids[0] ?? "0") : "all");
  const choice = { task: task === "all" ? undefined : task, attempt: +query.attempt || undefined };
  const latest = tasks.findLast((each) => each.id === task && each.attempt === (choice.attempt ?? each.attempt));
  const hasFailed = latest?.state === "FAILED";
  const key = JSON.stringify([choice, job.attempt, query.find, query.stream, query.at, query.mark, hasFailed]);

  async function fill(box, signal) {
    if (query.find) return showMatches(box, job, choice, query.find, signal);
    if (query.stream)
      return showPart(box, job, { ...choice, stream: query.stream }, +query.at || 0, Boolean(query.mark), signal);
    const error = hasFailed && !query.at && (await findError(job, { task, attempt: latest.attempt }, signal));
    const source = error && { attempt: error.attempt, task: error.task, stream: error.stream };
    const isOffScreen = error && (await sizeOf(job, source, signal)) - error.offset > FITS_ON_A_SCREEN;
    return isOffScreen ? showPart(box, job, source, error.offset, true, signal) : showEnd(box, job, choice, signal);
  }

  visit.afterwards = () => {
    const box = document.querySelector(".output");
    if (box.reading) return;
    // A link in a table further down has changed what is shown.
    if (visit.reading && query.task !== visit.task) box.parentElement.scrollIntoView({ block: "nearest" });
    visit.reading?.abort();
    Object.assign(visit, { task: query.task, reading: (box.reading = new AbortController()) });
    const signal = AbortSignal.any([visit.reading.signal, visit.left.signal]);
    fill(box, signal).catch(
      (error) =>
        signal.aborted ||
        box.prepend(h("p.problem", `${error.message} This is not all; reload the page to try again.`)),
    );
  };

  const taskChoices = [
    ...(isLarge ? [] : [["all", "All tasks"]]),
    ...[...new Set([choice.task, ...ids].filter(Boolean))].map((id) => [id, `Task ${id}`]),
  ];
  const attempts = [
    ...new Set(tasks.filter((each) => !job.array || each.id === task).map((each) => each.attempt)),
  ].sort((a, b) => b - a);
  const controls = h(
    "div.row.push",
    queryBox("Search the output", "find", query.find),
    (job.replicas > 1 || job.array) && chooser("Task", "task", task, taskChoices, { ...NO_PLACE, attempt: null }),
    attempts.length > 1 &&
      chooser(
        "Attempt",
        "attempt",
        query.attempt ?? "",
        [["", "Latest attempt"], ...attempts.map((each) => [`${each}`, `Attempt ${each}`])],
        NO_PLACE,
      ),
    button("Download", "the output", () => act(() => download(`/v1/${job.name}:signLogLink`, choice))),
  );
  return card("Output", controls, h("div.output", { "data-key": key, "data-unmanaged": true }));
}

export const showTask = (task, attempt) => ({ ...NO_PLACE, find: null, task, attempt });
