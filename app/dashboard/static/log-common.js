// What the views of a log share.

import { h } from "./dom.js";
import { withQuery } from "./parts.js";

// How many bytes of a stream a view reads at a time.
export const PART_SIZE = 2 ** 16;

export const newLog = () => h("div.log", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Output" });
export const hasSeveralTasks = (job) => job.replicas > 1 || Boolean(job.array);
export const streamName = (job, { task, stream }) => (hasSeveralTasks(job) ? `task ${task}'s ${stream}` : stream);

export function linkToPlace({ attempt, task, stream, offset }, { isMarked = false } = {}) {
  return withQuery({ attempt, task, stream, at: offset, mark: isMarked && 1, find: null });
}

export const linkToEnd = () => withQuery({ stream: null, at: "end", mark: null });
