// An array's elements, as a table of parameters, states and metrics, and as a plot.

import { listAll, MAX_PAGE_SIZE } from "./api.js";
import { scatterPlot } from "./charts.js";
import { h } from "./dom.js";
import { count, number, sentenceCase } from "./format.js";
import { showTask } from "./job-output.js";
import { firstTaskOf } from "./job-tasks.js";
import { card, chooser, rowLimit, showMore, statePill, tabs, withQuery } from "./parts.js";
import { table } from "./table.js";

const MAX_RESULTS_READ = 10_000;
const MAX_PLOTTED = 2000;
const USUAL_ROWS = 25;
// A large sweep takes many requests, so its results are kept for this many times as long as reading them took.
const CACHE_TIME_FACTOR = 10;
const STATE_TABS = [
  ["", "All"],
  ["RUNNING", "Running"],
  ["FAILED", "Failed"],
];

// A field is something to sort or plot by. Its `id` names it in the address, and has a prefix where a parameter and a
// metric could have the same name. `read` gives its value for one result, or undefined.
const INDEX_FIELD = { id: "index", title: "Element", read: (result) => result.arrayIndex };
const STATE_FIELD = { id: "state", title: "State", read: (result) => result.state };
const parameterField = (name) => ({ id: `p.${name}`, title: name, read: (result) => result.parameters[name] });
const metricField = (name) => ({ id: `m.${name}`, title: name, read: (result) => metricValue(result.metrics[name]) });

// JSON has no NaN or infinity, so those come as text.
const metricValue = (value) => (value == null ? undefined : Number(value));

// `failedElements` are the first elements that have failed, with their errors.
export async function sweepCard(job, failedElements, query, visit) {
  const results = await readResults(job, visit);
  const parameters = namesIn(results, "parameters").map(parameterField);
  const metrics = namesIn(results, "metrics").sort().map(metricField);
  const fields = [INDEX_FIELD, STATE_FIELD, ...parameters, ...metrics];
  const fieldOf = (id) => fields.find((field) => field.id === id);

  const order = { field: fieldOf(query.sort) ?? INDEX_FIELD, isDescending: Boolean(query.down) };
  const inChosenState = results.filter((result) => !query.elements || result.state === query.elements);
  const rows = sorted(inChosenState, order);
  const xField = fieldOf(query.x) ?? parameters[0] ?? INDEX_FIELD;
  const yField = fieldOf(query.y) ?? metrics[0];
  const columns = [
    sortableColumn(INDEX_FIELD, order, { cell: (result) => outputLink(job, result) }),
    sortableColumn(STATE_FIELD, order, { cell: (result) => stateAndReason(result, failedElements) }),
    ...[...parameters, ...metrics].map((field) => valueColumn(field, order)),
  ];
  return card(
    "Elements",
    h("div.push", tabs("elements", query.elements ?? "", STATE_TABS)),
    metrics.length > 0 && plot(rows, fields, xField, yField),
    resultsTable(columns, rows, rowLimit(query.rows, USUAL_ROWS)),
    job.array.size > results.length && unreadNote(job, results.length),
  );
}

async function readResults(job, visit) {
  const cached = visit.sweep;
  if (cached?.state === job.state && performance.now() < cached.staleAt) return cached.results;

  const began = performance.now();
  const isEnough = (found) => found.length >= MAX_RESULTS_READ;
  const results = await listAll(`/v1/${job.name}/results`, "results", {}, isEnough);
  const isLarge = results.length > MAX_PAGE_SIZE;
  const staleAt = began + CACHE_TIME_FACTOR * (performance.now() - began);
  visit.sweep = isLarge ? { results, state: job.state, staleAt } : null;
  return results;
}

// `part` is "parameters" or "metrics".
const namesIn = (results, part) => [...new Set(results.flatMap((result) => Object.keys(result[part])))];

function unreadNote(job, amountRead) {
  const command = h("code", `corral results ${job.id}`);
  return h("p.quiet", `Only the first ${count(amountRead)} elements are read here; `, command, " ranks them all.");
}

// The table

// NaN and missing values come last in either direction.
function sorted(results, { field, isDescending }) {
  const isMissing = (result) => field.read(result) === undefined || Number.isNaN(field.read(result));
  const direction = isDescending ? -1 : 1;
  const present = results.filter((result) => !isMissing(result));
  present.sort((a, b) => direction * compare(field.read(a), field.read(b)));
  return [...present, ...results.filter(isMissing)];
}

function compare(a, b) {
  if (a < b) return -1;
  return a > b ? 1 : 0;
}

// Its heading sorts by the field, and a second click turns the order round.
function sortableColumn(field, order, { cell, kind }) {
  const isSorted = field === order.field;
  const href = withQuery({ sort: field.id, down: isSorted && !order.isDescending ? 1 : null });
  const arrow = order.isDescending ? " ↓" : " ↑";
  return { label: field.title, kind, cell, heading: h("a", { href }, field.title, isSorted && arrow) };
}

function valueColumn(field, order) {
  return sortableColumn(field, order, { kind: "value", cell: (result) => formatValue(field.read(result)) });
}

function formatValue(value) {
  if (value === undefined) return "";
  return typeof value === "number" ? number(value) : String(value);
}

function outputLink(job, { arrayIndex }) {
  return h("a.target", { href: withQuery(showTask(firstTaskOf(job, arrayIndex))) }, arrayIndex);
}

function stateAndReason(result, failedElements) {
  const error = failedElements.find((element) => element.arrayIndex === result.arrayIndex)?.error;
  return [statePill(result.state), error && h("span.quiet", ` ${reasonOf(error)}`)];
}

const reasonOf = ({ reason, message }) => (reason === "TASK_FAILED" ? message : sentenceCase(reason));

function resultsTable(columns, results, limit) {
  if (!results.length) return h("p.quiet", "None.");
  const keyOf = (result) => `${result.arrayIndex}`;
  const shownOfAll = h("span.quiet", `${count(limit)} of ${count(results.length)}`);
  return [
    h("div.sortable", table(columns, results.slice(0, limit), keyOf)),
    results.length > limit && h("div.row", shownOfAll, showMore("rows", limit)),
  ];
}

// The plot

function plot(results, fields, xField, yField) {
  const points = results
    .map((result) => pointOf(result, xField, yField))
    .filter(({ x, y }) => isPlottable(x) && isPlottable(y))
    .slice(0, MAX_PLOTTED);
  const choices = fields.map(({ id, title }) => [id, title]);
  const controls = h(
    "div.row",
    chooser("Plotted value", "y", yField.id, choices),
    "against",
    chooser("Plotted against", "x", xField.id, choices),
    points.length < results.length &&
      h("span.quiet", `${count(points.length)} of ${count(results.length)} are plotted.`),
  );
  const label = `${yField.title} against ${xField.title}`;
  return h("div.plot", { "data-key": "plot" }, controls, points.length > 0 && scatterPlot(label, points));
}

function pointOf(result, xField, yField) {
  const x = xField.read(result);
  const y = yField.read(result);
  return { x, y, title: `Element ${result.arrayIndex}: ${xField.title} ${x}, ${yField.title} ${y}` };
}

const isPlottable = (value) => (typeof value === "number" ? Number.isFinite(value) : value !== undefined);
