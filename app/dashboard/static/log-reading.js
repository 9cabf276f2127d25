// Reads and searches a job's log.
//
// A source is one stream of one task in one attempt. A choice names some of those three, and leaves the rest to the
// server. A place is a source with an offset.

import { jsonLines, request } from "./api.js";

const BYTES_SEARCHED_FOR_ERRORS = 2 ** 26;
const TRACEBACK = ["Traceback (most recent call last)"];
const OTHER_ERRORS = [
  "error:",
  "exception:",
  "fatal:",
  "panic:",
  "segmentation fault",
  ": not found",
  "command not found",
];

export const sourceOf = ({ attempt, task, stream }) => ({ attempt, task, stream });
export const keyOf = ({ attempt, task, stream }) => `${attempt} ${task} ${stream}`;

// Drops the rest of a character whose first byte lies before the cut.
export const fromWholeCharacter = (bytes) => bytes.replace(/^[\x80-\xbf]{1,3}/, "");

// Yields the JSON lines of a reply. The server marks the last, so a reply that was cut short is an error.
async function* replyLines(job, verb, body, signal) {
  const response = await request("POST", `/v1/${job.name}:${verb}`, { body, signal });
  for await (const line of jsonLines(response)) {
    yield line;
    if (line.end) return;
  }
  throw new Error("The connection was lost.");
}

// Yields places with their `bytes`, as binary strings, so that an index into one is an offset.
export async function* chunks(job, body, signal) {
  for await (const { data, end, ...place } of replyLines(job, "streamLogs", body, signal)) {
    if (!end) yield { ...place, bytes: atob(data) };
  }
}

// The place at which the first stream of the choice ends, or null if it has no output.
export async function endOf(job, choice, signal) {
  for await (const chunk of chunks(job, { ...choice, tail: 1 }, signal)) {
    return { ...sourceOf(chunk), offset: chunk.offset + chunk.bytes.length };
  }
  return null;
}

// The part may begin later than was asked, if the oldest output has been dropped.
export async function readPart(job, place, length, signal) {
  let offset = place.offset;
  let bytes = "";
  for await (const chunk of chunks(job, { ...sourceOf(place), positions: [place] }, signal)) {
    if (!bytes) offset = chunk.offset;
    bytes += chunk.bytes;
    if (bytes.length >= length) break;
  }
  return { offset, bytes: bytes.slice(0, length) };
}

// Yields the server's reports of `bytesRead`, the `count` of lines that match, and some of those `matches`.
export const search = (job, body, signal) => replyLines(job, "searchLogs", body, signal);

// The place of the last traceback near the end or, with none, of the last line that looks like an error.
export async function findError(job, choice, signal) {
  async function lastLineWith(texts) {
    let last;
    for await (const report of search(job, { ...choice, texts, tail: BYTES_SEARCHED_FOR_ERRORS }, signal)) {
      last = report.matches.at(-1);
    }
    return last;
  }
  return (await lastLineWith(TRACEBACK)) ?? (await lastLineWith(OTHER_ERRORS));
}
