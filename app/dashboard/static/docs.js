// The API's reference: Swagger UI, with this browser's sign-in and this server's own names in its examples.

import { get, located, path, token } from "./api.js";
import { lastPart } from "./format.js";
import { showBar } from "./frame.js";

// For each name in the document's examples, one that this server has.
async function localNames() {
  const [me, { hosts }] = await Promise.all([get("/v1/me"), get("/v1/hosts", { pageSize: 1 })]);
  const [{ name, pool, deviceGroups }] = hosts;
  const project = Object.keys(me.projects)[0] ?? "default";
  const { acceleratorTypes } = await get(path("v2", "projects", project, "locations", pool, "acceleratorTypes"));
  return new Map([
    ["box-1", lastPart(name)],
    ["GPU-0", deviceGroups[0].devices[0].id],
    ["v4-8", acceleratorTypes[0].type],
    ["local", pool],
    ["default", project],
  ]);
}

// Swagger UI searches only the names of groups.
function searchOperations(groups, phrase) {
  const words = phrase.toLowerCase().split(/\s+/);
  const matches = (each) =>
    words.every((word) =>
      `${each.get("method")} ${each.get("path")} ${each.getIn(["operation", "summary"])}`.toLowerCase().includes(word),
    );
  return groups
    .map((group) => group.update("operations", (operations) => operations.filter(matches)))
    .filter((group) => group.get("operations").size);
}

showBar("docs");
const [text, names] = await Promise.all([
  fetch(located("/openapi.json")).then((response) => response.text()),
  localNames().catch(() => new Map()),
]);
const { paths, ...rest } = JSON.parse(text);
const localPaths = JSON.parse(JSON.stringify(paths), (_, value) => names.get(value) ?? value);
const ui = globalThis.SwaggerUIBundle({
  dom_id: "#reference",
  spec: { ...rest, paths: localPaths, servers: [{ url: located("/").slice(0, -1) }] },
  plugins: [() => ({ fn: { opsFilter: searchOperations } })],
  filter: true,
  docExpansion: "none",
  deepLinking: true,
  tryItOutEnabled: true,
  defaultModelsExpandDepth: -1,
  validatorUrl: null,
  onComplete: () => token() && ui.preauthorizeApiKey("token", token()),
});
