// Leases on devices: nodes, and the queued resources that wait to become nodes.

import { listAll, get, path } from "./api.js";
import { h } from "./dom.js";
import { elapsed, lastPart, poolOf, projectOf, shortNames } from "./format.js";
import { act, ask, button, checkField, confirm, field, linesField, options, projectField, textField } from "./forms.js";
import {
  isPreemptible,
  nodeButtons,
  operate,
  operationsCard,
  ownersIn,
  scriptWarning,
  workersOf,
  working,
} from "./node-parts.js";
import { ownerLabel, card, empty, heading, link, pill, statePill, table } from "./parts.js";
import { mayChange, maySubmit } from "./rights.js";

const EVERYWHERE = "/v2/projects/-/locations/-";

export async function render({ me, visit }) {
  const [nodes, queued, owners, { operations }] = await Promise.all([
    listAll(`${EVERYWHERE}/nodes`, "nodes"),
    listAll(`${EVERYWHERE}/queuedResources`, "queuedResources"),
    Promise.all(["NODE", "QUEUED_RESOURCE"].map((kind) => ownersIn("-", "-", kind))).then(
      (maps) => new Map(maps.flatMap((map) => [...map])),
    ),
    get(`${EVERYWHERE}/operations`, { orderBy: "metadata.createTime desc", pageSize: 15 }),
  ]);
  const workers = await readWorkers(nodes, (visit.workers ??= new Map()));
  const busy = new Set(operations.filter((each) => !each.done).map((each) => each.metadata.target));
  const place = [
    ["Owner", ({ name }) => ownerLabel(owners.get(name))],
    ["Project", ({ name }) => projectOf(name)],
    ["Pool", ({ name }) => poolOf(name), "optional"],
    ["Age", ({ createTime }) => elapsed(createTime), "number"],
  ];
  const nodeColumns = [
    ["Node", (node) => h("strong", link(node.name, lastPart(node.name)))],
    ["State", (node) => [statePill(node.state), " ", scriptWarning(workers.get(node.name) ?? [])]],
    ["Type", (node) => [node.acceleratorType, isPreemptible(node) && [" ", pill("neutral", "Preemptible")]]],
    ...place,
    ["Health", (node) => (busy.has(node.name) ? working() : shortNames(node.healthDescription ?? "")), "note"],
    ["Actions", (node) => nodeButtons(me, node, owners.get(node.name)), "actions"],
  ];
  const remove = ({ name }) =>
    confirm(`Delete ${lastPart(name)}?`, "Delete it", "Any nodes that it has are deleted too.", () =>
      operate("DELETE", `/v2/${name}`, undefined, { force: true }),
    );
  const queuedColumns = [
    ["Name", ({ name }) => h("strong", lastPart(name))],
    ["State", (each) => [statePill(each.state.state), " ", shortNames(each.state.failedData?.error?.message ?? "")]],
    ["Type", (each) => each.tpu.nodeSpec.map((spec) => spec.node.acceleratorType).join(", ")],
    ...place,
    [
      "Actions",
      (each) =>
        mayChange(me, { name: each.name, account: owners.get(each.name) }) &&
        button("Delete", `queued resource ${lastPart(each.name)}`, () => remove(each), "danger"),
      "actions",
    ],
  ];
  return [
    heading("Nodes", maySubmit(me) && button("Create a node", null, () => act(() => create(me)), "primary push")),
    h(
      "section.card",
      { "data-key": "nodes" },
      nodes.length
        ? table(nodeColumns, nodes, (node) => node.name)
        : empty(
            "No nodes",
            "A node holds devices for you until you stop it. Create one here, with gcloud, or with ",
            h("code", "corral node create"),
          ),
    ),
    queued.length > 0 &&
      card(
        "Queued resources",
        null,
        table(queuedColumns, queued, (each) => each.name),
      ),
    operationsCard(operations),
  ];
}

// Each node takes a request, so a script that has ended is not asked about again while its node stays ready.
async function readWorkers(nodes, known) {
  const scripted = nodes.filter((node) => node.state === "READY" && node.metadata?.["startup-script"]);
  for (const name of known.keys()) if (!scripted.some((node) => node.name === name)) known.delete(name);
  const hasEnded = (node) =>
    known.get(node.name)?.length &&
    known.get(node.name).every((worker) => !["pending", "running"].includes(worker["startup-script-status"]));
  await Promise.all(
    scripted.filter((node) => !hasEnded(node)).map(async (node) => known.set(node.name, await workersOf(node))),
  );
  return known;
}

async function create(me) {
  const pools = (await listAll("/v1/pools", "pools")).map((pool) => lastPart(pool.name));
  const anyProject = Object.keys(me.projects)[0] ?? "default";
  const typesIn = (pool) =>
    listAll(path("v2", "projects", anyProject, "locations", pool, "acceleratorTypes"), "acceleratorTypes");
  const groups = await Promise.all(
    pools.map(async (pool) =>
      h("optgroup", { label: pool }, options((await typesIn(pool)).map(({ type }) => [`${pool} ${type}`, type]))),
    ),
  );
  const content = [
    textField("Name", "name", null, "dev", { required: true }),
    field("Type", h("select", { name: "type", required: true }, groups)),
    textField("Runtime version", "runtimeVersion", "host", null, { required: true }),
    projectField(me),
    linesField("Startup script", "script", null, "optional", { rows: 3 }),
    checkField("Preemptible: gives way to any job", "preemptible"),
    checkField("Queue for devices if none are free", "queued"),
  ];
  ask("Create a node", "Create", content, ({ name, type, runtimeVersion, project, script, preemptible, queued }) => {
    const [pool, acceleratorType] = type.split(" ");
    const location = path("v2", "projects", project, "locations", pool);
    const node = {
      acceleratorType,
      runtimeVersion,
      metadata: script ? { "startup-script": script.replaceAll("\r\n", "\n") } : null,
    };
    if (queued)
      return operate(
        "POST",
        `${location}/queuedResources`,
        { tpu: { nodeSpec: [{ nodeId: name, node }] }, spot: preemptible && {} },
        { queuedResourceId: name },
      );
    return operate(
      "POST",
      `${location}/nodes`,
      { ...node, schedulingConfig: preemptible && { preemptible: true } },
      { nodeId: name },
    );
  });
}
