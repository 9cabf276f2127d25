// Reads parts of a job's log. A source is one stream of one task in one attempt, and a place is a source with an offset.

import { jsonLines, request } from "./api.js";

const CONTEXT = 200;
const BYTES_SEARCHED_FOR_ERRORS = 2 ** 24;
const ERRORS =
  /Traceback \(most recent call last\)|\b(\w*Error|\w*Exception|error|ERROR|FATAL|fatal|panic):|Segmentation fault|not found$/gm;

export const keyOf = ({ attempt, task, stream }) => `${attempt} ${task} ${stream}`;
export const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
const asText = (bytes) =>
  new TextDecoder().decode(
    Uint8Array.from(bytes, (letter) => letter.charCodeAt(0)),
    { stream: true },
  );
// Drops the rest of a character whose first byte lies before the cut.
export const fromWholeCharacter = (bytes) => bytes.replace(/^[\x80-\xbf]{1,3}/, "");

// Yields places with their `bytes`, as binary strings, so that an index into one is an offset.
export async function* chunks(job, body, signal) {
  for await (const { data, end, ...place } of jsonLines(
    await request("POST", `/v1/${job.name}:streamLogs`, { body, signal }),
  )) {
    if (end) return;
    yield { ...place, bytes: atob(data) };
  }
  throw new Error("The connection was lost.");
}

export async function sizeOf(job, source, signal) {
  for await (const { offset, bytes } of chunks(job, { ...source, tail: 1 }, signal)) return offset + bytes.length;
  return 0;
}

// The part may begin later than was asked, if the oldest output has been dropped.
export async function readPart(job, source, offset, length, signal) {
  let part = null;
  for await (const chunk of chunks(job, { ...source, positions: [{ ...source, offset }] }, signal)) {
    part = part ? { ...part, bytes: part.bytes + chunk.bytes } : chunk;
    if (part.bytes.length >= length) break;
  }
  return { offset: part?.offset ?? offset, bytes: part?.bytes.slice(0, length) ?? "" };
}

// For each chunk, yields its size and the matches that end in it, one a line.
export async function* search(job, body, pattern, signal) {
  const overlaps = new Map();
  for await (const { bytes, offset, ...source } of chunks(job, body, signal)) {
    // A match may begin in the chunk before.
    const overlap = overlaps.get(keyOf(source)) ?? "";
    const text = overlap + bytes;
    const matches = [];
    let lineEnd = -1;
    for (const match of text.matchAll(pattern)) {
      if (match.index < lineEnd || match.index + match[0].length <= overlap.length) continue;
      const before = text
        .slice(Math.max(0, match.index - CONTEXT), match.index)
        .split(/[\r\n]/)
        .at(-1);
      const after = text.slice(match.index, match.index + CONTEXT).split(/[\r\n]/)[0];
      lineEnd = match.index + after.length;
      matches.push({
        ...source,
        offset: offset - overlap.length + match.index,
        line: () => asText(fromWholeCharacter(before + after)),
      });
    }
    overlaps.set(keyOf(source), text.slice(-4 * CONTEXT));
    yield { size: bytes.length, matches };
  }
}

// The last traceback near the end or, with none, the last line that looks like an error.
export async function findError(job, choice, signal) {
  let [traceback, other] = [null, null];
  for await (const { matches } of search(job, { ...choice, tail: BYTES_SEARCHED_FOR_ERRORS }, ERRORS, signal)) {
    traceback = matches.findLast((match) => match.line().includes("Traceback (")) ?? traceback;
    other = matches.at(-1) ?? other;
  }
  return traceback ?? other;
}
