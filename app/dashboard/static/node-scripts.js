// A node's startup and shutdown scripts, with their output. Here a `script` is "startup" or "shutdown".

import { request, timeout } from "./api.js";
import { h } from "./dom.js";
import { count, joinPresent, lastPart, projectOf, sentenceCase } from "./format.js";
import { card, chooser } from "./parts.js";
import { Screen, Writer } from "./terminal.js";

const MAX_OUTPUT_BYTES = 2 ** 18;

export const scriptsOf = (node) => ["startup", "shutdown"].filter((script) => node.metadata?.[`${script}-script`]);

export const scriptTitle = (script) => `${sentenceCase(script)} script`;

// A card for each script that the node has, with its output on the worker that the address names.
export async function scriptCards(node, workers, query, visit) {
  const worker = query.worker ?? "0";
  const outputs = await Promise.all(scriptsOf(node).map((script) => readOutput(node, script, worker)));
  visit.afterwards = () => outputs.forEach(drawOutput);
  return outputs.map((output) => scriptCard(node, output, workers, worker));
}

// Reads from the output's start. `bytes` is a binary string, and `isCut` says that there is more.
async function readOutput(node, script, worker) {
  let bytes = "";
  try {
    const response = await request("GET", `/v1/${node.name}/logs`, { query: { script, worker }, signal: timeout() });
    const reader = response.body.getReader();
    while (bytes.length <= MAX_OUTPUT_BYTES) {
      const { done, value } = await reader.read();
      if (done) break;
      bytes += binaryString(value.subarray(0, MAX_OUTPUT_BYTES + 1));
    }
    await reader.cancel();
  } catch (error) {
    return { script, bytes, problem: error.message };
  }
  return { script, bytes: bytes.slice(0, MAX_OUTPUT_BYTES), isCut: bytes.length > MAX_OUTPUT_BYTES };
}

const binaryString = (array) => Array.from(array, (byte) => String.fromCharCode(byte)).join("");

// A log that is not empty has been drawn before, and keeps its scroll position.
function drawOutput({ script, bytes }) {
  const log = document.querySelector(`.log[data-script=${script}]:empty`);
  if (!log) return;
  const screen = new Screen(log);
  new Writer(screen, "", "stdout").write(bytes);
  screen.paint();
  log.scrollTop = log.scrollHeight;
}

function scriptCard(node, { script, bytes, isCut, problem }, workers, worker) {
  const title = scriptTitle(script);
  const workerChoices = workers.map((_, index) => [`${index}`, `Worker ${index}`]);
  const log = h("div.log.short", {
    // More output makes a new key, and so a new, empty element for `drawOutput` to fill.
    "data-key": `${worker} ${bytes.length}`,
    "data-unmanaged": true,
    "data-script": script,
    "data-empty": "No output.",
    tabindex: 0,
    role: "log",
    "aria-label": `${title}'s output`,
  });
  return card(
    title,
    workers.length > 1 && h("div.push", chooser(`${title}'s worker`, "worker", worker, workerChoices)),
    h("pre.script", { tabindex: 0 }, node.metadata[`${script}-script`]),
    log,
    problem && h("p.problem", problem),
    isCut && cutNote(node, script),
  );
}

function cutNote(node, script) {
  const project = projectOf(node.name);
  const words = [
    `corral node logs ${lastPart(node.name)}`,
    project !== "default" && `--project ${project}`,
    script === "shutdown" && "--shutdown",
  ];
  const command = h("code", joinPresent(words, " "));
  return h("p.quiet", `These are the first ${count(MAX_OUTPUT_BYTES)} bytes; `, command, " prints them all.");
}
