// Who has used how much.

import { call, get } from "./api.js";
import { columns } from "./charts.js";
import { h } from "./dom.js";
import { count, duration, percent, sentenceCase, size } from "./format.js";
import { button, refresh } from "./forms.js";
import { ownerLabel, card, empty, heading, meter, queryBox, table, tabs, tile } from "./parts.js";

const DAY = 864e5;
const GROUPS = ["account", "project", "pool"];
const MOST_DAYS_CHARTED = 100;

const hours = (value) =>
  value.toLocaleString(
    [],
    value < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: value < 100 ? 1 : 0 },
  );
const meanWait = (waitHours, starts) => (starts ? duration((3600 * waitHours) / starts) : "");
const dateOf = (time) => new Date(time).toISOString().slice(0, 10);
const isDate = (text) => /^[2-9]\d{3}-\d\d-\d\d$/.test(text) && !Number.isNaN(+new Date(text));
const sum = (rows, figure) => rows.reduce((total, row) => total + figure(row), 0);

export async function render({ query, visit }) {
  const by = GROUPS.includes(query.by) ? query.by : "account";
  const endDate = isDate(query.until) ? query.until : dateOf(Date.now());
  const startDate = isDate(query.since) ? query.since : dateOf(new Date(endDate) - 29 * DAY);
  const length = (new Date(endDate) - new Date(startDate)) / DAY + 1;
  const period = length > MOST_DAYS_CHARTED ? "month" : "day";
  const top = (...more) =>
    heading(
      "Usage",
      tabs(
        "by",
        by,
        GROUPS.map((group) => [group, `By ${group}`]),
      ),
      h(
        "div.row.push",
        queryBox("First day", "since", startDate, "date"),
        "to",
        queryBox("Last day", "until", endDate, "date"),
        more,
      ),
    );
  let totals, detail;
  try {
    [totals, detail] = await Promise.all(
      [by, `${period},${by}`].map((groupBy) => get("/v1/usage", { startDate, endDate, groupBy })),
    );
  } catch (error) {
    if (error.status !== 400) throw error;
    return [top(), h("p.problem", { role: "alert" }, error.message)];
  }
  const rows = totals.usage.sort((a, b) => b.deviceHours - a.deviceHours);
  const disk = diskCard(by === "pool" ? "account" : by, visit);
  if (!rows.length && !totals.outside.length)
    return [
      top(),
      h(
        "div.card",
        empty("Nothing has run in these days", "Device-hours, their idle share and waiting times show here."),
      ),
      disk,
    ];

  const [used, starts] = [sum(rows, (row) => row.deviceHours), sum(rows, (row) => row.starts)];
  // Hours in which nothing was measured count neither as idle nor as busy.
  const measured = detail.usage.filter((row) => row.idleShare != null);
  const idle = sum(measured, (row) => row.deviceHours * row.idleShare) / sum(measured, (row) => row.deviceHours);
  const byGroup = [
    [sentenceCase(by.toUpperCase()), (row) => ownerLabel(row[by])],
    ["Share", (row) => meter(row.deviceHours / (used || 1)), "note"],
    ["Device-hours", (row) => hours(row.deviceHours), "number"],
    ["Idle", (row) => (row.idleShare == null ? "not measured" : percent(row.idleShare)), "number"],
    ["Starts", (row) => count(row.starts), "number"],
    ["Mean wait", (row) => meanWait(row.waitHours, row.starts), "number"],
  ];
  const outside = [
    ["Unix user", (row) => row.osUser || "unknown"],
    ["Device-hours", (row) => hours(row.deviceHours), "number"],
  ];
  const days = Array.from({ length: Math.min(length, 20000) }, (_, back) =>
    dateOf(new Date(endDate) - back * DAY),
  ).reverse();
  const periods = [...new Set(days.map((day) => (period === "day" ? day : day.slice(0, 7))))];
  const exported = [period, by, "deviceHours", "idleShare", "starts", "waitHours"];
  return [
    top(
      button("Download CSV", null, () =>
        saveCsv(`usage-${startDate}-${endDate}.csv`, [
          exported,
          ...detail.usage.map((row) => exported.map((name) => row[name])),
        ]),
      ),
    ),
    h(
      "div.tiles",
      { "data-key": "totals" },
      tile("Device-hours", hours(used)),
      tile("Idle, where measured", Number.isNaN(idle) ? "–" : percent(idle)),
      tile("Starts", count(starts)),
      tile(
        "Mean wait",
        meanWait(
          sum(rows, (row) => row.waitHours),
          starts,
        ) || "0s",
      ),
    ),
    card(
      `Device-hours by ${period}`,
      h("span.quiet.push", "UTC"),
      columns(
        periods,
        detail.usage.map((row) => ({ ...row, period: row[period], name: row[by] })),
        hours,
      ),
    ),
    card(`By ${by}`, null, table(byGroup, rows)),
    totals.outside.length > 0 && card("Used from outside Corral", null, table(outside, totals.outside)),
    disk,
  ];
}

// The server walks every file to answer, so it is asked once a visit, and the page does not wait for it.
function diskCard(by, visit) {
  visit.measuring ??= call("GET", "/v1/usage/disk", undefined, {}, 600)
    .catch((error) => ({ problem: error.message }))
    .then((answer) => {
      visit.disk = answer;
      refresh();
    });
  const { disk, problem } = visit.disk ?? {};
  const rows = [...Map.groupBy(disk ?? [], (row) => row[by])]
    .map(([name, some]) => [name, sum(some, (row) => row.bytes)])
    .sort((a, b) => b[1] - a[1]);
  const listed = [
    [sentenceCase(by.toUpperCase()), ([name]) => ownerLabel(name)],
    ["Size", ([, bytes]) => size(bytes), "number"],
  ];
  return card(
    "Disk use",
    h("span.quiet.push", "When this page was opened"),
    rows.length ? table(listed, rows) : h("p.quiet", problem ?? (disk ? "None." : "Measuring…")),
  );
}

function saveCsv(name, rows) {
  // A spreadsheet would run text that starts like a formula.
  const cell = (value) =>
    typeof value === "string" ? `"${value.replace(/^[=+@\t\r-]/, "'$&").replaceAll('"', '""')}"` : (value ?? "");
  const href = URL.createObjectURL(
    new Blob(
      rows.map((row) => `${row.map(cell).join(",")}\r\n`),
      { type: "text/csv" },
    ),
  );
  h("a", { href, download: name }).click();
}
