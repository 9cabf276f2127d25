// A host's devices as tiles, and what an admin can do with a host.

import { call } from "./api.js";
import { colourOf } from "./colours.js";
import { h } from "./dom.js";
import { elapsed, clock, lastPart, shortName } from "./format.js";
import { act, ask, asText, asTime, button, checkField, textField, timeField } from "./forms.js";
import { addressOf, meter, pill, statePill } from "./parts.js";

export const devicesOf = (host) => host.deviceGroups.flatMap((group) => group.devices);
export const isHeld = (device) => Boolean(device.allocatedTo || device.shares?.length);
const drainsLater = (host) => host.state !== "AWAY" && new Date(host.drain?.at) > Date.now();

export function hostState(host) {
  if (host.state === "READY") return null;
  return [
    drainsLater(host) ? pill("warn", `Drains at ${clock(host.drain.at)}`) : statePill(host.state),
    h("span.quiet", host.away ?? host.drain?.reason),
  ];
}

export function hostButton(me, host) {
  const name = lastPart(host.name);
  const content = () => [
    textField("Reason", "reason", null, "a new fan"),
    timeField("Empty by (now, if left out)", "at"),
    checkField("Stop what still runs then, and queue it again", "evict"),
  ];
  const drain = () =>
    ask(`Drain ${name}`, "Drain", content(), (typed) =>
      call("POST", `/v1/${host.name}:drain`, {
        reason: asText(typed.reason),
        at: asTime(typed.at),
        evict: Boolean(typed.evict),
      }),
    );
  const resume = () => act(() => call("POST", `/v1/${host.name}:resume`, {}), `${name} is back in service.`);
  return me.admin && (host.drain ? button("Resume", name, resume) : button("Drain", name, drain));
}

// Its tone, and its two lines.
function condition(device, host, titles) {
  const titleOf = (name) => titles.get(name) ?? shortName(name);
  const holder = device.allocatedTo && titleOf(device.allocatedTo);
  const outsider = device.outsideProcesses?.[0];
  if (!device.healthy) return ["bad", "Unhealthy", device.healthDescription];
  if (outsider)
    return [
      "outside",
      "Outside use",
      [outsider.user, outsider.command].filter(Boolean).join(" · ") || "an unseen process",
    ];
  if (device.shares?.length)
    return [
      "info",
      "Shared",
      device.shares.map((share) => `${share.heldBy ?? titleOf(share.allocatedTo)} ${share.deviceMemory}`).join(", "),
    ];
  if (device.idleSince)
    return ["warn", holder, [`Idle ${elapsed(device.idleSince)}`, device.heldBy].filter(Boolean).join(" · ")];
  if (holder) return ["owned", holder, device.heldBy ? `${device.heldBy} · ${elapsed(device.heldSince)}` : ""];
  if (device.reservedFor) return ["free", "Reserved", `for ${shortName(device.reservedFor)}`];
  return [
    "free",
    device.excluded ? "Excluded" : host.state === "READY" || drainsLater(host) ? "Free" : "Out of service",
    "",
  ];
}

// `titles` has the names of the jobs that are known, by resource.
export const deviceTiles = (host, titles) =>
  h(
    "div.devices",
    devicesOf(host).map((device, index) => deviceTile(device, index, host, titles)),
  );

function deviceTile(device, index, host, titles) {
  const [tone, title, detail] = condition(device, host, titles);
  const { utilization, memoryUsed, memoryTotal, temperature, power } = device.reading ?? {};
  const use = utilization == null ? null : `${Math.round(utilization)}%`;
  const memory = memoryTotal && `${Math.round(memoryUsed / 2 ** 30)}/${Math.round(memoryTotal / 2 ** 30)} GiB`;
  const label = [
    device.id,
    title,
    detail,
    use && `${use} busy`,
    memory,
    temperature && `${temperature} °C`,
    power && `${Math.round(power)} W`,
  ]
    .filter(Boolean)
    .join("\n");
  const href =
    (tone !== "bad" && device.allocatedTo && addressOf(device.allocatedTo)) ||
    `#/${host.name}?device=${encodeURIComponent(device.id)}`;
  return h(
    "a.device",
    { class: tone, href, title: label, "aria-label": label, style: device.heldBy && colourOf(device.heldBy) },
    h("strong.clip", { class: ["bad", "outside"].includes(tone) && "flag" }, h("span.index", index), title),
    h(
      "span",
      { class: ["bad", "info"].includes(tone) ? "reason" : tone === "warn" ? "clip flag" : "clip quiet" },
      detail,
    ),
    tone !== "free" && use && meter(utilization / 100),
    tone !== "free" && (use || memory) && h("span.figures", h("span", use), h("span", memory)),
  );
}
