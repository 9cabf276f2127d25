// The fields that the forms for submitting and for changing a job both have.

import { asNumber, asText, checkField, linesField, numberField, textField } from "./fields.js";
import { duration, pairLines, SECONDS_PER_DAY, SECONDS_PER_HOUR, SECONDS_PER_MINUTE } from "./format.js";

const MAX_PRIORITY = 1000;

export function priorityField({ priority = 0 }) {
  const range = { min: -MAX_PRIORITY, max: MAX_PRIORITY };
  return numberField({ label: "Priority", name: "priority", value: priority, required: true, ...range });
}

export function timeLimitField(job) {
  return textField({
    label: "Time limit",
    name: "timeLimit",
    value: job.timeLimit && exactDuration(parseFloat(job.timeLimit)),
    placeholder: "such as 90m",
  });
}

// As it can be typed, such as "1h30m". `duration` keeps only two units, so what needs more stays in seconds.
function exactDuration(seconds) {
  const smallestUnit = seconds >= SECONDS_PER_DAY ? SECONDS_PER_HOUR : SECONDS_PER_MINUTE;
  return seconds % smallestUnit === 0 ? duration(seconds).replace(" ", "") : `${seconds}s`;
}

export function labelsField(job) {
  return linesField({
    label: "Labels",
    name: "labels",
    value: pairLines(job.labels),
    placeholder: "team=vision",
  });
}

export function preemptibleField(job) {
  const label = "Preemptible: may start sooner, and gives way when asked";
  return checkField({ label, name: "preemptible", checked: job.preemptible });
}

export const parallelismField = (value) => numberField({ label: "Elements at once", name: "parallelism", value });

export function resourceFields({ slots = 1, deviceMemory, cpus, memory, model } = {}) {
  return [
    numberField({ label: "Devices for each task", name: "slots", value: slots, required: true }),
    textField({
      label: "Or a share of one GPU",
      name: "deviceMemory",
      value: deviceMemory,
      placeholder: "such as 10Gi",
    }),
    numberField({ label: "CPUs", name: "cpus", value: cpus, step: "any" }),
    textField({ label: "Memory", name: "memory", value: memory, placeholder: "such as 16Gi" }),
    textField({ label: "Device model", name: "model", value: model, placeholder: "any" }),
  ];
}

// The filter has no field, so it is kept from the resources that the job had.
export function resourcesFrom(typed, previous) {
  return {
    filter: previous?.filter,
    slots: Number(typed.slots),
    deviceMemory: asText(typed.deviceMemory),
    cpus: asNumber(typed.cpus),
    memory: asText(typed.memory),
    model: asText(typed.model),
  };
}
