// A pool's devices against time: what runs now, and what is planned.

import { devicesOf } from "./devices.js";
import { colourOf } from "./colours.js";
import { h } from "./dom.js";
import { clock, lastPart, shortName } from "./format.js";
import { addressOf } from "./parts.js";

const MINUTE = 60000;
const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880].map((minutes) => minutes * MINUTE);
const MOST_HOSTS = 32;
const NOW = 6;

export function timeline(hosts, spans, titles) {
  const now = Date.now();
  const furthest = Math.max(
    now + 5 * MINUTE,
    ...spans
      .filter((span) => !span.reservation || new Date(span.startTime) - now < 1440 * MINUTE)
      .map((span) => +new Date(span.endTime ?? span.startTime)),
  );
  const step = STEPS.find((each) => 8 * each >= furthest - now) ?? STEPS.at(-1);
  const ahead = step * Math.min(8, Math.ceil((furthest - now) / step + 0.2));
  const place = (time) => Math.max(0, Math.min(100, NOW + ((100 - NOW) * (new Date(time) - now)) / ahead));
  const offset = new Date().getTimezoneOffset() * MINUTE;
  const ticks = Array.from(
    { length: 9 },
    (_, index) => (Math.floor((now - offset) / step) + index + 1) * step + offset,
  );
  const mark = (time, label) => h("span", { style: { left: `${place(time)}%` } }, label);
  const shown = hosts.slice(0, MOST_HOSTS);
  const height = shown.flatMap(devicesOf).length > 48 ? 5 : 11;

  function lane(host) {
    const ids = devicesOf(host).map((device) => device.id);
    const own = spans.filter((span) => span.host === lastPart(host.name));
    const bars = own.flatMap((span) =>
      runsOf(span.deviceIds.map((id) => ids.indexOf(id))).map((run) => bar(span, ...run)),
    );
    return [
      h("span.quiet.clip", lastPart(host.name)),
      h(
        "div.lane",
        { style: { height: `${ids.length * height + 1}px` } },
        bars,
        h("i.now", { style: { left: `${NOW}%` } }),
      ),
    ];
  }

  function bar(span, first, length) {
    const [left, right] = [place(span.startTime), span.endTime ? place(span.endTime) : 100];
    const name = titles.get(span.allocatedTo) ?? shortName(span.allocatedTo);
    const when = `${span.reservation ? "from" : span.planned ? "planned for" : "since"} ${clock(span.startTime)}, ${span.endTime ? `until ${clock(span.endTime)} at the latest` : "with no time limit"}`;
    const title = `${name}${span.account ? ` (${span.account})` : ""}, ${when}`;
    const box = {
      left: `${left}%`,
      width: `calc(${right - left}% - 1px)`,
      top: `${first * height + 1}px`,
      height: `${length * height - 1}px`,
    };
    const style = {
      ...colourOf(span.account),
      ...box,
      "text-indent": `calc(${(100 * Math.max(0, NOW - left)) / (right - left || 1)}% + 6px)`,
    };
    // The tables below have the same links, for the keyboard.
    const attributes = {
      class: `${span.planned ? "planned" : ""} ${span.endTime ? "" : "endless"}`,
      href: addressOf(span.allocatedTo),
      title,
      tabindex: -1,
      "aria-hidden": "true",
      style,
    };
    return h(
      "a.span.owned",
      attributes,
      length * height >= 14 && right - left > 4 && h("span.clip", { style: { flex: 1 } }, name),
    );
  }

  return [
    h(
      "div.timeline",
      h("span"),
      h(
        "div.axis",
        mark(now, h("strong", "now")),
        ticks.filter((time) => place(time) > NOW + 7 && place(time) < 96).map((time) => mark(time, tickLabel(time))),
      ),
      shown.map(lane),
    ),
    hosts.length > shown.length && h("p.quiet", `These are the first ${shown.length} of ${hosts.length} hosts.`),
  ];
}

// Labels must be short for a phone, so only midnight names its day.
function tickLabel(time) {
  const moment = new Date(time);
  const isMidnight = moment.getHours() + moment.getMinutes() === 0;
  return moment.toLocaleString(
    [],
    isMidnight ? { month: "short", day: "numeric" } : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  );
}

// Neighbouring devices make one bar.
function runsOf(indices) {
  const runs = [];
  for (const index of indices.filter((each) => each >= 0).sort((a, b) => a - b)) {
    const last = runs.at(-1);
    if (last && last[0] + last[1] === index) last[1] += 1;
    else runs.push([index, 1]);
  }
  return runs;
}
