// The form that changes a job.

import { call, listAll } from "./api.js";
import { formDialog } from "./dialogs.js";
import {
  asNumber,
  asPairs,
  asText,
  asTime,
  checkField,
  numberField,
  onlyChanged,
  poolField,
  textField,
  timeField,
} from "./fields.js";
import {
  labelsField,
  parallelismField,
  preemptibleField,
  priorityField,
  resourceFields,
  resourcesFrom,
  timeLimitField,
} from "./job-fields.js";

const RESOURCE_FIELD_NAMES = ["slots", "deviceMemory", "cpus", "memory", "model"];

export async function openEditForm(job) {
  const pools = await listAll("/v1/pools", "pools");
  formDialog({
    title: `Change job ${job.id}`,
    submitLabel: "Save",
    content: editFields(job, pools),
    async onSubmit(typed, hasChanged) {
      const changes = changesFrom(typed, hasChanged, job);
      if (Object.keys(changes).length) await call("PATCH", `/v1/${job.name}`, changes);
    },
  });
}

// Only those that can still be changed in the job's state.
function editFields(job, pools) {
  const isActive = !job.endTime;
  return [
    isActive && [
      priorityField(job),
      timeLimitField(job),
      poolField(pools, job.pool),
      numberField({ label: "Weight under fair share", name: "weight", value: job.weight, step: "any" }),
      job.array && parallelismField(job.array.parallelism),
    ],
    job.state === "QUEUED" && [
      resourceFields(job.resources),
      timeField({ label: "Not before", name: "startAfter", value: job.startAfter }),
      textField({ label: "Reservation", name: "reservation", value: job.reservation }),
    ],
    labelsField(job),
    isActive && preemptibleField(job),
    checkField({ label: "Keep it, whatever the retention", name: "keep", checked: job.keep }),
  ];
}

function changesFrom(typed, hasChanged, job) {
  const settings = {
    priority: asNumber(typed.priority),
    timeLimit: asText(typed.timeLimit),
    pool: typed.pool,
    weight: asNumber(typed.weight),
    startAfter: asTime(typed.startAfter),
    reservation: asText(typed.reservation),
    preemptible: Boolean(typed.preemptible),
    keep: Boolean(typed.keep),
  };
  const changes = onlyChanged(settings, hasChanged);
  if (hasChanged("labels")) changes.labels = asPairs(typed.labels, "Labels");
  if (hasChanged("parallelism")) changes.array = { parallelism: Number(typed.parallelism) };
  if (RESOURCE_FIELD_NAMES.some(hasChanged)) changes.resources = resourcesFrom(typed, job.resources);
  return changes;
}
