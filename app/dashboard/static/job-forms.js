// The forms that submit and change a job.

import { call, get, listAll, newRequestId, path } from "./api.js";
import { formDialog } from "./dialogs.js";
import { h } from "./dom.js";
import {
  asNumber,
  asPairs,
  asScript,
  asText,
  asTime,
  checkField,
  linesField,
  numberField,
  onlyChanged,
  poolField,
  projectField,
  textField,
  timeField,
} from "./fields.js";
import {
  commandOf,
  duration,
  pairLines,
  projectOf,
  SECONDS_PER_DAY,
  SECONDS_PER_HOUR,
  SECONDS_PER_MINUTE,
} from "./format.js";

// What a copy takes from its original, beside the form's own fields.
const COPIED_SETTINGS = [
  "upload",
  "prepare",
  "inputs",
  "outputs",
  "volumes",
  "image",
  "hosts",
  "node",
  "worker",
  "priority",
  "weight",
  "plugin",
  "requeue",
  "limitWarning",
  "maxRetries",
  "stopSignal",
  "gracePeriod",
  "umask",
  "env",
  "notify",
  "keep",
];
const RESOURCE_FIELD_NAMES = ["slots", "deviceMemory", "cpus", "memory", "model"];
const MAX_PRIORITY = 1000;

// Fields that both forms have

function timeLimitField(job) {
  return textField({
    label: "Time limit",
    name: "timeLimit",
    value: job.timeLimit && exactDuration(parseFloat(job.timeLimit)),
    placeholder: "such as 90m; lets it start sooner",
  });
}

// As it can be typed, such as "1h30m". `duration` keeps only two units, so what needs more stays in seconds.
function exactDuration(seconds) {
  const smallestUnit = seconds >= SECONDS_PER_DAY ? SECONDS_PER_HOUR : SECONDS_PER_MINUTE;
  return seconds % smallestUnit === 0 ? duration(seconds).replace(" ", "") : `${seconds}s`;
}

function labelsField(job, rows) {
  return linesField({
    label: "Labels",
    name: "labels",
    value: pairLines(job.labels),
    placeholder: "team=vision",
    rows,
  });
}

function preemptibleField(job) {
  const label = "Preemptible: may start sooner, and gives way when asked";
  return checkField({ label, name: "preemptible", checked: job.preemptible });
}

const parallelismField = (value) => numberField({ label: "Elements at once", name: "parallelism", value });

