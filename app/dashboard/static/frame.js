// The bar at the top of every page.

import { h, show } from "./dom.js";

const THEME_KEY = "corral-theme";
const LINKS = [
  { page: "fleet", label: "Fleet", href: "./#/fleet" },
  { page: "queue", label: "Queue", href: "./#/queue" },
  { page: "nodes", label: "Nodes", href: "./#/nodes" },
  { page: "usage", label: "Usage", href: "./#/usage" },
  { page: "events", label: "Events", href: "./#/events" },
  { page: "accounts", label: "Accounts", href: "./#/accounts" },
  { page: "docs", label: "API", href: "docs" },
];

// With no theme chosen, the system's applies.
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";

function switchTheme() {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME_KEY, root.dataset.theme);
}

// Marks the link to `currentPage`, and puts `extras` at the bar's right end.
export function showBar(currentPage, ...extras) {
  const logo = h("img", { src: "static/logo.svg", alt: "", width: 26, height: 26 });
  const links = LINKS.map(({ page, label, href }) =>
    h("a", { href, "aria-current": page === currentPage && "page" }, label),
  );
  const themeButton = h("button", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, "Theme");
  show(
    document.getElementById("top"),
    h("a.brand", { href: "./#/fleet" }, logo, "Corral"),
    h("nav", links),
    h("div.row.push", extras, themeButton),
  );
}
