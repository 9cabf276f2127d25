// Charts of devices' readings, of use and of results.

import { colourOf } from "./colours.js";
import { h } from "./dom.js";
import { clock, number, size } from "./format.js";
import { maximum, minimum, sum } from "./numbers.js";
import { card, ownerLabel } from "./parts.js";

// Puts labels at both ends of each of a plot's axes.
function withAxes(plot, { top, left, right }) {
  const verticalAxis = h("div.scale", h("span", top), h("span", "0"));
  const horizontalAxis = h("div.ends", h("span", left), h("span", right));
  return h("div.chart", verticalAxis, plot, horizontalAxis);
}

// Lines, of devices' readings

export const MAX_CHARTED_DEVICES = 16;
const FIRST_HUE = 185;
const HUE_STEP = 67;

// `axisTop` rounds the highest value up to the top of the chart.
const FIGURES = {
  utilization: {
    title: "Device use",
    axisTop: () => 100,
    format: (value) => `${value}%`,
  },
  memoryUsed: {
    title: "Device memory",
    axisTop: (peak) => 2 ** Math.ceil(Math.log2(peak + 1)),
    format: size,
  },
  temperature: {
    title: "Temperature",
    axisTop: (peak) => Math.max(100, Math.ceil(peak)),
    format: (value) => `${value} °C`,
  },
  power: {
    title: "Power",
    axisTop: (peak) => 100 * Math.ceil(peak / 100),
    format: (value) => `${value} W`,
  },
};

// A device has a `name` and its `readings`. Returns a card for each figure that has been measured, or null if none has.
export function readingCharts(devices, figures = Object.keys(FIGURES)) {
  const charted = devices.slice(0, MAX_CHARTED_DEVICES);
  const cards = figures.map((figure) => readingCard(charted, figure)).filter(Boolean);
  return cards.length ? h("div.pair", { "data-key": "charts" }, cards) : null;
}

function readingCard(devices, figure) {
  const lines = devices
    .map(({ name, readings }) => ({ name, points: pointsOf(readings, figure) }))
    .filter((line) => line.points.length > 1);
  if (!lines.length) return null;
  return card(FIGURES[figure].title, null, lineChart(lines, FIGURES[figure]));
}

function pointsOf(readings, figure) {
  const measured = readings.filter((reading) => reading[figure] != null);
  return measured.map((reading) => ({ time: Date.parse(reading.time), value: reading[figure] }));
}

function lineChart(lines, { title, axisTop, format }) {
  const allPoints = lines.flatMap((line) => line.points);
  const times = allPoints.map((point) => point.time);
  const start = minimum(times);
  const end = maximum(times);
  const top = axisTop(maximum(allPoints.map((point) => point.value)));

  function coordinates({ time, value }) {
    const x = (100 * (time - start)) / (end - start || 1);
    const y = 100 - (100 * value) / (top || 1);
    return `${x},${y}`;
  }
  const colour = (index) => ({ "--hue": (FIRST_HUE + HUE_STEP * index) % 360 });
  const polylines = lines.map(({ points }, index) =>
    h("polyline.owned", { points: points.map(coordinates).join(" "), style: colour(index) }),
  );
  const legend = lines.map(({ name }, index) => h("span.owned.quiet", { style: colour(index) }, h("i.swatch"), name));
  const plot = h(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title} over time` },
    polylines,
  );
  return [withAxes(plot, { top: format(top), left: clock(start), right: clock(end) }), h("div.row.legend", legend)];
}

// Stacked columns, of use

// One column for each period, with a block for each of its rows. A row has a `period`, a `name` and `deviceHours`.
export function usageChart(periods, rows, formatHours) {
  const stacks = periods.map((period) => rows.filter((row) => row.period === period));
  const totals = stacks.map((stack) => sum(stack, (row) => row.deviceHours));
  const top = maximum(totals) || 1;
  const block = (row) =>
    h("i.owned", {
      title: `${row.period}, ${row.name}: ${formatHours(row.deviceHours)}`,
      style: { ...colourOf(row.name), height: `${(100 * row.deviceHours) / top}%` },
    });
  const columns = stacks.map((stack) => h("div", stack.map(block)));
  const plot = h("div.columns", { role: "img", "aria-label": "Device-hours over time" }, columns);
  const names = [...new Set(rows.map((row) => row.name))];
  return [
    withAxes(plot, { top: formatHours(top), left: periods[0], right: periods.at(-1) }),
    h("div.row.legend", names.map(ownerLabel)),
  ];
}

// Dots, of a sweep's results

// Positive values that span this factor, as learning rates do, get a logarithmic scale.
const LOGARITHMIC_SPAN = 100;
// In percent. They keep the outermost dots inside the plot.
const X_MARGIN = 2;
const Y_MARGIN = 4;

// As a share of the plot's width.
const MIN_TICK_GAP = 0.18;

// A point has `x`, `y` and a `title`.
export function scatterPlot(label, points) {
  const xScale = scaleFor(points.map((point) => point.x));
  const yScale = scaleFor(points.map((point) => point.y));
  const inset = (share, margin) => `${margin + (100 - 2 * margin) * share}%`;
  function dot({ x, y, title }) {
    const style = { left: inset(xScale.position(x), X_MARGIN), bottom: inset(yScale.position(y), Y_MARGIN) };
    return h("i", { title, style });
  }
  function tick(value) {
    const share = xScale.position(value);
    // The labels at the ends lean inwards, so that they are not cut off.
    const style = { left: inset(share, X_MARGIN), translate: `${-100 * share}%` };
    return h("span.clip", { style }, xScale.label(value));
  }
  const plot = h("div.dots", { role: "img", "aria-label": label }, points.map(dot));
  const verticalAxis = h("div.scale", h("span", yScale.label(yScale.last)), h("span", yScale.label(yScale.first)));
  return h("div.chart", verticalAxis, plot, h("div.ticks", ticksFor(points, xScale).map(tick)));
}

// The values that the horizontal axis names: both ends, and those between that have room.
function ticksFor(points, scale) {
  const values = points.map((point) => point.x).sort((a, b) => scale.position(a) - scale.position(b));
  const ticks = [scale.first];
  for (const value of values) {
    const gapBefore = scale.position(value) - scale.position(ticks.at(-1));
    const gapAfter = 1 - scale.position(value);
    if (gapBefore >= MIN_TICK_GAP && gapAfter >= MIN_TICK_GAP) ticks.push(value);
  }
  return scale.last === scale.first ? ticks : [...ticks, scale.last];
}

// A scale runs from the value `first` to the value `last`. It gives each value a `position` from 0 to 1, and a `label`.
function scaleFor(values) {
  return values.every((value) => typeof value === "number") ? numericScale(values) : categoryScale(values);
}

function numericScale(values) {
  const first = minimum(values);
  const last = maximum(values);
  const isLogarithmic = first > 0 && last >= LOGARITHMIC_SPAN * first;
  const transform = isLogarithmic ? Math.log : (value) => value;
  return {
    first,
    last,
    position: (value) => (transform(value) - transform(first)) / (transform(last) - transform(first) || 1),
    label: (value) => (isLogarithmic && value === last ? `${number(value)} (log)` : number(value)),
  };
}

function categoryScale(values) {
  const names = [...new Set(values.map(String))];
  const indices = new Map(names.map((name, index) => [name, index]));
  return {
    first: names[0],
    last: names.at(-1),
    position: (value) => indices.get(String(value)) / (names.length - 1 || 1),
    label: String,
  };
}
