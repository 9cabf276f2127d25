// Creates a node and runs a job on it, with generated types. See docs/api.md.

import createClient from "openapi-fetch";
import type { paths } from "./corral.js";

const client = createClient<paths>({ baseUrl: process.env.CORRAL_URL, headers: { Authorization: `Bearer ${process.env.CORRAL_TOKEN}` } });
const place = { project: "default", location: "local" };

function answer<T>({ data, error }: { data?: T; error?: { error: { message: string } } }): T {
  if (data === undefined) throw new Error(error?.error.message);
  return data;
}

let operation = answer(
  await client.POST("/v2/projects/{project}/locations/{location}/nodes", {
    params: { path: place, query: { nodeId: "from-typescript" } },
    body: { acceleratorType: "v4-8", runtimeVersion: "host" },
  }),
);
while (!operation.done) {
  await new Promise((resolve) => setTimeout(resolve, 100));
  const path = { ...place, operation: operation.name.split("/").at(-1)! };
  operation = answer(await client.GET("/v2/projects/{project}/locations/{location}/operations/{operation}", { params: { path } }));
}

const body = { command: ["true"], node: operation.response!.name! };
let job = answer(await client.POST("/v1/projects/{project}/jobs", { params: { path: place }, body }));
while (!job.endTime) {
  const path = { ...place, job: job.id };
  job = answer(await client.POST("/v1/projects/{project}/jobs/{job}:wait", { params: { path }, body: { timeout: "30s" } }));
}
console.log(operation.response!.state, job.state);
