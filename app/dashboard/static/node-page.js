// One node: its workers, scripts, symptoms and operations.

import { get, path, request, timeout } from "./api.js";
import { h } from "./dom.js";
import { clock, count, lastPart, pairLines, sentenceCase, shortName, shortNames } from "./format.js";
import { isPreemptible, nodeButtons, operationsCard, ownersIn, scriptWarning, workersOf } from "./node-parts.js";
import { ownerLabel, card, chooser, facts, heading, pill, statePill, table } from "./parts.js";
import { owns } from "./rights.js";
import { Screen, Writer } from "./terminal.js";

const MOST_BYTES = 2 ** 18;

export async function render({ me, parts: [project = "?", pool = "?", name = "?"], query, visit }) {
  const location = path("v2", "projects", project, "locations", pool);
  const node = await get(location + path("nodes", name));
  const [owners, workers, { operations }] = await Promise.all([
    ownersIn(project, pool),
    workersOf(node),
    get(`${location}/operations`, {
      filter: `metadata.target = "${node.name}"`,
      orderBy: "metadata.createTime desc",
      pageSize: 15,
    }),
  ]);
  const owner = owners.get(node.name);
  const scripts = ["startup", "shutdown"].filter((script) => node.metadata?.[`${script}-script`]);
  const outputs = await Promise.all(scripts.map((script) => readOutput(node, script, query.worker ?? "0")));
  visit.afterwards = () =>
    document
      .querySelectorAll(".log:empty")
      .forEach((log) => drawOutput(log, outputs[scripts.indexOf(log.dataset.script)].bytes));
  const workerColumns = [
    ["Worker", (worker) => worker["worker-id"], "value"],
    ["Host", ({ host }) => host && h("a", { href: `#/hosts/${host}` }, host)],
    ...scripts.map((script) => [
      `${sentenceCase(script.toUpperCase())} script`,
      (worker) => scriptState(worker, script),
    ]),
    ["Devices", ({ devices }) => devices?.replaceAll(",", ", "), "note"],
  ];
  const symptomColumns = [
    ["Symptom", (each) => sentenceCase(each.symptomType)],
    ["Worker", (each) => each.workerId, "value"],
    ["Since", (each) => clock(each.createTime), "number"],
    ["Detail", (each) => each.details, "note"],
  ];
  return [
    heading(
      [h("span.quiet", "Node "), lastPart(node.name)],
      statePill(node.state),
      scriptWarning(workers),
      isPreemptible(node) && pill("neutral", "Preemptible"),
      h("div.row.push", nodeButtons(me, node, owner)),
    ),
    node.healthDescription && h("div.callout.warn", { "data-key": "health" }, shortNames(node.healthDescription)),
    h(
      "section.card",
      { "data-key": "facts" },
      facts([
        ["Owner", ownerLabel(owner)],
        ["Project", project],
        ["Pool", pool],
        ["Type", node.acceleratorType],
        ["Runtime version", node.runtimeVersion],
        ["Created", clock(node.createTime)],
        ["Made by", node.queuedResource && shortName(node.queuedResource)],
        ["Disks", node.dataDisks?.map((disk) => lastPart(disk.sourceDisk)).join(", ")],
        ["Labels", pairLines(node.labels)],
        [
          "Log in",
          node.state === "READY" &&
            owns(me, { name: node.name, account: owner }) &&
            h("code", `corral ssh ${name}${project === "default" ? "" : ` --project ${project}`}`),
        ],
      ]),
    ),
    node.symptoms?.length > 0 && card("Symptoms", null, table(symptomColumns, node.symptoms)),
    workers.length > 0 && card("Workers", null, table(workerColumns, workers)),
    scripts.map((script, index) => scriptCard(node, script, outputs[index], workers, query)),
    operationsCard(operations),
  ];
}

function scriptState(worker, script) {
  const [status, code] = [worker[`${script}-script-status`], worker[`${script}-script-exit-code`]];
  return (
    status && [
      statePill(status.toUpperCase().replace("-", "_")),
      code && code !== "0" && h("span.quiet", ` with code ${code}`),
    ]
  );
}

// A script's output is read from its start, and no further than `MOST_BYTES`.
async function readOutput(node, script, worker) {
  let bytes = "";
  try {
    const reader = (
      await request("GET", `/v1/${node.name}/logs`, { query: { script, worker }, signal: timeout() })
    ).body.getReader();
    for (let part; bytes.length <= MOST_BYTES && !(part = await reader.read()).done;)
      bytes += Array.from(part.value.subarray(0, MOST_BYTES + 1), (byte) => String.fromCharCode(byte)).join("");
    await reader.cancel();
  } catch (error) {
    return { bytes, problem: error.message };
  }
  return { bytes: bytes.slice(0, MOST_BYTES), isCut: bytes.length > MOST_BYTES };
}

function drawOutput(log, bytes) {
  const screen = new Screen(log);
  new Writer(screen, "", "stdout").write(bytes);
  screen.paint();
  log.scrollTop = log.scrollHeight;
}

function scriptCard(node, script, { bytes, isCut, problem }, workers, query) {
  const title = `${sentenceCase(script.toUpperCase())} script`;
  const attributes = {
    "data-key": `${query.worker} ${bytes.length}`,
    "data-unmanaged": true,
    "data-script": script,
    "data-empty": "No output.",
    tabindex: 0,
    role: "log",
    "aria-label": `${title}'s output`,
  };
  return card(
    title,
    workers.length > 1 &&
      h(
        "div.push",
        chooser(
          `${title}'s worker`,
          "worker",
          query.worker ?? "0",
          workers.map((_, index) => [`${index}`, `Worker ${index}`]),
        ),
      ),
    h("pre.script", { tabindex: 0 }, node.metadata[`${script}-script`]),
    h("div.log.short", attributes),
    problem && h("p.problem", problem),
    isCut &&
      h(
        "p.quiet",
        `These are the first ${count(MOST_BYTES)} bytes; `,
        h("code", `corral node logs ${lastPart(node.name)}`),
        " prints them all.",
      ),
  );
}
