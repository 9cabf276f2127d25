// The API's reference: Swagger UI, with this browser's sign-in and this server's own names in its examples.

import { get, located, path, token } from "./api.js";
import { lastPart } from "./format.js";
import { showBar } from "./frame.js";

// For each name in the document's examples, one that this server has.
async function localNames() {
  const [me, { hosts }] = await Promise.all([get("/v1/me"), get("/v1/hosts", { pageSize: 1 })]);
  const [host] = hosts;
  const project = Object.keys(me.projects)[0] ?? "default";
  const { acceleratorTypes } = await get(path("v2", "projects", project, "locations", host.pool, "acceleratorTypes"));
  return new Map([
    ["box-1", lastPart(host.name)],
    ["GPU-0", host.deviceGroups[0].devices[0].id],
    ["v4-8", acceleratorTypes[0].type],
    ["local", host.pool],
    ["default", project],
  ]);
}

async function localDocument() {
  // Someone who is not signed in gets the examples as they were written.
  const [response, names] = await Promise.all([fetch(located("/openapi.json")), localNames().catch(() => new Map())]);
  const original = await response.json();
  const paths = JSON.parse(JSON.stringify(original.paths), (_, value) => names.get(value) ?? value);
  return { ...original, paths, servers: [{ url: located("/").slice(0, -1) }] };
}

// The server chooses the ids of operations, uploads and tokens, so the examples have "latest" in their place.
const latestIds = new Map();

function rememberId(response) {
  const [collection, id] = String(response.body?.name).split("/").slice(-2);
  if (id) latestIds.set(collection, id);
  return response;
}

function useLatestId(request) {
  const withId = (written, collection) =>
    latestIds.has(collection) ? `/${collection}/${latestIds.get(collection)}` : written;
  request.url = request.url.replace(/\/(operations|uploads|tokens)\/latest\b/, withId);
  return request;
}

// Swagger UI's own filter searches only the names of groups.
function searchOperations(groups, phrase) {
  const words = phrase.toLowerCase().split(/\s+/);
  function matches(operation) {
    const parts = [operation.get("method"), operation.get("path"), operation.getIn(["operation", "summary"])];
    const text = parts.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  }
  return groups
    .map((group) => group.update("operations", (operations) => operations.filter(matches)))
    .filter((group) => group.get("operations").size > 0);
}

showBar("docs");
const ui = globalThis.SwaggerUIBundle({
  dom_id: "#reference",
  spec: await localDocument(),
  plugins: [() => ({ fn: { opsFilter: searchOperations } })],
  requestInterceptor: useLatestId,
  responseInterceptor: rememberId,
  filter: true,
  docExpansion: "none",
  deepLinking: true,
  tryItOutEnabled: true,
  defaultModelsExpandDepth: -1,
  validatorUrl: null,
  onComplete: () => token() && ui.preauthorizeApiKey("token", token()),
});
