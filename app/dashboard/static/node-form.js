// The form that creates a node, now or through a queued resource.

import { listAll, path } from "./api.js";
import { formDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { asScript, checkField, field, linesField, options, projectField, textField } from "./fields.js";
import { lastPart } from "./format.js";
import { startOperation } from "./node-parts.js";

export async function openNodeForm(me) {
  formDialog({
    title: "Create a node",
    submitLabel: "Create",
    content: [
      textField({ label: "Name", name: "name", placeholder: "dev", required: true }),
      await typeField(me),
      textField({ label: "Runtime version", name: "runtimeVersion", value: "host", required: true }),
      projectField(me),
      linesField({ label: "Startup script", name: "script", placeholder: "optional", rows: 3 }),
      checkField({ label: "Preemptible: gives way to any job", name: "preemptible" }),
      checkField({ label: "Queue for devices if none are free", name: "queued" }),
    ],
    onSubmit: createNode,
  });
}

// Offers each pool's accelerator types. Its value is "POOL TYPE", since a type may be in several pools.
async function typeField(me) {
  const pools = await listAll("/v1/pools", "pools");
  // The route needs a project, though the types do not depend on it.
  const anyProject = Object.keys(me.projects)[0] ?? "default";
  async function optionGroup(pool) {
    const route = path("v2", "projects", anyProject, "locations", pool, "acceleratorTypes");
    const types = await listAll(route, "acceleratorTypes");
    const choices = types.map(({ type }) => [`${pool} ${type}`, type]);
    return h("optgroup", { label: pool }, options(choices));
  }
  const groups = await Promise.all(pools.map((pool) => optionGroup(lastPart(pool.name))));
  return field("Type", h("select", { name: "type", required: true }, groups));
}

function createNode({ name, type, runtimeVersion, project, script, preemptible, queued }) {
  const [pool, acceleratorType] = type.split(" ");
  const locationRoute = path("v2", "projects", project, "locations", pool);
  const metadata = script ? { "startup-script": asScript(script) } : null;
  const node = { acceleratorType, runtimeVersion, metadata };
  if (queued) {
    const queuedResource = { tpu: { nodeSpec: [{ nodeId: name, node }] } };
    if (preemptible) queuedResource.spot = {};
    return startOperation("POST", `${locationRoute}/queuedResources`, queuedResource, { queuedResourceId: name });
  }
  if (preemptible) node.schedulingConfig = { preemptible: true };
  return startOperation("POST", `${locationRoute}/nodes`, node, { nodeId: name });
}
