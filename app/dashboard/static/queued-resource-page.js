// One queued resource: what it asks for, its place in the queue, its nodes and its operations.

import { get, listAll, path } from "./api.js";
import { h } from "./dom.js";
import { clock, count, duration, lastPart, poolOf, projectOf, shortNames } from "./format.js";
import { operationsCard, ownersIn, queuedResourceButton, recentOperations } from "./node-parts.js";
import { card, eventsLink, factsCard, heading, link, ownerLabel, pill, statePill } from "./parts.js";
import { byName, table } from "./table.js";

const MAX_ENTRIES_READ = 1000;

export async function render({ me, parts: [project = "?", pool = "?", name = "?"] }) {
  const locationRoute = path("v2", "projects", project, "locations", pool);
  const resource = await get(locationRoute + path("queuedResources", name));
  const { state, failedData } = resource.state;
  const [owners, nodes, operations, waiting] = await Promise.all([
    ownersIn(project, pool, "QUEUED_RESOURCE"),
    listAll(`${locationRoute}/nodes`, "nodes"),
    recentOperations(locationRoute, `metadata.target = "${resource.name}"`),
    state === "WAITING_FOR_RESOURCES" && waitingCallout(resource),
  ]);
  const owner = owners.get(resource.name);
  const ownNodes = nodes.filter((node) => node.queuedResource === resource.name);
  return [
    heading(
      [h("span.quiet", "Queued resource "), lastPart(resource.name)],
      statePill(state),
      (resource.spot || resource.bestEffort) && pill("neutral", "Preemptible"),
      h("div.row.push", queuedResourceButton(me, resource.name, owner)),
    ),
    failedData &&
      h("div.callout.bad", { "data-key": "error" }, shortNames(failedData.error?.message ?? "It has failed.")),
    waiting,
    factsCard(factsOf(resource, owner)),
    nodesCard(ownNodes),
    operationsCard(operations),
  ];
}

async function waitingCallout(resource) {
  const pool = poolOf(resource.name);
  const { entries } = await get("/v1/queue", { pool, pageSize: MAX_ENTRIES_READ });
  const place = entries.filter((entry) => entry.state === "QUEUED").findIndex(({ name }) => name === resource.name);
  const queueLink = h("a", { href: `#/queue?${new URLSearchParams({ pool })}` }, `the queue of pool ${pool}`);
  const text = place < 0 ? ["It waits in ", queueLink, "."] : [`It is number ${count(place + 1)} in `, queueLink, "."];
  return h("div.callout.warn", { "data-key": "waiting" }, h("p", text));
}

function factsOf(resource, owner) {
  const { validAfterTime, validAfterDuration, validUntilTime, validUntilDuration, validInterval } =
    resource.queueingPolicy ?? {};
  const afterCreation = (seconds) => seconds && Date.parse(resource.createTime) + 1000 * parseFloat(seconds);
  const validFrom = validAfterTime ?? validInterval?.startTime ?? afterCreation(validAfterDuration);
  const validUntil = validUntilTime ?? validInterval?.endTime ?? afterCreation(validUntilDuration);
  const { maxRunDuration, terminationTime } = resource.runDuration ?? {};
  return [
    { label: "Owner", value: ownerLabel(owner) },
    { label: "Project", value: projectOf(resource.name) },
    { label: "Pool", value: poolOf(resource.name) },
    { label: "Asks for", value: resource.tpu.nodeSpec.map(describeRequest).join("\n") },
    { label: "Created", value: clock(resource.createTime) },
    { label: "Not before", value: validFrom && clock(validFrom) },
    { label: "Waits until", value: validUntil && clock(validUntil) },
    { label: "Runs for", value: maxRunDuration && duration(parseFloat(maxRunDuration)) },
    { label: "Runs until", value: terminationTime && clock(terminationTime) },
    { label: "Booking", value: resource.reservationName && lastPart(resource.reservationName) },
    { label: "History", value: eventsLink(resource.name) },
  ];
}

// The API's two versions name the same thing differently.
function describeRequest({ node, multisliceParams, multiNodeParams }) {
  const { nodeCount = 1 } = multisliceParams ?? multiNodeParams ?? {};
  return `${nodeCount} × ${node.acceleratorType}`;
}

function nodesCard(nodes) {
  const columns = [
    { label: "Node", cell: (node) => h("strong", link(node.name, lastPart(node.name))) },
    { label: "State", cell: (node) => statePill(node.state) },
    { label: "Type", cell: (node) => node.acceleratorType },
    { label: "Health", kind: "note", cell: (node) => shortNames(node.healthDescription ?? "") },
  ];
  return card("Nodes", null, nodes.length ? table(columns, nodes, byName) : h("p.quiet", "It has none now."));
}
