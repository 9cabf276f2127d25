// Steering jobs, one or several at a time.

import { call } from "./api.js";
import { confirmDialog } from "./dialogs.js";
import { counted, titleOf } from "./format.js";
import { act, button } from "./actions.js";
import { openEditForm } from "./job-edit-form.js";
import { openSubmitForm } from "./job-submit-form.js";
import { mayChange, maySubmit, owns } from "./rights.js";

// For the plugins that serve a web page.
const OPEN_LABELS = new Map([
  ["notebook", "Open JupyterLab"],
  ["tensorboard", "Open TensorBoard"],
]);
const MAX_TITLE_IN_DIALOG = 200;

const post = (job, verb) => call("POST", `/v1/${job.name}:${verb}`);
const canCancel = (job) => !job.endTime;
const canRetry = (job) => Boolean(job.endTime) && (job.state !== "SUCCEEDED" || job.arrayStatus?.failed > 0);

export const isSelectable = (me, job) => mayChange(me, job) && (canCancel(job) || canRetry(job));

export function updateJob(job, changes) {
  act(() => call("PATCH", `/v1/${job.name}`, changes), `Job ${job.id} has been changed.`);
}

// For the job's row in the queue.
export function rowButtons(me, job) {
  if (!mayChange(me, job)) return null;
  return [canCancel(job) && [editButton(job), cancelButton(job)], canRetry(job) && retryButton(job)];
}

// For the job's own page.
export function pageButtons(me, job) {
  const submitCopy = () => act(() => openSubmitForm(me, job));
  return [
    job.state === "RUNNING" && owns(me, job) && openButton(job),
    maySubmit(me) && button("Submit a copy", null, submitCopy),
    rowButtons(me, job),
    job.endTime && mayChange(me, job) && [editButton(job), deleteButton(job)],
  ];
}

function openButton(job) {
  const label = OPEN_LABELS.get(job.plugin?.type);
  async function openInNewTab() {
    const { url } = await post(job, "open");
    window.open(url, "_blank", "noopener");
  }
  return label && button(label, null, () => act(openInNewTab), "primary");
}

function editButton(job) {
  const edit = () => act(() => openEditForm(job));
  return button("Edit", `job ${job.id}`, edit);
}

function retryButton(job) {
  const retry = () => act(() => post(job, "retry"), `Job ${job.id} is queued again.`);
  return button("Retry", `job ${job.id}`, retry);
}

function cancelButton(job) {
  const confirmCancel = () =>
    confirmDialog({
      title: `Cancel job ${job.id}?`,
      consequence: titleOf(job).slice(0, MAX_TITLE_IN_DIALOG),
      confirmLabel: "Cancel the job",
      onConfirm: () => post(job, "cancel"),
    });
  return button("Cancel", `job ${job.id}`, confirmCancel, "danger");
}

function deleteButton(job) {
  const confirmDelete = () =>
    confirmDialog({
      title: `Delete job ${job.id}?`,
      consequence: "Its logs and its output folder go with it.",
      confirmLabel: "Delete the job",
      async onConfirm() {
        await call("DELETE", `/v1/${job.name}`);
        location.hash = "#/queue?show=ended";
      },
    });
  return button("Delete", `job ${job.id}`, confirmDelete, "danger");
}

// For the jobs that are ticked in the queue. `onDone` is called with each job that has been dealt with.
export function selectionButtons(jobs, onDone) {
  const cancellable = jobs.filter(canCancel);
  const retryable = jobs.filter(canRetry);
  const cancelLabel = `Cancel ${counted(cancellable.length, "job")}`;
  const confirmCancel = () =>
    confirmDialog({
      title: `${cancelLabel}?`,
      consequence: cancellable.map((job) => job.id).join(", "),
      confirmLabel: "Cancel them",
      onConfirm: () => postToEach(cancellable, "cancel", onDone),
    });
  const retry = () => act(() => postToEach(retryable, "retry", onDone), "They are queued again.");
  return [
    cancellable.length > 0 && button(cancelLabel, null, confirmCancel, "danger"),
    retryable.length > 0 && button(`Retry ${counted(retryable.length, "job")}`, null, retry),
  ];
}

// One refusal does not stop the others.
async function postToEach(jobs, verb, onDone) {
  const problems = [];
  for (const job of jobs) {
    try {
      await post(job, verb);
      onDone(job);
    } catch (error) {
      problems.push(`Job ${job.id}: ${error.message}`);
    }
  }
  if (problems.length) throw new Error(`${problems.length} of ${jobs.length} were refused. ${problems[0]}`);
}
