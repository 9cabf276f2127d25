// A pool's devices against time: what runs now, and what is planned.

import { colourOf } from "./colours.js";
import { h } from "./dom.js";
import { clock, joinPresent, lastPart, shortName } from "./format.js";
import { devicesOf } from "./hosts.js";
import { maximum } from "./numbers.js";
import { addressOf } from "./parts.js";

const MAX_HOSTS = 32;

// Times are in milliseconds.
const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const MIN_TIME_SHOWN = 5 * MINUTE;
const TICK_STEPS = [
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * MINUTE),
  ...[1, 2, 3, 6, 12, 24, 48].map((hours) => hours * HOUR),
];
const MAX_STEPS = 8;
// Room after the last span, as a share of a step.
const END_MARGIN = 0.2;

// Positions and widths are in percent of a lane's width.
const NOW_POSITION = 6;
// Outside these, a tick's label would run into "now" or over the edge.
const FIRST_TICK_POSITION = 13;
const LAST_TICK_POSITION = 96;
const MIN_LABELLED_WIDTH = 4;

// Heights are in pixels. Each device has a row, and the rows are thin if there are many.
const ROW_HEIGHT = 11;
const THIN_ROW_HEIGHT = 5;
const MAX_THICK_ROWS = 48;
const MIN_LABELLED_HEIGHT = 14;

// `titles` maps the resource names of the jobs that are known to their titles.
export function timeline(hosts, spans, titles) {
  const shownHosts = hosts.slice(0, MAX_HOSTS);
  const scale = timeScale(spans);
  const rowHeight = shownHosts.flatMap(devicesOf).length > MAX_THICK_ROWS ? THIN_ROW_HEIGHT : ROW_HEIGHT;
  const lanes = shownHosts.map((host) => lane(host, spans, { scale, rowHeight, titles }));
  // The empty span fills the grid's corner, above the hosts' names.
  return [
    h("div.timeline", h("span"), axis(scale), lanes),
    hosts.length > MAX_HOSTS && h("p.quiet", `These are the first ${MAX_HOSTS} of ${hosts.length} hosts.`),
  ];
}

// Fits the spans into a whole number of steps. Returns `now`, the `step` between ticks, and each time's `position`.
function timeScale(spans) {
  const now = Date.now();
  // A booking that is days away would squeeze all else to the left.
  const near = spans.filter((span) => !span.reservation || Date.parse(span.startTime) - now < DAY);
  const lastEnd = maximum(near.map((span) => Date.parse(span.endTime ?? span.startTime)));
  const timeNeeded = Math.max(MIN_TIME_SHOWN, lastEnd - now);
  const step = TICK_STEPS.find((each) => MAX_STEPS * each >= timeNeeded) ?? TICK_STEPS.at(-1);
  const timeShown = step * Math.min(MAX_STEPS, Math.ceil(timeNeeded / step + END_MARGIN));

  function position(time) {
    const percent = NOW_POSITION + ((100 - NOW_POSITION) * (new Date(time) - now)) / timeShown;
    return Math.max(0, Math.min(100, percent));
  }
  return { now, step, position };
}

function axis({ now, step, position }) {
  // Ticks fall on round local times.
  const zoneOffset = new Date().getTimezoneOffset() * MINUTE;
  const firstTick = (Math.floor((now - zoneOffset) / step) + 1) * step + zoneOffset;
  const ticks = Array.from({ length: MAX_STEPS + 1 }, (_, index) => firstTick + index * step);
  const hasRoom = (time) => position(time) > FIRST_TICK_POSITION && position(time) < LAST_TICK_POSITION;
  const mark = (time, label) => h("span", { style: { left: `${position(time)}%` } }, label);
  const tickMarks = ticks.filter(hasRoom).map((time) => mark(time, tickLabel(time)));
  return h("div.axis", mark(now, h("strong", "now")), tickMarks);
}

// Labels must be short for a phone, so only midnight names its day.
function tickLabel(time) {
  const moment = new Date(time);
  const isMidnight = moment.getHours() === 0 && moment.getMinutes() === 0;
  if (isMidnight) return moment.toLocaleString([], { month: "short", day: "numeric" });
  return moment.toLocaleString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

function lane(host, spans, layout) {
  const hostName = lastPart(host.name);
  const deviceIds = devicesOf(host).map((device) => device.id);
  const hostSpans = spans.filter((span) => span.host === hostName);
  const bars = hostSpans.flatMap((span) => {
    const rows = span.deviceIds.map((id) => deviceIds.indexOf(id)).filter((row) => row >= 0);
    return rangesOf(rows).map((range) => bar(span, range, layout));
  });
  const nowLine = h("i.now", { style: { left: `${NOW_POSITION}%` } });
  const height = `${deviceIds.length * layout.rowHeight + 1}px`;
  return [h("span.quiet.clip", hostName), h("div.lane", { style: { height } }, bars, nowLine)];
}

// Joins neighbouring rows, so that they make one bar. A range has its `first` row and a `length`.
function rangesOf(rows) {
  const ranges = [];
  for (const row of rows.toSorted((a, b) => a - b)) {
    const last = ranges.at(-1);
    if (last && last.first + last.length === row) last.length += 1;
    else ranges.push({ first: row, length: 1 });
  }
  return ranges;
}

function bar(span, range, { scale, rowHeight, titles }) {
  const left = scale.position(span.startTime);
  const right = span.endTime ? scale.position(span.endTime) : 100;
  const width = right - left;
  const height = range.length * rowHeight;
  // The label starts after the line that marks now.
  const percentInPast = (100 * Math.max(0, NOW_POSITION - left)) / (width || 1);
  const name = titles.get(span.allocatedTo) ?? shortName(span.allocatedTo);
  const attributes = {
    class: joinPresent([span.planned && "planned", !span.endTime && "endless"], " "),
    href: addressOf(span.allocatedTo),
    title: tooltip(span, name),
    // The tables below have the same links, for the keyboard.
    tabindex: -1,
    "aria-hidden": "true",
    style: {
      ...colourOf(span.account),
      left: `${left}%`,
      width: `calc(${width}% - 1px)`,
      top: `${range.first * rowHeight + 1}px`,
      height: `${height - 1}px`,
      "text-indent": `calc(${percentInPast}% + 6px)`,
    },
  };
  const fitsLabel = height >= MIN_LABELLED_HEIGHT && width > MIN_LABELLED_WIDTH;
  return h("a.span.owned", attributes, fitsLabel && h("span.clip", { style: { flex: 1 } }, name));
}

function tooltip(span, name) {
  const subject = span.account ? `${name} (${span.account})` : name;
  const end = span.endTime ? `until ${clock(span.endTime)} at the latest` : "with no time limit";
  return `${subject}, ${startWords(span)} ${clock(span.startTime)}, ${end}`;
}

function startWords(span) {
  if (span.reservation) return "from";
  return span.planned ? "planned for" : "since";
}
