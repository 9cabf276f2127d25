// An array's elements, as a table of parameters, states and metrics, and as a plot.

import { listAll } from "./api.js";
import { scatterPlot } from "./charts.js";
import { h } from "./dom.js";
import { count, number, sentenceCase } from "./format.js";
import { showTask } from "./job-output.js";
import { card, chooser, rowLimit, showMore, statePill, table, tabs, withQuery } from "./parts.js";

const MOST_READ = 10_000;
const MOST_PLOTTED = 2000;

export const firstTaskOf = (job, index) => (job.replicas > 1 ? `${index}.0` : `${index}`);

// A large sweep takes many requests, so it is read again only after ten times as long as that took.
async function resultsOf(job, visit) {
  if (performance.now() < visit.sweep?.staleAt && visit.sweep.state === job.state) return visit.sweep.results;
  const began = performance.now();
  const results = await listAll(`/v1/${job.name}/results`, "results", {}, (found) => found.length >= MOST_READ);
  visit.sweep = {
    results,
    state: job.state,
    staleAt: results.length > 1000 ? began + 10 * (performance.now() - began) : 0,
  };
  return results;
}

// `failed` are the first elements that have failed.
export async function sweepCard(job, failed, query, visit) {
  const results = await resultsOf(job, visit);
  const namesIn = (part) => [...new Set(results.flatMap((result) => Object.keys(result[part])))];
  const [parameters, metrics] = [namesIn("parameters"), namesIn("metrics").sort()];
  const errors = new Map(failed.map((element) => [element.arrayIndex, element.error]));
  // Each has an id, a title and a value. A parameter and a metric may have the same name.
  const fields = [
    ["index", "Element", (result) => result.arrayIndex],
    ["state", "State", (result) => result.state],
    ...parameters.map((name) => [`p.${name}`, name, (result) => result.parameters[name]]),
    ...metrics.map((name) => [
      `m.${name}`,
      name,
      (result) => (result.metrics[name] == null ? undefined : Number(result.metrics[name])),
    ]),
  ];
  const fieldOf = (id) => fields.find(([each]) => each === id);
  const [sortId, , sortValue] = fieldOf(query.sort) ?? fields[0];
  const chosen = sorted(
    results.filter((result) => !query.elements || result.state === query.elements),
    sortValue,
    query.down,
  );

  const sorter = (id, title) =>
    h(
      "a",
      { href: withQuery({ sort: id, down: id === sortId && !query.down && 1 }) },
      title,
      id === sortId && (query.down ? " ↓" : " ↑"),
    );
  const written = (value) => (typeof value === "number" ? number(value) : value === undefined ? "" : String(value));
  const cells = {
    index: ({ arrayIndex }) => h("a.target", { href: withQuery(showTask(firstTaskOf(job, arrayIndex))) }, arrayIndex),
    state: (result) => [
      statePill(result.state),
      errors.get(result.arrayIndex) && h("span.quiet", ` ${reasonOf(errors.get(result.arrayIndex))}`),
    ],
  };
  const columns = fields.map(([id, title, value]) => [
    title,
    cells[id] ?? ((result) => written(value(result))),
    cells[id] ? null : "value",
    sorter(id, title),
  ]);
  const limit = rowLimit(query.rows, 25);
  return card(
    "Elements",
    h(
      "div.push",
      tabs("elements", query.elements ?? "", [
        ["", "All"],
        ["RUNNING", "Running"],
        ["FAILED", "Failed"],
      ]),
    ),
    metrics.length > 0 &&
      plot(
        chosen,
        fields,
        fieldOf(query.x) ?? (parameters.length ? fields[2] : fields[0]),
        fieldOf(query.y) ?? fieldOf(`m.${metrics[0]}`),
      ),
    chosen.length
      ? h(
          "div.sortable",
          table(columns, chosen.slice(0, limit), (result) => `${result.arrayIndex}`),
        )
      : h("p.quiet", "None."),
    chosen.length > limit &&
      h("div.row", h("span.quiet", `${count(limit)} of ${count(chosen.length)}`), showMore("rows", limit)),
    job.array.size > results.length &&
      h(
        "p.quiet",
        `Only the first ${count(results.length)} elements are read here; `,
        h("code", `corral results ${job.id}`),
        " ranks them all.",
      ),
  );
}

const reasonOf = ({ reason, message }) => (reason === "TASK_FAILED" ? message : sentenceCase(reason));

// NaN and missing values come last in either direction.
function sorted(results, valueOf, isDescending) {
  const isMissing = (result) => valueOf(result) === undefined || Number.isNaN(valueOf(result));
  const compare = (a, b) => (valueOf(a) < valueOf(b) ? -1 : +(valueOf(a) > valueOf(b))) * (isDescending ? -1 : 1);
  return [...results.filter((result) => !isMissing(result)).sort(compare), ...results.filter(isMissing)];
}

function plot(results, fields, [xId, xTitle, x], [yId, yTitle, y]) {
  const isDrawable = (value) => value !== undefined && (typeof value !== "number" || Number.isFinite(value));
  const drawable = results.filter((result) => isDrawable(x(result)) && isDrawable(y(result))).slice(0, MOST_PLOTTED);
  const points = drawable.map((result) => ({
    x: x(result),
    y: y(result),
    title: `Element ${result.arrayIndex}: ${xTitle} ${x(result)}, ${yTitle} ${y(result)}`,
  }));
  const choices = fields.map(([id, title]) => [id, title]);
  return h(
    "div.plot",
    { "data-key": "plot" },
    h(
      "div.row",
      chooser("Plotted value", "y", yId, choices),
      "against",
      chooser("Plotted against", "x", xId, choices),
      points.length < results.length &&
        h("span.quiet", `${count(points.length)} of ${count(results.length)} are plotted.`),
    ),
    points.length > 0 && scatterPlot(`${yTitle} against ${xTitle}`, points),
  );
}
