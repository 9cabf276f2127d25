// Tables of items, one to a row.

import { h } from "./dom.js";

// A column has:
//   label    its heading, which a phone shows beside a number or value instead
//   cell     a function that returns what to show of an item
//   kind     optionally, its classes: "number" (aligned right), "value", "words", "time", "note" (quiet and wide),
//            "subject" (kept wide enough for a name), "actions" (buttons, with a heading only for screen readers)
//            or "optional" (hidden on a phone)
//   heading  optionally, an element to show in the label's place
// With `keyOf`, a row keeps its element, and so its focus, when the rows around it change.
export function table(columns, items, keyOf) {
  const row = (item) => {
    const cells = columns.map((column) => dataCell(column, item));
    return h("tr", { "data-key": keyOf?.(item) }, cells);
  };
  const head = h("thead", h("tr", columns.map(headingCell)));
  const body = h("tbody", items.map(row));
  return h("div.scroll", { tabindex: 0 }, h("table", head, body));
}

// The `keyOf` for the API's resources.
export const byName = (resource) => resource.name;

function headingCell({ label, kind, heading }) {
  const text = kind === "actions" ? h("span.unseen", label) : label;
  return h("th", { class: kind, scope: "col" }, heading ?? text);
}

const dataCell = ({ label, kind, cell }, item) => h("td", { class: kind, "data-label": label }, cell(item));
