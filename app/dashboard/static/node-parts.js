// What the list of nodes and a node's own page share.

import { listAll, call, path } from "./api.js";
import { h } from "./dom.js";
import { elapsed, clock, lastPart, sentenceCase, shortNames } from "./format.js";
import { act, button, confirm } from "./forms.js";
import { card, pill, statePill, table } from "./parts.js";
import { mayChange } from "./rights.js";

export const isPreemptible = ({ schedulingConfig }) => Boolean(schedulingConfig?.preemptible || schedulingConfig?.spot);
export const working = () =>
  h("div.meter.busy", { role: "progressbar", "aria-label": "In progress", style: { width: "140px" } }, h("i"));

// Google's messages have no place for an owner.
export async function ownersIn(project, pool, kind) {
  const owners = await listAll(path("v1", "projects", project, "locations", pool, "owners"), "owners", { kind });
  return new Map(owners.map(({ name, account }) => [name, account]));
}

// For each worker, what Corral says of it, such as `host` and `startup-script-status`.
export async function workersOf(node) {
  const { guestAttributes = [] } = await call("POST", `/v2/${node.name}:getGuestAttributes`, {
    queryPath: "corral/",
  }).catch(() => ({}));
  return guestAttributes.map(({ queryValue }) =>
    Object.fromEntries((queryValue?.items ?? []).map(({ key, value }) => [key, value])),
  );
}

export function scriptWarning(workers) {
  const statuses = new Set(workers.map((worker) => worker["startup-script-status"]));
  const bad = ["failed", "timed-out", "interrupted"].find((status) => statuses.has(status));
  return bad
    ? pill("bad", `Startup script ${bad.replace("-", " ")}`)
    : statuses.has("running") && pill("info", "Startup script runs");
}

// A request is accepted even if its operation fails at once, as it does when no devices are free.
export async function operate(method, route, body, query) {
  const begun = await call(method, route, body, query);
  const { error } = begun.done ? begun : await call("POST", `/v2/${begun.name}:wait`, { timeout: "1s" });
  if (error) throw new Error(shortNames(error.message));
}

export function nodeButtons(me, node, account) {
  const name = lastPart(node.name);
  const post = (verb) => operate("POST", `/v2/${node.name}:${verb}`);
  const stop = () =>
    confirm(`Stop ${name}?`, "Stop the node", "Its jobs end and its devices are freed. Its files stay.", () =>
      post("stop"),
    );
  const remove = () =>
    confirm(
      `Delete ${name}?`,
      "Delete the node",
      "Its jobs end and its home folders are removed. Its disks stay.",
      async () => {
        await operate("DELETE", `/v2/${node.name}`);
        location.hash = "#/nodes";
      },
    );
  return (
    mayChange(me, { name: node.name, account }) && [
      ["STOPPED", "PREEMPTED"].includes(node.state) && button("Start", name, () => act(() => post("start"))),
      node.state === "READY" && button("Stop", name, stop),
      node.state !== "DELETING" && button("Delete", name, remove, "danger"),
    ]
  );
}

export function operationsCard(operations) {
  const columns = [
    [
      "Operation",
      ({ metadata }) =>
        `${sentenceCase(metadata.verb.replace(/[A-Z]/g, "_$&").toUpperCase())} ${lastPart(metadata.target)}`,
    ],
    ["Began", ({ metadata }) => clock(metadata.createTime), "number"],
    ["Took", ({ metadata }) => elapsed(metadata.createTime, metadata.endTime), "number"],
    [
      "Result",
      (each) =>
        each.done
          ? [statePill(each.error ? "FAILED" : "SUCCEEDED"), " ", shortNames(each.error?.message ?? "")]
          : working(),
      "note",
    ],
  ];
  return (
    operations.length > 0 &&
    card(
      "Recent operations",
      null,
      table(columns, operations, (each) => each.name),
    )
  );
}
