// Submitting and steering jobs.

import { call, path } from "./api.js";
import { h } from "./dom.js";
import { lastPart, titleOf } from "./format.js";
import { act, ask, field, mayChange, options, projectField } from "./parts.js";

export const update = (job, changes) => act(() => call("PATCH", `/v1/${job.name}`, changes), `Job ${job.id} has been changed.`);

export function priority(me, job) {
  if (job.endTime || !mayChange(me, job.account)) return job.priority;
  const onchange = (event) => event.target.reportValidity() && update(job, { priority: +event.target.value });
  return h("input", { type: "number", min: -1000, max: 1000, required: true, value: job.priority, "aria-label": `Priority of job ${job.id}`, onchange });
}

export function buttons(me, job) {
  const post = (verb) => call("POST", `/v1/${job.name}:${verb}`);
  const cancel = () => ask(`Cancel job ${job.id}?`, "Cancel the job", h("p.clip.quiet", titleOf(job)), () => post("cancel"));
  const retry = () => act(() => post("retry"), `Job ${job.id} is queued again.`);
  if (!mayChange(me, job.account)) return null;
  if (!job.endTime) return h("button.danger", { onclick: cancel, "aria-label": `Cancel job ${job.id}` }, "Cancel");
  return job.state !== "SUCCEEDED" && h("button", { onclick: retry, "aria-label": `Retry job ${job.id}` }, "Retry");
}

export function submit(me, pools) {
  const text = (name, placeholder) => h("input", { name, placeholder, autocomplete: "off" });
  const content = [
    field("Command", h("textarea", { name: "command", rows: 3, required: true, placeholder: "python train.py", spellcheck: "false" }), true),
    field("Name", text("displayName", "optional")),
    field("Folder", text("workingDirectory", "its own output folder")),
    field("Devices", h("input", { name: "slots", type: "number", min: 0, value: 1, required: true })),
    field("Time limit", text("timeLimit", "such as 90m; lets it start sooner")),
    field("Pool", h("select", { name: "pool" }, options(pools.map((pool) => [lastPart(pool.name)])))),
    projectField(me),
    field("Preemptible: may start sooner, and gives way when asked", h("input", { name: "preemptible", type: "checkbox" }), true),
  ];
  ask("Submit a job", "Submit", content, async ({ project, slots, timeLimit, preemptible, ...rest }) => {
    const body = { ...rest, resources: { slots: +slots }, timeLimit: timeLimit.trim() || null, preemptible: Boolean(preemptible) };
    location.hash = `#/jobs/${(await call("POST", path("v1", "projects", project, "jobs"), body)).id}`;
  });
}
