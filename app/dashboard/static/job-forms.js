// The forms that submit and change a job.

import { listAll, call, get, newRequestId, path } from "./api.js";
import { h } from "./dom.js";
import { commandOf, duration, pairLines, projectOf } from "./format.js";
import {
  ask,
  asNumber,
  asPairs,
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
} from "./forms.js";

// What a copy takes from its original, beside the form's own fields.
const COPIED =
  "upload prepare inputs outputs volumes image hosts node worker priority weight plugin requeue limitWarning maxRetries stopSignal gracePeriod umask env notify keep".split(
    " ",
  );
const RESOURCES = ["slots", "deviceMemory", "cpus", "memory", "model"];
const PREEMPTIBLE = "Preemptible: may start sooner, and gives way when asked";

const limitField = (job) =>
  textField(
    "Time limit",
    "timeLimit",
    job.timeLimit && writtenLimit(parseFloat(job.timeLimit)),
    "such as 90m; lets it start sooner",
  );
const writtenLimit = (seconds) =>
  seconds % 60 || (seconds >= 86400 && seconds % 3600) ? `${seconds}s` : duration(seconds).replace(" ", "");

const resourceFields = ({ slots = 1, deviceMemory, cpus, memory, model } = {}) => [
  numberField("Devices for each task", "slots", slots, { required: true }),
  textField("Or a share of one GPU", "deviceMemory", deviceMemory, "such as 10Gi"),
  numberField("CPUs", "cpus", cpus, { step: "any" }),
  textField("Memory", "memory", memory, "such as 16Gi"),
  textField("Device model", "model", model, "any"),
];

function resourcesFrom(typed, earlier) {
  return {
    filter: earlier?.filter,
    slots: +typed.slots,
    deviceMemory: asText(typed.deviceMemory),
    cpus: asNumber(typed.cpus),
    memory: asText(typed.memory),
    model: asText(typed.model),
  };
}

// As on the command line, a value is a number only if that leaves its spelling as it is.
function gridFrom(typed) {
  const value = (text) => (text !== "" && Number.isFinite(+text) && String(+text) === text ? +text : text);
  const pairs = Object.entries(asPairs(typed, "Grid"));
  return pairs.length
    ? Object.fromEntries(pairs.map(([name, values]) => [name, values.split(",").map((each) => value(each.trim()))]))
    : null;
}

// An array's inputs are shown with its results, and not with the job.
async function inputsOf(job) {
  if (!job.array || job.array.grid) return null;
  const route = `/v1/${job.name}/results`;
  const hasInputs = "input" in (await get(route, { pageSize: 1 })).results[0].parameters;
  return hasInputs ? (await listAll(route, "results")).map((result) => result.parameters.input) : null;
}

export async function submitJob(me, earlier = {}) {
  const [pools, inputs] = await Promise.all([listAll("/v1/pools", "pools"), inputsOf(earlier)]);
  const requestId = newRequestId();
  const { array = {}, plugin } = earlier;
  const content = [
    earlier.id &&
      h(
        "p.quiet",
        `A copy of job ${earlier.id}, with its files and settings. It has neither its secrets nor the environment and input of the shell that submitted it, and waits for no other job.`,
      ),
    linesField("Command", "command", commandOf(earlier), "python train.py", { rows: 3, required: !plugin }),
    textField("Name", "displayName", earlier.displayName, "optional"),
    textField("Folder", "workingDirectory", earlier.workingDirectory, "its own output folder"),
    resourceFields(earlier.resources),
    !plugin &&
      !earlier.node &&
      numberField("Tasks that start together", "replicas", earlier.replicas ?? 1, { min: 1, required: true }),
    limitField(earlier),
    poolField(pools, earlier.pool),
    projectField(me, earlier.name && projectOf(earlier.name)),
    !inputs && numberField("Array size", "size", array.grid ? null : array.size, { min: 1 }),
    numberField("Elements at once", "parallelism", array.parallelism || null),
    !inputs && linesField("Or a grid, with {NAME} in the command", "grid", pairLines(array.grid), "rate=0.1,0.01"),
    linesField("Labels", "labels", pairLines(earlier.labels), "team=vision", { rows: 1 }),
    checkField(PREEMPTIBLE, "preemptible", earlier.preemptible),
  ];
  ask("Submit a job", "Submit", content, async (typed, hasChanged) => {
    const grid = hasChanged("grid") ? gridFrom(typed.grid) : array.grid;
    const size = asNumber(typed.size);
    const body = {
      ...Object.fromEntries(COPIED.map((name) => [name, earlier[name]])),
      // An unchanged list of words stays one, and is not read by a shell.
      command: hasChanged("command") ? typed.command.replaceAll("\r\n", "\n") : earlier.command,
      displayName: typed.displayName,
      workingDirectory: asText(typed.workingDirectory),
      resources: earlier.node ? null : resourcesFrom(typed, earlier.resources),
      replicas: asNumber(typed.replicas),
      timeLimit: asText(typed.timeLimit),
      pool: typed.pool,
      array:
        grid || size || inputs
          ? {
              ...array,
              size,
              grid,
              inputs,
              parallelism: asNumber(typed.parallelism),
              minSuccesses: hasChanged("size") || hasChanged("grid") ? null : array.minSuccesses,
              minSuccessRatio: null,
            }
          : null,
      labels: hasChanged("labels") ? asPairs(typed.labels, "Labels") : earlier.labels,
      preemptible: Boolean(typed.preemptible),
      requestId,
    };
    location.hash = `#/jobs/${(await call("POST", path("v1", "projects", typed.project, "jobs"), body)).id}`;
  });
}

export async function editJob(job) {
  const pools = await listAll("/v1/pools", "pools");
  const content = [
    !job.endTime && [
      numberField("Priority", "priority", job.priority, { min: -1000, max: 1000, required: true }),
      limitField(job),
      poolField(pools, job.pool),
      numberField("Weight under fair share", "weight", job.weight, { step: "any" }),
      job.array && numberField("Elements at once", "parallelism", job.array.parallelism),
    ],
    job.state === "QUEUED" && [
      resourceFields(job.resources),
      timeField("Not before", "startAfter", job.startAfter),
      textField("Reservation", "reservation", job.reservation),
    ],
    linesField("Labels", "labels", pairLines(job.labels), "team=vision"),
    !job.endTime && checkField(PREEMPTIBLE, "preemptible", job.preemptible),
    checkField("Keep it, whatever the retention", "keep", job.keep),
  ];
  ask(`Change job ${job.id}`, "Save", content, (typed, hasChanged) => {
    const settings = {
      priority: asNumber(typed.priority),
      timeLimit: asText(typed.timeLimit),
      pool: typed.pool,
      weight: asNumber(typed.weight),
      startAfter: asTime(typed.startAfter),
      reservation: asText(typed.reservation),
      labels: hasChanged("labels") && asPairs(typed.labels, "Labels"),
      preemptible: Boolean(typed.preemptible),
      keep: Boolean(typed.keep),
    };
    const changes = onlyChanged(settings, hasChanged);
    if (hasChanged("parallelism")) changes.array = { parallelism: +typed.parallelism };
    if (RESOURCES.some(hasChanged)) changes.resources = resourcesFrom(typed, job.resources);
    return Object.keys(changes).length && call("PATCH", `/v1/${job.name}`, changes);
  });
}
