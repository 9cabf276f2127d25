// Steering jobs, one or several at a time.

import { call } from "./api.js";
import { counted, titleOf } from "./format.js";
import { act, button, confirm } from "./forms.js";
import { editJob, submitJob } from "./job-forms.js";
import { mayChange, maySubmit, owns } from "./rights.js";

const PAGES = { notebook: "Open JupyterLab", tensorboard: "Open TensorBoard" };

const post = (job, verb) => call("POST", `/v1/${job.name}:${verb}`);
const canCancel = (job) => !job.endTime;
const canRetry = (job) => Boolean(job.endTime) && (job.state !== "SUCCEEDED" || job.arrayStatus?.failed > 0);

export const update = (job, changes) =>
  act(() => call("PATCH", `/v1/${job.name}`, changes), `Job ${job.id} has been changed.`);
export const isSelectable = (me, job) => mayChange(me, job) && (canCancel(job) || canRetry(job));

export function rowButtons(me, job) {
  const subject = `job ${job.id}`;
  return (
    mayChange(me, job) && [
      canCancel(job) && button("Edit", subject, () => act(() => editJob(job))),
      canCancel(job) &&
        button(
          "Cancel",
          subject,
          () =>
            confirm(`Cancel job ${job.id}?`, "Cancel the job", titleOf(job).slice(0, 200), () => post(job, "cancel")),
          "danger",
        ),
      canRetry(job) && button("Retry", subject, () => act(() => post(job, "retry"), `Job ${job.id} is queued again.`)),
    ]
  );
}

export function pageButtons(me, job) {
  const subject = `job ${job.id}`;
  const openPage = () => act(async () => open((await post(job, "open")).url, "_blank", "noopener"));
  const remove = () =>
    confirm(`Delete job ${job.id}?`, "Delete the job", "Its logs and its output folder go with it.", async () => {
      await call("DELETE", `/v1/${job.name}`);
      location.hash = "#/queue?show=ended";
    });
  const page = Object.hasOwn(PAGES, job.plugin?.type) && PAGES[job.plugin.type];
  return [
    page && job.state === "RUNNING" && owns(me, job) && button(page, null, openPage, "primary"),
    maySubmit(me) && button("Submit a copy", null, () => act(() => submitJob(me, job))),
    rowButtons(me, job),
    job.endTime &&
      mayChange(me, job) && [
        button("Edit", subject, () => act(() => editJob(job))),
        button("Delete", subject, remove, "danger"),
      ],
  ];
}

// `done` is called with each job that has been dealt with.
export function buttonsForSeveral(jobs, done) {
  async function postEach(some, verb) {
    const problems = [];
    for (const job of some)
      await post(job, verb).then(
        () => done(job),
        (error) => problems.push(`Job ${job.id}: ${error.message}`),
      );
    if (problems.length) throw new Error(`${problems.length} of ${some.length} were refused. ${problems[0]}`);
  }
  const [active, ended] = [jobs.filter(canCancel), jobs.filter(canRetry)];
  const cancel = () =>
    confirm(`Cancel ${counted(active.length, "job")}?`, "Cancel them", active.map((job) => job.id).join(", "), () =>
      postEach(active, "cancel"),
    );
  return [
    active.length > 0 && button(`Cancel ${counted(active.length, "job")}`, null, cancel, "danger"),
    ended.length > 0 &&
      button(`Retry ${counted(ended.length, "job")}`, null, () =>
        act(() => postEach(ended, "retry"), "They are queued again."),
      ),
  ];
}
