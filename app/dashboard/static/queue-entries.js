// Reads the lists that the queue's page shows: the whole queue, or the jobs that a search finds.
//
// Each list holds entries, as `GET /v1/queue` gives them. An entry has no `job` if it is a node, or work that the
// caller may not see.

import { listAll, MAX_PAGE_SIZE } from "./api.js";
import { joinPresent, lastPart } from "./format.js";

const MAX_SEARCH_LENGTH = 300;
const MAX_SEARCH_WORDS = 10;
// The queue lists what runs before what waits, so a page needs room for more than the waiting entries.
const QUEUE_PAGE_FACTOR = 3;

export const hasSearchWords = (query) => Boolean(query.find?.trim());

// Whether the address asks for only some jobs, by their words or their account.
export const isSearch = (query) => hasSearchWords(query) || Boolean(query.who);

// Returns `running`, and `waiting` in the scheduler's order. Each has at least `wanted` entries, if there are so many.
export async function activeEntries(me, query, wanted) {
  if (!isSearch(query)) return wholeQueue(query.pool, wanted);
  const [running, waiting] = await Promise.all([
    searchJobs(me, query, { states: ["RUNNING", "STOPPING"], wanted }),
    searchJobs(me, query, { states: ["QUEUED"], orderBy: "queuePosition", wanted }),
  ]);
  return { running, waiting };
}

// The latest to end come first.
export function endedEntries(me, query, wanted) {
  return searchJobs(me, query, { states: ["SUCCEEDED", "FAILED", "CANCELLED"], orderBy: "endTime desc", wanted });
}

async function wholeQueue(pool, wanted) {
  const inState = (state, entries) => entries.filter((entry) => entry.state === state);
  const pageSize = Math.min(MAX_PAGE_SIZE, QUEUE_PAGE_FACTOR * wanted);
  const isEnough = (found) => inState("QUEUED", found).length >= wanted;
  const entries = await listAll("/v1/queue", "entries", { pool, pageSize }, isEnough);
  return { running: inState("RUNNING", entries), waiting: inState("QUEUED", entries) };
}

async function searchJobs(me, query, { states, orderBy, wanted }) {
  const listing = { filter: searchFilter(me, query, states), orderBy, pageSize: wanted };
  const jobs = await listAll("/v1/projects/-/jobs", "jobs", listing, (found) => found.length >= wanted);
  return jobs.map((job) => ({ job, name: job.name, account: job.account, pool: job.pool, priority: job.priority }));
}

const quoted = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;
const anyOf = (terms) => `(${joinPresent(terms, " OR ")})`;

function searchFilter(me, { pool, who, find = "" }, states) {
  const words = find.slice(0, MAX_SEARCH_LENGTH).split(/\s+/).filter(Boolean);
  const terms = [
    anyOf(states.map((state) => `state = ${state}`)),
    pool && `pool = ${quoted(pool)}`,
    who && `account = ${quoted(lastPart(me.name))}`,
    ...words.slice(0, MAX_SEARCH_WORDS).map(wordFilter),
  ];
  return joinPresent(terms, " AND ");
}

function wordFilter(word) {
  // SQLite puts only ASCII letters in lower case.
  const spellings = new Set([word.toLowerCase(), word.replace(/[A-Z]/g, (letter) => letter.toLowerCase())]);
  const label = word.match(/^(?<key>[\w-]+)=(?<value>.+)$/)?.groups;
  return anyOf([
    ...[...spellings].map((spelling) => `text:${quoted(spelling)}`),
    label && `labels.${label.key} = ${quoted(label.value)}`,
    // The page's word for that state.
    word.toLowerCase() === "waiting" && "state = QUEUED",
  ]);
}
