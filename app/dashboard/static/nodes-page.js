// Leases on devices: nodes, and the queued resources that wait to become nodes.

import { listAll } from "./api.js";
import { h } from "./dom.js";
import { elapsed, lastPart, poolOf, projectOf, shortNames } from "./format.js";
import { act, button } from "./actions.js";
import { openNodeForm } from "./node-form.js";
import {
  busyBar,
  isPreemptible,
  nodeButtons,
  operationsCard,
  ownersIn,
  queuedResourceButton,
  recentOperations,
  startupScriptPill,
  workersOf,
} from "./node-parts.js";
import { card, empty, heading, link, ownerLabel, pill, statePill, untitledCard } from "./parts.js";
import { maySubmit } from "./rights.js";
import { byName, table } from "./table.js";

const EVERYWHERE = "/v2/projects/-/locations/-";

export async function render({ me, visit }) {
  const [nodes, queuedResources, nodeOwners, queuedOwners, operations] = await Promise.all([
    listAll(`${EVERYWHERE}/nodes`, "nodes"),
    listAll(`${EVERYWHERE}/queuedResources`, "queuedResources"),
    ownersIn("-", "-", "NODE"),
    ownersIn("-", "-", "QUEUED_RESOURCE"),
    recentOperations(EVERYWHERE),
  ]);
  visit.workersByNode ??= new Map();
  await updateWorkers(visit.workersByNode, nodes);

  const create = () => act(() => openNodeForm(me));
  return [
    heading("Nodes", maySubmit(me) && button("Create a node", null, create, "primary push")),
    nodesCard(me, nodes, { owners: nodeOwners, workersByNode: visit.workersByNode, operations }),
    queuedResources.length > 0 && queuedResourcesCard(me, queuedResources, queuedOwners),
    operationsCard(operations),
  ];
}

// Keeps the workers of each ready node that has a startup script. Each node takes a request, so a script that has
// ended is not asked about again while its node stays ready.
async function updateWorkers(workersByNode, nodes) {
  const scripted = nodes.filter((node) => node.state === "READY" && node.metadata?.["startup-script"]);
  for (const name of workersByNode.keys()) {
    if (!scripted.some((node) => node.name === name)) workersByNode.delete(name);
  }
  const unfinished = scripted.filter((node) => !hasScriptEnded(workersByNode.get(node.name)));
  await Promise.all(unfinished.map(async (node) => workersByNode.set(node.name, await workersOf(node))));
}

function hasScriptEnded(workers = []) {
  const isUnfinished = (worker) => ["pending", "running"].includes(worker["startup-script-status"]);
  return workers.length > 0 && !workers.some(isUnfinished);
}

function sharedColumns(owners) {
  return [
    { label: "Owner", cell: ({ name }) => ownerLabel(owners.get(name)) },
    { label: "Project", kind: "value", cell: ({ name }) => projectOf(name) },
    { label: "Pool", kind: "optional", cell: ({ name }) => poolOf(name) },
    { label: "Age", kind: "number", cell: ({ createTime }) => elapsed(createTime) },
  ];
}

function nodesCard(me, nodes, { owners, workersByNode, operations }) {
  if (!nodes.length) {
    const advice = "A node holds devices for you until you stop it. Create one here, with gcloud, or with ";
    return untitledCard("nodes", empty("No nodes", advice, h("code", "corral node create")));
  }
  const isBusy = (node) => operations.some(({ done, metadata }) => !done && metadata.target === node.name);
  const stateCell = (node) => [statePill(node.state), " ", startupScriptPill(workersByNode.get(node.name) ?? [])];
  const typeCell = (node) => [node.acceleratorType, isPreemptible(node) && [" ", pill("neutral", "Preemptible")]];
  const healthCell = (node) => (isBusy(node) ? busyBar() : shortNames(node.healthDescription ?? ""));
  const columns = [
    { label: "Node", cell: (node) => h("strong", link(node.name, lastPart(node.name))) },
    { label: "State", cell: stateCell },
    { label: "Type", cell: typeCell },
    ...sharedColumns(owners),
    { label: "Health", kind: "note", cell: healthCell },
    { label: "Actions", kind: "actions", cell: (node) => nodeButtons(me, node, owners.get(node.name)) },
  ];
  return untitledCard("nodes", table(columns, nodes, byName));
}

function queuedResourcesCard(me, queuedResources, owners) {
  const stateCell = ({ state }) => [statePill(state.state), " ", shortNames(state.failedData?.error?.message ?? "")];
  const columns = [
    { label: "Name", cell: ({ name }) => h("strong", link(name, lastPart(name))) },
    { label: "State", cell: stateCell },
    { label: "Type", cell: ({ tpu }) => tpu.nodeSpec.map((spec) => spec.node.acceleratorType).join(", ") },
    ...sharedColumns(owners),
    { label: "Actions", kind: "actions", cell: ({ name }) => queuedResourceButton(me, name, owners.get(name)) },
  ];
  return card("Queued resources", null, table(columns, queuedResources, byName));
}
