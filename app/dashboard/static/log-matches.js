// The lines of a log that hold some text.

import { h, show } from "./dom.js";
import { count, size } from "./format.js";
import { linkToPlace, streamName } from "./log-common.js";
import { search } from "./log-reading.js";
import { withoutEscapes } from "./terminal.js";

// Fills `box`, and keeps it current until the server has searched the whole log.
export async function showMatches(box, job, choice, text, signal) {
  const status = h("p.quiet", { role: "status" }, "Searching…");
  const list = h("div.log.matches", { "data-empty": "", tabindex: 0, role: "group", "aria-label": "Matches" });
  box.replaceChildren(status, list);
  for await (const report of search(job, { ...choice, texts: [text] }, signal)) {
    const rows = report.matches.map((match) => matchRow(job, match));
    show(list, rows);
    status.textContent = summary(report);
  }
}

function matchRow(job, match) {
  const href = linkToPlace(match, { isMarked: true });
  return h("a", { href }, h("span.label", `${streamName(job, match)} `), withoutEscapes(match.line));
}

function summary({ bytesRead, count: found, matches, end }) {
  if (!end) return `Searching: ${count(found)} so far, in ${size(bytesRead)}.`;
  const total = `${count(found)} ${found === 1 ? "line matches" : "lines match"} in ${size(bytesRead)}.`;
  return found > matches.length ? `${total} These are the first and the last ${matches.length / 2}.` : total;
}
