// Who has used how much.

import { call, get } from "./api.js";
import { usageChart } from "./charts.js";
import { saveCsv } from "./csv.js";
import { h } from "./dom.js";
import { count, duration, percent, SECONDS_PER_DAY, SECONDS_PER_HOUR, sentenceCase, size } from "./format.js";
import { button, refresh } from "./actions.js";
import { sum } from "./numbers.js";
import { card, empty, heading, meter, ownerLabel, queryBox, tabs, tile } from "./parts.js";
import { table } from "./table.js";

const DAY = SECONDS_PER_DAY * 1000;
const GROUPINGS = ["account", "project", "pool"];
const USUAL_DAYS = 30;
// A longer range is charted by month.
const MAX_DAILY_COLUMNS = 100;
// A date that is being typed can make a range of centuries.
const MAX_CHARTED_DAYS = 20_000;
const SECONDS_TO_MEASURE_DISK = 600;
const BAD_REQUEST = 400;

export async function render({ query, visit }) {
  const view = viewOf(query);
  const { by, period, startDate, endDate } = view;
  const readUsage = (groupBy) => get("/v1/usage", { startDate, endDate, groupBy });
  let totals;
  let byPeriod;
  try {
    [totals, byPeriod] = await Promise.all([readUsage(by), readUsage(`${period},${by}`)]);
  } catch (error) {
    // If the dates are refused, the boxes for them must stay in view.
    if (error.status !== BAD_REQUEST) throw error;
    return [usageHeading(view), h("p.problem", { role: "alert" }, error.message)];
  }

  // Files belong to no pool.
  const disk = diskCard(by === "pool" ? "account" : by, visit);
  if (!totals.usage.length && !totals.outside.length) {
    const notice = empty(
      "Nothing has run in these days",
      "Device-hours, their idle share and waiting times show here.",
    );
    return [usageHeading(view), h("div.card", notice), disk];
  }
  const csvButton = button("Download CSV", null, () => saveUsage(view, byPeriod.usage));
  return [
    usageHeading(view, csvButton),
    totalTiles(totals.usage, byPeriod.usage),
    chartCard(view, byPeriod.usage),
    groupsCard(by, totals.usage),
    totals.outside.length > 0 && outsideCard(totals.outside),
    disk,
  ];
}

const dateOf = (time) => new Date(time).toISOString().slice(0, "YYYY-MM-DD".length);
const isDate = (text) => /^[2-9]\d{3}-\d\d-\d\d$/.test(text) && !Number.isNaN(Date.parse(text));
const daysBefore = (date, days) => dateOf(Date.parse(date) - days * DAY);

// What the address asks for. Both dates are within the range, and in UTC.
function viewOf(query) {
  const by = GROUPINGS.includes(query.by) ? query.by : "account";
  const endDate = isDate(query.until) ? query.until : dateOf(Date.now());
  const startDate = isDate(query.since) ? query.since : daysBefore(endDate, USUAL_DAYS - 1);
  const days = (Date.parse(endDate) - Date.parse(startDate)) / DAY + 1;
  const period = days > MAX_DAILY_COLUMNS ? "month" : "day";
  return { by, startDate, endDate, days, period };
}

function formatHours(hours) {
  if (hours < 1) return hours.toLocaleString([], { maximumSignificantDigits: 2 });
  return hours.toLocaleString([], { maximumFractionDigits: hours < 100 ? 1 : 0 });
}

const meanWait = (waitHours, starts) => (starts ? duration((SECONDS_PER_HOUR * waitHours) / starts) : "");

function usageHeading({ by, startDate, endDate }, csvButton) {
  const groupings = GROUPINGS.map((grouping) => [grouping, `By ${grouping}`]);
  const controls = h(
    "div.row.push",
    queryBox("First day", "since", startDate, "date"),
    "to",
    queryBox("Last day", "until", endDate, "date"),
    csvButton,
  );
  return heading("Usage", tabs("by", by, groupings), controls);
}

