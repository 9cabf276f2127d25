// One host: what is enforced on it, who holds its devices, and their history.

import { call, get, path } from "./api.js";
import { readingCharts } from "./charts.js";
import { devicesOf, hostButton, hostState } from "./devices.js";
import { h } from "./dom.js";
import { elapsed, lastPart } from "./format.js";
import { button, confirm } from "./forms.js";
import { ownerLabel, card, chooser, facts, heading, link, pill, statePill, table } from "./parts.js";

const ENFORCED = {
  devices: "Jobs open only their own devices",
  readOnly: "Read-only disks and volumes",
  memory: "Limits on memory",
  cpus: "Weights on CPUs",
};
const MOST_CHARTED = 16;

export async function render({ me, parts, query }) {
  const route = path("v1", "hosts", parts[0] ?? "?");
  const [host, history] = await Promise.all([get(route), get(`${route}/history`, { deviceId: query.device })]);
  const devices = devicesOf(host);
  const enforcement = [
    ["What", ([name]) => ENFORCED[name]],
    ["State", ([, { enforced }]) => (enforced ? pill("good", "Enforced") : pill("warn", "Not enforced"))],
    ["Detail", ([, { message }]) => message, "note"],
  ];
  const charts = readingCharts(Object.entries(history.devices).map(([name, readings]) => ({ name, readings })));
  return [
    heading(
      [h("span.quiet", "Host "), lastPart(host.name)],
      hostState(host) ?? statePill(host.state),
      host.simulated && pill("neutral", "Simulated"),
      h("div.push", hostButton(me, host)),
    ),
    h(
      "section.card",
      { "data-key": "facts" },
      facts([
        ["Pool", host.pool],
        ["Address", host.address],
        ["Devices", host.deviceGroups.map((group) => `${group.devices.length} × ${group.deviceName}`).join(", ")],
        ["Free CPUs", host.freeCpus != null && `${host.freeCpus} of ${host.cpus}`],
        ["Memory", host.memory],
        ["Drained by", host.drain?.account],
      ]),
    ),
    card(
      "Devices",
      null,
      table(deviceColumns(me, host, devices), devices, (device) => device.id),
    ),
    h(
      "div.row",
      { "data-key": "history" },
      h("h2", "History"),
      chooser("Device", "device", query.device ?? "", [
        ["", devices.length > MOST_CHARTED ? `The first ${MOST_CHARTED} devices` : "All devices"],
        ...devices.map(({ id }) => [id]),
      ]),
      !charts && h("span.quiet", "Nothing has been measured."),
    ),
    charts,
    host.isolation && card("What the kernel enforces", null, table(enforcement, Object.entries(host.isolation))),
  ];
}

function deviceColumns(me, host, devices) {
  const holder = (held) =>
    h(
      "div.row",
      link(held.allocatedTo),
      ownerLabel(held.heldBy),
      held.deviceMemory,
      held.heldSince && h("span.quiet", `for ${elapsed(held.heldSince)}`),
    );
  const outsider = ({ user, command, pid }) =>
    h("div", pill("outside", "Outside use"), ` ${[user, command, pid].filter(Boolean).join(" · ")}`);
  const reset = ({ id }) =>
    confirm(`Reset ${id}?`, "Reset the device", "It must be free. If the reset works, it is in service again.", () =>
      call("POST", `/v1/${host.name}:resetDevice`, { deviceId: id }, {}, 120),
    );
  return [
    ["Index", (device) => devices.indexOf(device), "value"],
    ["Device", (device) => h("span.mono", device.id)],
    [
      "Held by",
      (device) => [
        device.shares?.length ? device.shares.map(holder) : device.allocatedTo && holder(device),
        device.outsideProcesses?.map(outsider),
      ],
    ],
    [
      "Health",
      (device) =>
        device.healthy
          ? device.excluded
            ? "Excluded"
            : "Healthy"
          : [pill("bad", "Unhealthy"), " ", device.healthDescription],
      "note",
    ],
    ["Actions", (device) => me.admin && !device.healthy && button("Reset", device.id, () => reset(device)), "actions"],
  ];
}
