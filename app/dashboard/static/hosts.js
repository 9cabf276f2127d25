// What the fleet and a host's own page share: a host's state, and what an admin can do with it.

import { call } from "./api.js";
import { formDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { asText, asTime, checkField, textField, timeField } from "./fields.js";
import { clock, lastPart } from "./format.js";
import { act, button } from "./actions.js";
import { pill, statePill } from "./parts.js";

export const devicesOf = (host) => host.deviceGroups.flatMap((group) => group.devices);

// Such as "8 × H100".
export const describeDeviceGroup = (group) => `${group.devices.length} × ${group.deviceName}`;

// Such a host still takes work that ends in time.
export const drainsLater = (host) => host.state !== "AWAY" && new Date(host.drain?.at) > Date.now();

// The state of a host that is not ready, with the reason. Null for one that is.
export function hostProblem(host) {
  if (host.state === "READY") return null;
  return [
    drainsLater(host) ? pill("warn", `Drains at ${clock(host.drain.at)}`) : statePill(host.state),
    h("span.quiet", host.away ?? host.drain?.reason),
  ];
}

export function drainOrResumeButton(me, host) {
  if (!me.admin) return null;
  const name = lastPart(host.name);
  return host.drain ? button("Resume", name, () => resume(host)) : button("Drain", name, () => drain(host));
}

function drain(host) {
  formDialog({
    title: `Drain ${lastPart(host.name)}`,
    submitLabel: "Drain",
    content: [
      textField({ label: "Reason", name: "reason", placeholder: "a new fan" }),
      timeField({ label: "Empty by (now, if left out)", name: "at" }),
      checkField({ label: "Stop what still runs then, and queue it again", name: "evict" }),
    ],
    onSubmit: ({ reason, at, evict }) =>
      call("POST", `/v1/${host.name}:drain`, { reason: asText(reason), at: asTime(at), evict: Boolean(evict) }),
  });
}

function resume(host) {
  act(() => call("POST", `/v1/${host.name}:resume`, {}), `${lastPart(host.name)} is back in service.`);
}
