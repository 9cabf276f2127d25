// One host: what is enforced on it, who holds its devices, and their history.

import { call, get, path } from "./api.js";
import { MAX_CHARTED_DEVICES, readingCharts } from "./charts.js";
import { confirmDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { elapsed, joinPresent, lastPart } from "./format.js";
import { button } from "./actions.js";
import { describeDeviceGroup, devicesOf, drainOrResumeButton, hostProblem } from "./hosts.js";
import { card, chooser, factsCard, heading, link, ownerLabel, pill, statePill } from "./parts.js";
import { table } from "./table.js";

const ISOLATION_LABELS = {
  devices: "Jobs open only their own devices",
  readOnly: "Read-only disks and volumes",
  memory: "Limits on memory",
  cpus: "Weights on CPUs",
};
const SECONDS_TO_RESET = 120;

export async function render({ me, parts: [name = "?"], query }) {
  const route = path("v1", "hosts", name);
  const [host, history] = await Promise.all([get(route), get(`${route}/history`, { deviceId: query.device })]);
  return [
    heading(
      [h("span.quiet", "Host "), lastPart(host.name)],
      hostProblem(host) ?? statePill(host.state),
      host.simulated && pill("neutral", "Simulated"),
      h("div.push", drainOrResumeButton(me, host)),
    ),
    hostFacts(host),
    devicesCard(me, host),
    historySection(host, history, query.device),
    host.isolation && isolationCard(host.isolation),
  ];
}

function hostFacts(host) {
  return factsCard([
    { label: "Pool", value: host.pool },
    { label: "Address", value: host.address },
    { label: "Devices", value: host.deviceGroups.map(describeDeviceGroup).join(", ") },
    { label: "Free CPUs", value: host.freeCpus != null && `${host.freeCpus} of ${host.cpus}` },
    { label: "Memory", value: host.memory },
    { label: "Drained by", value: host.drain?.account },
  ]);
}

function devicesCard(me, host) {
  const devices = devicesOf(host);
  const resetButton = (device) => button("Reset", device.id, () => resetDevice(host, device));
  const columns = [
    { label: "Index", kind: "value", cell: (device) => devices.indexOf(device) },
    { label: "Device", cell: (device) => h("span.mono", device.id) },
    { label: "Held by", cell: holdersOf },
    { label: "Health", kind: "note", cell: healthOf },
    { label: "Actions", kind: "actions", cell: (device) => me.admin && canReset(host, device) && resetButton(device) },
  ];
  const list = table(columns, devices, (device) => device.id);
  return card("Devices", null, list);
}

function holdersOf(device) {
  const holders = device.shares?.length ? device.shares.map(holderRow) : device.allocatedTo && holderRow(device);
  return [holders, device.outsideProcesses?.map(outsideProcessRow)];
}

// Takes a whole device, or one share of it.
function holderRow({ allocatedTo, heldBy, deviceMemory, heldSince }) {
  const since = heldSince && h("span.quiet", `for ${elapsed(heldSince)}`);
  return h("div.row", link(allocatedTo), ownerLabel(heldBy), deviceMemory, since);
}

function outsideProcessRow({ user, command, pid }) {
  return h("div", pill("outside", "Outside use"), ` ${joinPresent([user, command, pid], " · ")}`);
}

function healthOf(device) {
  if (!device.healthy) return [pill("bad", "Unhealthy"), " ", device.healthDescription];
  return device.excluded ? "Excluded" : "Healthy";
}

// Only a real NVIDIA GPU can be reset.
function canReset(host, device) {
  const group = host.deviceGroups.find(({ devices }) => devices.includes(device));
  return !device.healthy && !host.simulated && group.vendor === "nvidia";
}

function resetDevice(host, device) {
  confirmDialog({
    title: `Reset ${device.id}?`,
    consequence: "It must be free. If the reset works, it is in service again.",
    confirmLabel: "Reset the device",
    onConfirm: () => call("POST", `/v1/${host.name}:resetDevice`, { deviceId: device.id }, {}, SECONDS_TO_RESET),
  });
}

function historySection(host, history, chosenId = "") {
  const ids = devicesOf(host).map((device) => device.id);
  const allLabel = ids.length > MAX_CHARTED_DEVICES ? `The first ${MAX_CHARTED_DEVICES} devices` : "All devices";
  const charts = readingCharts(Object.entries(history.devices).map(([name, readings]) => ({ name, readings })));
  const titleRow = h(
    "div.row",
    { "data-key": "history" },
    h("h2", "History"),
    chooser("Device", "device", chosenId, [["", allLabel], ...ids]),
    !charts && h("span.quiet", "Nothing has been measured."),
  );
  return [titleRow, charts];
}

function isolationCard(isolation) {
  const rows = Object.entries(isolation).map(([name, status]) => ({ name, ...status }));
  const columns = [
    { label: "What", cell: (row) => ISOLATION_LABELS[row.name] },
    { label: "State", cell: (row) => (row.enforced ? pill("good", "Enforced") : pill("warn", "Not enforced")) },
    { label: "Detail", kind: "note", cell: (row) => row.message },
  ];
  return card("What the kernel enforces", null, table(columns, rows));
}
