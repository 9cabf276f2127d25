// Every device at a glance.

import { listAll, call, get } from "./api.js";
import { devicesOf, deviceTiles, hostButton, hostState, isHeld } from "./devices.js";
import { h } from "./dom.js";
import { count, counted, lastPart, titleOf } from "./format.js";
import { act, button, confirm } from "./forms.js";
import { card, empty, heading, link, pill, statePill, tabs, tile } from "./parts.js";

const MOST_IN_DETAIL = 256;

export async function render({ me, query }) {
  const [hosts, pools, running] = await Promise.all([
    listAll("/v1/hosts", "hosts"),
    listAll("/v1/pools", "pools"),
    get("/v1/projects/-/jobs", { filter: "state = RUNNING", pageSize: MOST_IN_DETAIL }),
  ]);
  const titles = new Map(running.jobs.map((job) => [job.name, titleOf(job)]));
  const devices = hosts.flatMap(devicesOf);
  const total = (test) => devices.filter(test).length;
  const flagged = (label, number, tone) => tile(label, count(number), number ? tone : null);
  const view = query.view ?? (devices.length > MOST_IN_DETAIL ? "compact" : "detailed");
  return [
    heading(
      "Fleet",
      h(
        "div.push",
        tabs("view", view, [
          ["detailed", "Detailed"],
          ["compact", "Compact"],
        ]),
      ),
    ),
    h(
      "div.tiles",
      { "data-key": "totals" },
      tile("In use", [count(total(isHeld)), h("span.quiet", `/${count(devices.length)}`)]),
      tile("Free", count(pools.reduce((sum, pool) => sum + pool.freeSlots, 0))),
      tile("Jobs waiting", count(pools.reduce((sum, pool) => sum + pool.queuedJobs, 0))),
      flagged(
        "Held but idle",
        total((each) => each.idleSince),
        "warn",
      ),
      flagged(
        "Outside use",
        total((each) => each.outsideProcesses),
        "outside",
      ),
      flagged(
        "Unhealthy",
        total((each) => !each.healthy),
        "bad",
      ),
    ),
    hosts.length === 0 && h("div.card", empty("No hosts yet", h("code", "corral doctor"), " says why none was found.")),
    pools.map((pool) =>
      poolCard(
        me,
        pool,
        hosts.filter((host) => host.pool === lastPart(pool.name)),
        titles,
        view === "compact",
      ),
    ),
  ];
}

function poolCard(me, pool, hosts, titles, isCompact) {
  const subject = `pool ${lastPart(pool.name)}`;
  const post = (verb) => call("POST", `/v1/${pool.name}:${verb}`, {});
  const pause = () =>
    confirm(`Pause ${subject}?`, "Pause the pool", "Nothing new starts in it. What runs goes on.", () => post("pause"));
  const extras = [
    pool.simulated && pill("neutral", "Simulated"),
    pool.paused && statePill("PAUSED"),
    h("span.quiet.push", `${counted(pool.hosts, "host")} · ${count(pool.freeSlots)} of ${count(pool.slots)} free`),
    me.admin &&
      (pool.paused
        ? button("Resume", subject, () => act(() => post("resume")), "small")
        : button("Pause", subject, pause, "small")),
  ];
  const row = (host) =>
    h(
      "div.host",
      { class: isCompact && "dense", "data-key": host.name },
      h(
        "div",
        h("h3", link(host.name, lastPart(host.name))),
        !isCompact &&
          host.deviceGroups.map((group) => h("span.quiet", `${group.devices.length} × ${group.deviceName}`)),
        !isCompact &&
          !host.simulated &&
          host.isolation?.devices &&
          h("span.quiet", host.isolation.devices.enforced ? "Devices are isolated" : "Devices are not isolated"),
        hostState(host),
        !isCompact && hostButton(me, host),
      ),
      deviceTiles(host, titles),
    );
  return card(`Pool ${lastPart(pool.name)}`, extras, hosts.map(row));
}
