// One node: its workers, scripts, symptoms and operations.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { clock, lastPart, pairLines, poolOf, projectOf, sentenceCase, shortNames } from "./format.js";
import {
  isPreemptible,
  nodeButtons,
  operationsCard,
  ownersIn,
  recentOperations,
  startupScriptPill,
  workersOf,
} from "./node-parts.js";
import { scriptCards, scriptsOf, scriptTitle } from "./node-scripts.js";
import { card, eventsLink, factsCard, heading, link, ownerLabel, pill, statePill } from "./parts.js";
import { owns } from "./rights.js";
import { table } from "./table.js";

export async function render({ me, parts: [project = "?", pool = "?", name = "?"], query, visit }) {
  const locationRoute = path("v2", "projects", project, "locations", pool);
  const node = await get(locationRoute + path("nodes", name));
  const [owners, workers, operations] = await Promise.all([
    ownersIn(project, pool),
    workersOf(node),
    recentOperations(locationRoute, `metadata.target = "${node.name}"`),
  ]);
  const scripts = await scriptCards(node, workers, query, visit);
  const owner = owners.get(node.name);
  return [
    heading(
      [h("span.quiet", "Node "), lastPart(node.name)],
      statePill(node.state),
      startupScriptPill(workers),
      isPreemptible(node) && pill("neutral", "Preemptible"),
      h("div.row.push", nodeButtons(me, node, owner)),
    ),
    node.healthDescription && h("div.callout.warn", { "data-key": "health" }, shortNames(node.healthDescription)),
    nodeFacts(me, node, owner),
    node.symptoms?.length > 0 && symptomsCard(node.symptoms),
    workers.length > 0 && workersCard(node, workers),
    scripts,
    operationsCard(operations),
  ];
}

function nodeFacts(me, node, owner) {
  const project = projectOf(node.name);
  const canLogIn = node.state === "READY" && owns(me, { name: node.name, account: owner });
  const projectOption = project === "default" ? "" : ` --project ${project}`;
  return factsCard([
    { label: "Owner", value: ownerLabel(owner) },
    { label: "Project", value: project },
    { label: "Pool", value: poolOf(node.name) },
    { label: "Type", value: node.acceleratorType },
    { label: "Runtime version", value: node.runtimeVersion },
    { label: "Created", value: clock(node.createTime) },
    { label: "Made by", value: node.queuedResource && link(node.queuedResource) },
    { label: "Disks", value: node.dataDisks?.map((disk) => lastPart(disk.sourceDisk)).join(", ") },
    { label: "Labels", value: pairLines(node.labels) },
    { label: "History", value: eventsLink(node.name) },
    { label: "Log in", value: canLogIn && h("code", `corral ssh ${lastPart(node.name)}${projectOption}`) },
  ]);
}

function symptomsCard(symptoms) {
  const columns = [
    { label: "Symptom", cell: (symptom) => sentenceCase(symptom.symptomType) },
    { label: "Worker", kind: "value", cell: (symptom) => symptom.workerId },
    { label: "Since", kind: "number", cell: (symptom) => clock(symptom.createTime) },
    { label: "Detail", kind: "note", cell: (symptom) => symptom.details },
  ];
  return card("Symptoms", null, table(columns, symptoms));
}

function workersCard(node, workers) {
  const scriptColumn = (script) => ({ label: scriptTitle(script), cell: (worker) => scriptState(worker, script) });
  const columns = [
    { label: "Worker", kind: "value", cell: (worker) => worker["worker-id"] },
    { label: "Host", cell: ({ host }) => host && h("a", { href: `#/hosts/${host}` }, host) },
    ...scriptsOf(node).map(scriptColumn),
    { label: "Devices", kind: "note", cell: ({ devices }) => devices?.replaceAll(",", ", ") },
  ];
  return card("Workers", null, table(columns, workers));
}

function scriptState(worker, script) {
  const status = worker[`${script}-script-status`];
  if (!status) return null;
  const exitCode = worker[`${script}-script-exit-code`];
  return [
    statePill(status.toUpperCase().replace("-", "_")),
    exitCode && exitCode !== "0" && h("span.quiet", ` with code ${exitCode}`),
  ];
}
