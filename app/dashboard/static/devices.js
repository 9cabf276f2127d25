// A host's devices as tiles.

import { colourOf } from "./colours.js";
import { h } from "./dom.js";
import { elapsed, joinPresent, shortName } from "./format.js";
import { devicesOf, drainsLater } from "./hosts.js";
import { addressOf, meter } from "./parts.js";

const GIB = 2 ** 30;
// The classes of a tile's second line, by the tile's tone. A "reason" wraps, so that all of it can be read.
const DETAIL_CLASSES = { bad: "reason", info: "reason", warn: "clip flag" };

// `titles` maps the resource names of the jobs that are known to their titles.
export function deviceTiles(host, titles) {
  const tiles = devicesOf(host).map((device, index) => deviceTile(device, index, host, titles));
  return h("div.devices", tiles);
}

function deviceTile(device, index, host, titles) {
  const { tone, title, detail } = statusOf(device, host, titles);
  const { use, memory, temperature, power } = formatReading(device.reading ?? {});
  const tooltip = joinPresent([device.id, title, detail, use && `${use} busy`, memory, temperature, power], "\n");
  const attributes = {
    class: tone,
    href: tileAddress(device, host),
    title: tooltip,
    "aria-label": tooltip,
    style: device.heldBy && colourOf(device.heldBy),
  };
  const isFlagged = tone === "bad" || tone === "outside";
  const showsReading = tone !== "free";
  return h(
    "a.device",
    attributes,
    h("strong.clip", { class: isFlagged && "flag" }, h("span.index", index), title),
    h("span", { class: DETAIL_CLASSES[tone] ?? "clip quiet" }, detail),
    showsReading && use && meter(device.reading.utilization / 100),
    showsReading && (use || memory) && h("span.figures", h("span", use), h("span", memory)),
  );
}

// A tile leads to the work that holds its device, unless the device itself needs looking at.
function tileAddress(device, host) {
  const holderAddress = device.healthy && device.allocatedTo && addressOf(device.allocatedTo);
  return holderAddress || `#/${host.name}?device=${encodeURIComponent(device.id)}`;
}

function formatReading({ utilization, memoryUsed, memoryTotal, temperature, power }) {
  return {
    use: utilization == null ? null : `${Math.round(utilization)}%`,
    memory: memoryTotal ? `${Math.round(memoryUsed / GIB)}/${Math.round(memoryTotal / GIB)} GiB` : null,
    temperature: temperature ? `${temperature} °C` : null,
    power: power ? `${Math.round(power)} W` : null,
  };
}

// The most pressing thing to say of a device: the tile's `tone`, and its two lines, `title` and `detail`.
function statusOf(device, host, titles) {
  const titleOf = (resource) => titles.get(resource) ?? shortName(resource);
  const holder = device.allocatedTo && titleOf(device.allocatedTo);
  const outsider = device.outsideProcesses?.[0];

  if (!device.healthy) return { tone: "bad", title: "Unhealthy", detail: device.healthDescription };
  if (outsider) {
    const detail = joinPresent([outsider.user, outsider.command], " · ") || "an unseen process";
    return { tone: "outside", title: "Outside use", detail };
  }
  if (device.shares?.length) {
    const shares = device.shares.map((share) => `${share.heldBy ?? titleOf(share.allocatedTo)} ${share.deviceMemory}`);
    return { tone: "info", title: "Shared", detail: shares.join(", ") };
  }
  if (device.idleSince) {
    const detail = joinPresent([`Idle ${elapsed(device.idleSince)}`, device.heldBy], " · ");
    return { tone: "warn", title: holder, detail };
  }
  if (holder) {
    const detail = device.heldBy && `${device.heldBy} · ${elapsed(device.heldSince)}`;
    return { tone: "owned", title: holder, detail };
  }
  if (device.reservedFor) return { tone: "free", title: "Reserved", detail: `for ${shortName(device.reservedFor)}` };
  if (device.excluded) return { tone: "free", title: "Excluded" };
  const isInService = host.state === "READY" || drainsLater(host);
  return { tone: "free", title: isInService ? "Free" : "Out of service" };
}
