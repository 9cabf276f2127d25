// Charts of readings, of use and of results.

import { colourOf } from "./colours.js";
import { h } from "./dom.js";
import { clock, number, size } from "./format.js";
import { ownerLabel, card } from "./parts.js";

const frame = (top, bottom, plot, first, last) =>
  h(
    "div.chart",
    h("div.scale", h("span", top), h("span", bottom)),
    plot,
    h("div.ends", h("span", first), h("span", last)),
  );
const hue = (index) => ({ "--hue": (185 + 67 * index) % 360 });
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

const READINGS = {
  utilization: ["Device use", () => 100, (value) => `${value}%`],
  memoryUsed: ["Device memory", (peak) => 2 ** Math.ceil(Math.log2(peak + 1)), size],
  temperature: ["Temperature", (peak) => Math.max(100, Math.ceil(peak)), (value) => `${value} °C`],
  power: ["Power", (peak) => 100 * Math.ceil(peak / 100), (value) => `${value} W`],
};

// `histories` holds pairs of a device's name and its points. Each figure that has been measured gets a card.
export function readings(histories, figures = Object.keys(READINGS)) {
  const cards = figures.map((figure) => {
    const [title, topFor, written] = READINGS[figure];
    const measured = (points) =>
      points.filter((point) => point[figure] != null).map((point) => [+new Date(point.time), point[figure]]);
    const series = histories
      .map(([name, points]) => [name, measured(points)])
      .filter(([, points]) => points.length > 1);
    const top = topFor(most(series.flatMap(([, points]) => points.map(([, value]) => value))));
    return series.length > 0 && card(title, null, lines(`${title} over time`, series, top, written));
  });
  return cards.some(Boolean) && h("div.pair", { "data-key": "charts" }, cards);
}

function lines(label, series, top, written) {
  const times = series.flatMap(([, points]) => points.map(([time]) => time));
  const [first, last] = [least(times), most(times)];
  const place = ([time, value]) =>
    `${(100 * (time - first)) / (last - first || 1)},${100 - (100 * value) / (top || 1)}`;
  const drawn = series.map(([, points], index) =>
    h("polyline.owned", { points: points.map(place).join(" "), style: hue(index) }),
  );
  const plot = h(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    drawn,
  );
  const names = series.map(([name], index) => h("span.owned.quiet", { style: hue(index) }, h("i.swatch"), name));
  return [frame(written(top), "0", plot, clock(first), clock(last)), h("div.row.legend", names)];
}

// One column for each period, of its rows' device-hours. A row has a `period` and a `name`.
export function columns(periods, rows, written) {
  const byPeriod = periods.map((period) => rows.filter((row) => row.period === period));
  const top = most(byPeriod.map((some) => some.reduce((sum, row) => sum + row.deviceHours, 0))) || 1;
  const block = (row) =>
    h("i.owned", {
      title: `${row.period}, ${row.name}: ${written(row.deviceHours)}`,
      style: { ...colourOf(row.name), height: `${(100 * row.deviceHours) / top}%` },
    });
  const plot = h(
    "div.columns",
    { role: "img", "aria-label": "Device-hours over time" },
    byPeriod.map((some) => h("div", some.map(block))),
  );
  return [
    frame(written(top), "0", plot, periods[0], periods.at(-1)),
    h("div.row.legend", [...new Set(rows.map((row) => row.name))].map(ownerLabel)),
  ];
}

// A point has `x`, `y` and a `title`. Positive values that span a factor of 100, as learning rates do, get a logarithmic scale.
export function scatter(label, points) {
  const [across, up] = [scale(points.map((point) => point.x)), scale(points.map((point) => point.y))];
  const dot = ({ x, y, title }) =>
    h("i", { title, style: { left: `${2 + 96 * across.place(x)}%`, bottom: `${4 + 92 * up.place(y)}%` } });
  const plot = h("div.dots", { role: "img", "aria-label": label }, points.map(dot));
  return frame(up.last, up.first, plot, across.first, across.last);
}

function scale(values) {
  if (!values.every((value) => typeof value === "number")) {
    const names = [...new Set(values.map(String))];
    return {
      first: names[0],
      last: names.at(-1),
      place: (value) => names.indexOf(String(value)) / (names.length - 1 || 1),
    };
  }
  const [low, high] = [least(values), most(values)];
  const isLogarithmic = low > 0 && high >= 100 * low;
  const stretch = isLogarithmic ? Math.log : (value) => value;
  const place = (value) => (stretch(value) - stretch(low)) / (stretch(high) - stretch(low) || 1);
  return { first: number(low), last: number(high) + (isLogarithmic ? " (log)" : ""), place };
}
