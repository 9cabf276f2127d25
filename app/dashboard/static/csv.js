// Saves a table as a CSV file.

import { h } from "./dom.js";

// Each of `rows` is a list of values.
export function saveCsv(fileName, rows) {
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  h("a", { href, download: fileName }).click();
}

function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  // A spreadsheet would run text that starts like a formula.
  const text = value.replace(/^[=+@\t\r-]/, "'$&");
  return `"${text.replaceAll('"', '""')}"`;
}