function totalTiles(rows, periodRows) {
  const deviceHours = sum(rows, (row) => row.deviceHours);
  const starts = sum(rows, (row) => row.starts);
  const waitHours = sum(rows, (row) => row.waitHours);
  // Hours in which nothing was measured count neither as idle nor as busy.
  const measured = periodRows.filter((row) => row.idleShare != null);
  const measuredHours = sum(measured, (row) => row.deviceHours);
  const idleHours = sum(measured, (row) => row.deviceHours * row.idleShare);
  return h(
    "div.tiles",
    { "data-key": "totals" },
    tile("Device-hours", formatHours(deviceHours)),
    tile("Idle, where measured", measuredHours ? percent(idleHours / measuredHours) : "–"),
    tile("Starts", count(starts)),
    tile("Mean wait", meanWait(waitHours, starts) || "0s"),
  );
}

function chartCard(view, periodRows) {
  const rows = periodRows.map((row) => ({
    period: row[view.period],
    name: row[view.by],
    deviceHours: row.deviceHours,
  }));
  const chart = usageChart(periodsOf(view), rows, formatHours);
  return card(`Device-hours by ${view.period}`, h("span.quiet.push", "UTC"), chart);
}

// Every day or month of the range, in order, so that those with no use leave a gap.
function periodsOf({ endDate, days, period }) {
  const length = Math.min(days, MAX_CHARTED_DAYS);
  const dates = Array.from({ length }, (_, index) => daysBefore(endDate, index)).reverse();
  if (period === "day") return dates;
  return [...new Set(dates.map((date) => date.slice(0, "YYYY-MM".length)))];
}

function groupsCard(by, rows) {
  const totalHours = sum(rows, (row) => row.deviceHours);
  const idleShare = (row) => (row.idleShare == null ? "not measured" : percent(row.idleShare));
  const columns = [
    { label: sentenceCase(by), cell: (row) => ownerLabel(row[by]) },
    { label: "Share", kind: "note", cell: (row) => meter(row.deviceHours / (totalHours || 1)) },
    { label: "Device-hours", kind: "number", cell: (row) => formatHours(row.deviceHours) },
    { label: "Idle", kind: "number", cell: idleShare },
    { label: "Starts", kind: "number", cell: (row) => count(row.starts) },
    { label: "Mean wait", kind: "number", cell: (row) => meanWait(row.waitHours, row.starts) },
  ];
  const largestFirst = rows.toSorted((a, b) => b.deviceHours - a.deviceHours);
  return card(`By ${by}`, null, table(columns, largestFirst));
}

function outsideCard(rows) {
  const columns = [
    { label: "Unix user", cell: (row) => row.osUser || "unknown" },
    { label: "Device-hours", kind: "number", cell: (row) => formatHours(row.deviceHours) },
  ];
  return card("Used from outside Corral", null, table(columns, rows));
}

function saveUsage({ by, period, startDate, endDate }, periodRows) {
  const header = [period, by, "deviceHours", "idleShare", "starts", "waitHours"];
  const rows = periodRows.map((row) => header.map((name) => row[name]));
  saveCsv(`usage-${startDate}-${endDate}.csv`, [header, ...rows]);
}

// The server walks every file to answer, so it is asked once a visit, and the page does not wait for it.
function diskCard(by, visit) {
  visit.measuringDisk ??= measureDisk(visit);
  const content = visit.diskUse ? diskTable(by, visit.diskUse) : h("p.quiet", visit.diskProblem ?? "Measuring…");
  return card("Disk use", h("span.quiet.push", "When this page was opened"), content);
}

async function measureDisk(visit) {
  try {
    const { disk } = await call("GET", "/v1/usage/disk", undefined, {}, SECONDS_TO_MEASURE_DISK);
    visit.diskUse = disk;
  } catch (error) {
    visit.diskProblem = error.message;
  }
  refresh();
}

function diskTable(by, diskUse) {
  if (!diskUse.length) return h("p.quiet", "None.");
  const groups = Map.groupBy(diskUse, (row) => row[by]);
  const totals = [...groups].map(([name, rows]) => ({ name, bytes: sum(rows, (row) => row.bytes) }));
  totals.sort((a, b) => b.bytes - a.bytes);
  const columns = [
    { label: sentenceCase(by), cell: (total) => ownerLabel(total.name) },
    { label: "Size", kind: "number", cell: (total) => size(total.bytes) },
  ];
  return table(columns, totals);
}
