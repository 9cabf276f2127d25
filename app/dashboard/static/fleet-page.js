// Every device at a glance.

import { call, get, listAll } from "./api.js";
import { deviceTiles } from "./devices.js";
import { confirmDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { count, counted, lastPart, titlesByName } from "./format.js";
import { act, button } from "./actions.js";
import { describeDeviceGroup, devicesOf, drainOrResumeButton, hostProblem } from "./hosts.js";
import { sum } from "./numbers.js";
import { card, empty, heading, link, pill, statePill, tabs, tile } from "./parts.js";

// A larger fleet opens in the compact view.
const MAX_DETAILED_DEVICES = 256;
const VIEWS = [
  ["detailed", "Detailed"],
  ["compact", "Compact"],
];

export async function render({ me, query }) {
  const [hosts, pools, running] = await Promise.all([
    listAll("/v1/hosts", "hosts"),
    listAll("/v1/pools", "pools"),
    get("/v1/projects/-/jobs", { filter: "state = RUNNING", pageSize: MAX_DETAILED_DEVICES }),
  ]);
  const titles = titlesByName(running.jobs);
  const devices = hosts.flatMap(devicesOf);
  const view = query.view ?? (devices.length > MAX_DETAILED_DEVICES ? "compact" : "detailed");

  const poolCards = pools.map((pool) => {
    const poolHosts = hosts.filter((host) => host.pool === lastPart(pool.name));
    const rows = poolHosts.map((host) => hostRow(me, host, titles, view === "compact"));
    return poolCard(me, pool, rows);
  });
  return [
    heading("Fleet", h("div.push", tabs("view", view, VIEWS))),
    totalTiles(devices, pools),
    hosts.length === 0 && h("div.card", empty("No hosts yet", h("code", "corral doctor"), " says why none was found.")),
    poolCards,
  ];
}

function totalTiles(devices, pools) {
  const held = devices.filter((device) => device.allocatedTo || device.shares?.length);
  const idle = devices.filter((device) => device.idleSince);
  const usedOutside = devices.filter((device) => device.outsideProcesses);
  const unhealthy = devices.filter((device) => !device.healthy);
  const warningTile = (label, affected, tone) => tile(label, count(affected.length), affected.length ? tone : null);
  return h(
    "div.tiles",
    { "data-key": "totals" },
    tile("In use", [count(held.length), h("span.quiet", `/${count(devices.length)}`)]),
    tile("Free", count(sum(pools, (pool) => pool.freeSlots))),
    tile("Jobs waiting", count(sum(pools, (pool) => pool.queuedJobs))),
    warningTile("Held but idle", idle, "warn"),
    warningTile("Outside use", usedOutside, "outside"),
    warningTile("Unhealthy", unhealthy, "bad"),
  );
}

function poolCard(me, pool, hostRows) {
  const extras = [
    pool.simulated && pill("neutral", "Simulated"),
    pool.paused && statePill("PAUSED"),
    h("span.quiet.push", `${counted(pool.hosts, "host")} · ${count(pool.freeSlots)} of ${count(pool.slots)} free`),
    me.admin && pauseOrResumeButton(pool),
  ];
  return card(`Pool ${lastPart(pool.name)}`, extras, hostRows);
}

function pauseOrResumeButton(pool) {
  const subject = `pool ${lastPart(pool.name)}`;
  const resume = () => act(() => call("POST", `/v1/${pool.name}:resume`, {}));
  const pause = () =>
    confirmDialog({
      title: `Pause ${subject}?`,
      consequence: "Nothing new starts in it. What runs goes on.",
      confirmLabel: "Pause the pool",
      onConfirm: () => call("POST", `/v1/${pool.name}:pause`, {}),
    });
  return pool.paused ? button("Resume", subject, resume, "small") : button("Pause", subject, pause, "small");
}

function hostRow(me, host, titles, isCompact) {
  const summary = h(
    "div",
    h("h3", link(host.name, lastPart(host.name))),
    !isCompact && hostDetails(host),
    hostProblem(host),
    !isCompact && drainOrResumeButton(me, host),
  );
  return h("div.host", { class: isCompact && "dense", "data-key": host.name }, summary, deviceTiles(host, titles));
}

function hostDetails(host) {
  const lines = host.deviceGroups.map(describeDeviceGroup);
  const isolation = host.isolation?.devices;
  if (isolation && !host.simulated)
    lines.push(isolation.enforced ? "Devices are isolated" : "Devices are not isolated");
  return lines.map((line) => h("span.quiet", line));
}
