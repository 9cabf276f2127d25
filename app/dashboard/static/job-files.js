// The files that a job has left.

import { download, get, path } from "./api.js";
import { h } from "./dom.js";
import { clock, size } from "./format.js";
import { act } from "./actions.js";
import { card, chooser, withQuery } from "./parts.js";
import { table } from "./table.js";

const MAX_FILES = 200;

// In the address's query, `output` names one of the job's outputs, and `folder` is a path within that.
export async function filesCard(job, { output = "", folder = "" }) {
  const { files = [], nextPageToken, problem } = await listFolder(job, output, folder);
  const outputFolder = h("code", "$CORRAL_OUTPUT_DIR");
  const advice = job.endTime || output || folder ? "None." : ["What it writes to ", outputFolder, " shows here."];
  return card(
    "Files",
    [folder && currentFolder(folder), outputChooser(job, output)],
    files.length ? filesTable(job, output, files) : h("p.quiet", problem ?? advice),
    nextPageToken && h("p.quiet", "There are more; ", h("code", `corral download ${job.id}`), " gets them all."),
  );
}

// A folder that cannot be read must not take the rest of the job's page with it.
async function listFolder(job, output, folder) {
  const folderRoute = folder ? path(...folder.split("/")) : "";
  try {
    return await get(`/v1/${job.name}/files${folderRoute}`, { output, pageSize: MAX_FILES });
  } catch (error) {
    return { problem: error.message };
  }
}

function currentFolder(folder) {
  const parent = folder.split("/").slice(0, -1).join("/");
  return [h("span.quiet.mono", folder), h("a", { href: withQuery({ folder: parent }) }, "Up")];
}

function outputChooser(job, current) {
  const outputs = Object.keys(job.outputs ?? {});
  if (job.upload) outputs.push("code");
  if (!outputs.length) return null;
  return h("div.push", chooser("Folder", "output", current, [["", "Output folder"], ...outputs], { folder: null }));
}

function filesTable(job, output, files) {
  const columns = [
    { label: "Name", cell: (file) => fileLink(job, output, file) },
    { label: "Size", kind: "number", cell: (file) => file.type === "FILE" && size(file.size) },
    { label: "Changed", kind: "number", cell: (file) => clock(file.updateTime) },
  ];
  return table(columns, files, (file) => file.path);
}

function fileLink(job, output, file) {
  if (file.type === "FOLDER") return h("a.target", { href: withQuery({ folder: file.path }) }, `${file.name}/`);
  if (file.type !== "FILE") return h("span.quiet", file.name);
  const save = () => act(() => download(`/v1/${job.name}:signLink`, { path: file.path, output }));
  return h("button.plain", { onclick: save }, file.name);
}
