// The form that submits a job, or a copy of an earlier one.

import { call, get, listAll, newRequestId, path } from "./api.js";
import { formDialog } from "./dialogs.js";
import { h } from "./dom.js";
import {
  asNumber,
  asPairs,
  asScript,
  asText,
  foldedFields,
  linesField,
  numberField,
  poolField,
  projectField,
  textField,
} from "./fields.js";
import { commandOf, pairLines, projectOf } from "./format.js";
import {
  labelsField,
  parallelismField,
  preemptibleField,
  priorityField,
  resourceFields,
  resourcesFrom,
  timeLimitField,
} from "./job-fields.js";

// What a copy takes from its original, beside the form's own fields.
const COPIED_SETTINGS = [
  "upload",
  "prepare",
  "inputs",
  "outputs",
  "volumes",
  "hosts",
  "node",
  "worker",
  "weight",
  "plugin",
  "requeue",
  "limitWarning",
  "maxRetries",
  "stopSignal",
  "gracePeriod",
  "umask",
  "notify",
  "keep",
];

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
    `A copy of job ${original.id}, with its files and settings. It lacks the environment and input of the shell ` +
    "that submitted that job, and waits for no other job.";
  return h("p.quiet", text);
}

function submitFields(me, pools, original, inputs) {
  const { displayName, workingDirectory, replicas = 1, plugin, node } = original;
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
  return [
    commandField,
    textField({ label: "Name", name: "displayName", value: displayName, placeholder: "optional" }),
    projectField(me, original.name && projectOf(original.name)),
    textField({ label: "Folder", name: "workingDirectory", value: workingDirectory, placeholder: "its output folder" }),
    h("h3", "Resources"),
    resourceFields(original.resources),
    // A plugin or a node sets the number of tasks by itself.
    !plugin && !node && replicasField,
    h("h3", "Scheduling"),
    poolField(pools, original.pool),
    timeLimitField(original),
    priorityField(original),
    preemptibleField(original),
    arrayFields(original, inputs),
    environmentFields(original),
  ];
}

function arrayFields({ array }, inputs) {
  const { grid, size, parallelism } = array ?? {};
  const gridField = linesField({
    label: "Or a grid, with {NAME} in the command",
    name: "grid",
    value: pairLines(grid),
    placeholder: "rate=0.1,0.01",
  });
  return foldedFields("Run it many times", Boolean(array), [
    !inputs && numberField({ label: "Array size", name: "size", value: grid ? null : size, min: 1 }),
    parallelismField(parallelism || null),
    !inputs && gridField,
  ]);
}

function environmentFields(original) {
  const { env = {}, secretNames = [], labels = {}, image } = original;
  const variables = pairLines(Object.fromEntries(Object.entries(env).filter(fitsOnALine)));
  // The server never gives a secret's value back, so a copy asks for it again.
  const secrets = secretNames.map((name) => `${name}=`).join("\n");
  return foldedFields(
    "Variables, secrets, image and labels",
    Boolean(variables || secrets || image || pairLines(labels)),
    [
      linesField({ label: "Variables", name: "env", value: variables, placeholder: "SEED=1" }),
      linesField({ label: "Secrets", name: "secrets", value: secrets, placeholder: "HF_TOKEN=…", autocomplete: "off" }),
      textField({ label: "Container image", name: "image", value: image, placeholder: "none" }),
      labelsField(original),
    ],
  );
}

// Whether a variable would be read back from its field as it is. The others are not shown, and are copied unchanged.
const fitsOnALine = ([, value]) => value === value.trim() && !/[\r\n]/.test(value);

function secretsFrom(typed) {
  const secrets = asPairs(typed, "Secrets");
  const missing = Object.keys(secrets).find((name) => !secrets[name]);
  if (missing) throw new Error(`Secrets: ${missing} has no value. Type one, or remove its line.`);
  return secrets;
}

function jobFrom(typed, hasChanged, original) {
  const hiddenVariables = Object.entries(original.env ?? {}).filter((variable) => !fitsOnALine(variable));
  return {
    ...Object.fromEntries(COPIED_SETTINGS.map((name) => [name, original[name]])),
    // An unchanged list of words stays one, and is not read by a shell.
    command: hasChanged("command") ? asScript(typed.command) : original.command,
    displayName: typed.displayName,
    workingDirectory: asText(typed.workingDirectory),
    resources: original.node ? null : resourcesFrom(typed, original.resources),
    replicas: asNumber(typed.replicas),
    pool: typed.pool,
    timeLimit: asText(typed.timeLimit),
    priority: asNumber(typed.priority),
    preemptible: Boolean(typed.preemptible),
    env: { ...Object.fromEntries(hiddenVariables), ...asPairs(typed.env, "Variables") },
    secrets: secretsFrom(typed.secrets),
    image: asText(typed.image),
    labels: hasChanged("labels") ? asPairs(typed.labels, "Labels") : original.labels,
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
