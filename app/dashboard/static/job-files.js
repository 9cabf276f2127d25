// The files that a job has left.

import { download, get, path } from "./api.js";
import { h } from "./dom.js";
import { clock, size } from "./format.js";
import { act } from "./forms.js";
import { card, chooser, table, withQuery } from "./parts.js";

const MOST_FILES = 200;

export async function filesCard(job, { output = "", folder = "" }) {
  const outputs = [...Object.keys(job.outputs ?? {}), ...(job.upload ? ["code"] : [])];
  const route = `/v1/${job.name}/files${folder && path(...folder.split("/"))}`;
  const page = await get(route, { output, pageSize: MOST_FILES }).catch((error) => ({ problem: error.message }));
  const save = (file) => act(() => download(`/v1/${job.name}:signLink`, { path: file.path, output }));
  const name = (file) =>
    ({
      FOLDER: h("a.target", { href: withQuery({ folder: file.path }) }, `${file.name}/`),
      FILE: h("button.plain", { onclick: () => save(file) }, file.name),
    })[file.type] ?? h("span.quiet", file.name);
  const columns = [
    ["Name", name],
    ["Size", (file) => file.type === "FILE" && size(file.size), "number"],
    ["Changed", (file) => clock(file.updateTime), "number"],
  ];
  const extras = [
    folder && [
      h("span.quiet.mono", folder),
      h("a", { href: withQuery({ folder: folder.split("/").slice(0, -1).join("/") }) }, "Up"),
    ],
    outputs.length > 0 &&
      h(
        "div.push",
        chooser("Folder", "output", output, [["", "Output folder"], ...outputs.map((each) => [each])], {
          folder: null,
        }),
      ),
  ];
  return card(
    "Files",
    extras,
    page.files?.length
      ? table(columns, page.files, (file) => file.path)
      : h("p.quiet", page.problem ?? ["What it writes to ", h("code", "$CORRAL_OUTPUT_DIR"), " shows here."]),
    page.nextPageToken && h("p.quiet", "There are more; ", h("code", `corral download ${job.id}`), " gets them all."),
  );
}
