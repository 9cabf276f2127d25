// What the list of nodes, a node's page and a queued resource's page share.

import { call, get, listAll, path } from "./api.js";
import { confirmDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { clock, elapsed, lastPart, sentenceCase, shortNames } from "./format.js";
import { act, button } from "./actions.js";
import { card, pill, statePill } from "./parts.js";
import { mayChange } from "./rights.js";
import { byName, table } from "./table.js";

const OPERATIONS_SHOWN = 15;

export const isPreemptible = ({ schedulingConfig }) => Boolean(schedulingConfig?.preemptible || schedulingConfig?.spot);

// A moving bar, for an operation that has not finished.
export const busyBar = () =>
  h("div.meter.busy", { role: "progressbar", "aria-label": "In progress", style: { width: "140px" } }, h("i"));

// Maps each resource's name to its account, since Google's messages have no place for an owner.
// `kind` is "NODE", which is the default, or "QUEUED_RESOURCE".
export async function ownersIn(project, pool, kind) {
  const owners = await listAll(path("v1", "projects", project, "locations", pool, "owners"), "owners", { kind });
  return new Map(owners.map(({ name, account }) => [name, account]));
}

// For each worker, what Corral says of it, such as `host` and `startup-script-status`. Empty if that cannot be read.
export async function workersOf(node) {
  const route = `/v2/${node.name}:getGuestAttributes`;
  const { guestAttributes = [] } = await call("POST", route, { queryPath: "corral/" }).catch(() => ({}));
  return guestAttributes.map(({ queryValue }) => {
    const items = queryValue?.items ?? [];
    return Object.fromEntries(items.map(({ key, value }) => [key, value]));
  });
}

// Says if the startup script has gone wrong on any worker, or still runs on any.
export function startupScriptPill(workers) {
  const statuses = new Set(workers.map((worker) => worker["startup-script-status"]));
  const failure = ["failed", "timed-out", "interrupted"].find((status) => statuses.has(status));
  if (failure) return pill("bad", `Startup script ${failure.replace("-", " ")}`);
  return statuses.has("running") && pill("info", "Startup script runs");
}

// Like `call`, for a route that starts a long-running operation. The request is accepted even if the operation fails
// at once, as it does when no devices are free, so this waits a moment for such a failure and throws it.
export async function startOperation(method, route, body, query) {
  let operation = await call(method, route, body, query);
  if (!operation.done) operation = await call("POST", `/v2/${operation.name}:wait`, { timeout: "1s" });
  if (operation.error) throw new Error(shortNames(operation.error.message));
}

export function nodeButtons(me, node, owner) {
  if (!mayChange(me, { name: node.name, account: owner })) return null;
  const name = lastPart(node.name);
  return [
    ["STOPPED", "PREEMPTED"].includes(node.state) && button("Start", name, () => startNode(node)),
    node.state === "READY" && button("Stop", name, () => stopNode(node)),
    node.state !== "DELETING" && button("Delete", name, () => deleteNode(node), "danger"),
  ];
}

function startNode(node) {
  act(() => startOperation("POST", `/v2/${node.name}:start`));
}

function stopNode(node) {
  confirmDialog({
    title: `Stop ${lastPart(node.name)}?`,
    consequence: "Its jobs end and its devices are freed. Its files stay.",
    confirmLabel: "Stop the node",
    onConfirm: () => startOperation("POST", `/v2/${node.name}:stop`),
  });
}

function deleteNode(node) {
  confirmDialog({
    title: `Delete ${lastPart(node.name)}?`,
    consequence: "Its jobs end and its home folders are removed. Its disks stay.",
    confirmLabel: "Delete the node",
    async onConfirm() {
      await startOperation("DELETE", `/v2/${node.name}`);
      location.hash = "#/nodes";
    },
  });
}

export function queuedResourceButton(me, name, owner) {
  if (!mayChange(me, { name, account: owner })) return null;
  return button("Delete", `queued resource ${lastPart(name)}`, () => deleteQueuedResource(name), "danger");
}

function deleteQueuedResource(name) {
  confirmDialog({
    title: `Delete ${lastPart(name)}?`,
    consequence: "Any nodes that it has are deleted too.",
    confirmLabel: "Delete it",
    async onConfirm() {
      await startOperation("DELETE", `/v2/${name}`, undefined, { force: true });
      location.hash = "#/nodes";
    },
  });
}

// The newest first.
export async function recentOperations(locationRoute, filter) {
  const listing = { filter, orderBy: "metadata.createTime desc", pageSize: OPERATIONS_SHOWN };
  const { operations } = await get(`${locationRoute}/operations`, listing);
  return operations;
}

export function operationsCard(operations) {
  if (!operations.length) return null;
  const columns = [
    { label: "Operation", cell: operationTitle },
    { label: "Began", kind: "number", cell: ({ metadata }) => clock(metadata.createTime) },
    { label: "Took", kind: "number", cell: ({ metadata }) => elapsed(metadata.createTime, metadata.endTime) },
    { label: "Result", kind: "note", cell: operationResult },
  ];
  return card("Recent operations", null, table(columns, operations, byName));
}

// Such as "Start dev". The verb comes in camel case.
function operationTitle({ metadata }) {
  const words = metadata.verb.replace(/[A-Z]/g, " $&");
  return `${sentenceCase(words)} ${lastPart(metadata.target)}`;
}

function operationResult({ done, error }) {
  if (!done) return busyBar();
  return [statePill(error ? "FAILED" : "SUCCEEDED"), " ", shortNames(error?.message ?? "")];
}
