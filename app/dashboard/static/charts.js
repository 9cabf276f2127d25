// Charts of readings and of use.

import { h } from "./dom.js";
import { clock, colourOf } from "./format.js";
import { account } from "./parts.js";

const frame = (top, plot, first, last) => h("div.chart", h("div.scale", h("span", top), h("span", "0")), plot, h("div.ends", h("span", first), h("span", last)));

// `series` holds, by name, points of a time and a value.
export function lines(label, series, top, written) {
  const times = [...series.values()].flat().map(([time]) => time);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const place = ([time, value]) => `${(100 * (time - first)) / (last - first || 1)},${100 - (100 * value) / (top || 1)}`;
  const drawn = [...series.values()].map((points, index) => h("polyline.owned", { points: points.map(place).join(" "), style: hue(index) }));
  const plot = h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label }, drawn);
  const names = [...series.keys()].map((name, index) => h("span.owned.quiet", { style: hue(index) }, h("i.swatch"), name));
  return [frame(written(top), plot, clock(first), clock(last)), h("div.row.legend", names)];
}

const hue = (index) => ({ "--hue": (185 + 67 * index) % 360 });

// One column for each day, of its rows' device-hours.
export function columns(days, rows, written) {
  const byDay = days.map((day) => rows.filter((row) => row.day === day));
  const top = Math.max(...byDay.map((some) => some.reduce((sum, row) => sum + row.deviceHours, 0))) || 1;
  const block = (row) => h("i.owned", { title: `${row.day}, ${row.account}: ${written(row.deviceHours)}`, style: { ...colourOf(row.account), height: `${(100 * row.deviceHours) / top}%` } });
  const plot = h("div.columns", { role: "img", "aria-label": "Device-hours by day" }, byDay.map((some) => h("div", some.map(block))));
  return [frame(written(top), plot, days[0], days.at(-1)), h("div.row.legend", [...new Set(rows.map((row) => row.account))].map(account))];
}
