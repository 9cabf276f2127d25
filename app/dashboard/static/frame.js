// The bar at the top of every page.

import { h, show } from "./dom.js";

const PLACES = [
  ["fleet", "Fleet"],
  ["queue", "Queue"],
  ["nodes", "Nodes"],
  ["usage", "Usage"],
  ["events", "Events"],
  ["accounts", "Accounts"],
];
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("corral-theme") ?? "";

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("corral-theme", (root.dataset.theme = dark ? "light" : "dark"));
}

export function showBar(current, ...extras) {
  const link = (href, name, label) => h("a", { href, "aria-current": name === current && "page" }, label);
  show(
    document.getElementById("top"),
    h("a.brand", { href: "./#/fleet" }, h("img", { src: "static/logo.svg", alt: "", width: 26, height: 26 }), "Corral"),
    h(
      "nav",
      PLACES.map(([name, label]) => link(`./#/${name}`, name, label)),
      link("docs", "docs", "API"),
    ),
    h(
      "div.row.push",
      extras,
      h("button", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, "Theme"),
    ),
  );
}