function resourceFields({ slots = 1, deviceMemory, cpus, memory, model } = {}) {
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
function resourcesFrom(typed, previous) {
  return {
    filter: previous?.filter,
    slots: Number(typed.slots),
    deviceMemory: asText(typed.deviceMemory),
    cpus: asNumber(typed.cpus),
    memory: asText(typed.memory),
    model: asText(typed.model),
  };
}

// Submitting

// With an `original`, the form starts as a copy of that job.
export async function openSubmitForm(me, original = {}) {
  const [pools, inputs] = await Promise.all([listAll("/v1/pools", "pools"), arrayInputsOf(original)]);
  const requestId = newRequestId();
  formDialog({
    title: "Submit a job",
    submitLabel: "Submit",
    content: [original.id && copyNote(original), submitFields(me, pools, original, inputs)],
    async onSubmit(typed, hasChanged) {
      const body = {
        ...jobFrom(typed, hasChanged, original),
        array: arrayFrom(typed, hasChanged, original.array ?? {}, inputs),
        requestId,
      };
      const job = await call("POST", path("v1", "projects", typed.project, "jobs"), body);
      location.hash = `#/jobs/${job.id}`;
    },
  });
}

// The list of inputs that an array runs over, or null. The API shows it with the results, and not with the job.
async function arrayInputsOf(job) {
  if (!job.array || job.array.grid) return null;
  const route = `/v1/${job.name}/results`;
  const firstPage = await get(route, { pageSize: 1 });
  const hasInputs = "input" in firstPage.results[0].parameters;
  if (!hasInputs) return null;
  const results = await listAll(route, "results");
  return results.map((result) => result.parameters.input);
}

function copyNote(original) {
  const text =
    `A copy of job ${original.id}, with its files and settings. It has neither its secrets nor the environment and ` +
    "input of the shell that submitted it, and waits for no other job.";
  return h("p.quiet", text);
}

function submitFields(me, pools, original, inputs) {
  const { displayName, workingDirectory, replicas = 1, array = {}, plugin, node } = original;
  const commandField = linesField({
    label: "Command",
    name: "command",
    value: commandOf(original),
    placeholder: "python train.py",
    rows: 3,
    required: !plugin,
  });
  const replicasField = numberField({
    label: "Tasks that start together",
    name: "replicas",
    value: replicas,
    min: 1,
    required: true,
  });
  const gridField = linesField({
    label: "Or a grid, with {NAME} in the command",
    name: "grid",
    value: pairLines(array.grid),
    placeholder: "rate=0.1,0.01",
  });
  return [
    commandField,
    textField({ label: "Name", name: "displayName", value: displayName, placeholder: "optional" }),
    textField({
      label: "Folder",
      name: "workingDirectory",
      value: workingDirectory,
      placeholder: "its own output folder",
    }),
    resourceFields(original.resources),
    // A plugin or a node sets the number of tasks by itself.
    !plugin && !node && replicasField,
    timeLimitField(original),
    poolField(pools, original.pool),
    projectField(me, original.name && projectOf(original.name)),
    !inputs && numberField({ label: "Array size", name: "size", value: array.grid ? null : array.size, min: 1 }),
    parallelismField(array.parallelism || null),
    !inputs && gridField,
    labelsField(original, 1),
    preemptibleField(original),
  ];
}

function jobFrom(typed, hasChanged, original) {
  return {
    ...Object.fromEntries(COPIED_SETTINGS.map((name) => [name, original[name]])),
    // An unchanged list of words stays one, and is not read by a shell.
    command: hasChanged("command") ? asScript(typed.command) : original.command,
    displayName: typed.displayName,
    workingDirectory: asText(typed.workingDirectory),
    resources: original.node ? null : resourcesFrom(typed, original.resources),
    replicas: asNumber(typed.replicas),
    timeLimit: asText(typed.timeLimit),
    pool: typed.pool,
    labels: hasChanged("labels") ? asPairs(typed.labels, "Labels") : original.labels,
    preemptible: Boolean(typed.preemptible),
  };
}

// Null for a job that is no array.
function arrayFrom(typed, hasChanged, originalArray, inputs) {
  const grid = hasChanged("grid") ? gridFrom(typed.grid) : originalArray.grid;
  const size = asNumber(typed.size);
  if (!grid && !size && !inputs) return null;
  const isResized = hasChanged("size") || hasChanged("grid");
  return {
    ...originalArray,
    size,
    grid,
    inputs,
    parallelism: asNumber(typed.parallelism),
    minSuccesses: isResized ? null : originalArray.minSuccesses,
    minSuccessRatio: null,
  };
}

// Reads lines of NAME=VALUE,VALUE.
function gridFrom(typed) {
  const pairs = Object.entries(asPairs(typed, "Grid"));
  if (!pairs.length) return null;
  return Object.fromEntries(pairs.map(([name, values]) => [name, values.split(",").map(gridValue)]));
}

// As on the command line, a value is a number only if that leaves its spelling as it is.
function gridValue(typed) {
  const text = typed.trim();
  const value = Number(text);
  return Number.isFinite(value) && String(value) === text ? value : text;
}

// Changing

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
  const priorityRange = { min: -MAX_PRIORITY, max: MAX_PRIORITY };
  return [
    isActive && [
      numberField({ label: "Priority", name: "priority", value: job.priority, required: true, ...priorityRange }),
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
    labelsField(job, 2),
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
