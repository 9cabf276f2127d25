// Calls the public API with the token that signing in left in this browser.

const TOKEN_KEY = "corral-token";
// A server that hangs must not leave old data looking current.
const SECONDS_TO_ANSWER = 10;

export const MAX_PAGE_SIZE = 1000;

// `status` is the HTTP status, or 0 if no answer came.
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = () => localStorage.getItem(TOKEN_KEY);

export function setToken(value) {
  if (value) localStorage.setItem(TOKEN_KEY, value);
  else localStorage.removeItem(TOKEN_KEY);
}

// The URL of a route. A proxy may serve Corral under a path of its own, and these scripts lie one folder below that.
export const located = (route) => new URL(`..${route}`, import.meta.url).href;

// Joins names into a route, escaping each: path("v1", "hosts", name).
export const path = (...parts) => parts.map((part) => `/${encodeURIComponent(part)}`).join("");

export const timeout = (seconds = SECONDS_TO_ANSWER) => AbortSignal.timeout(seconds * 1000);

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

function connectionError(cause) {
  const message = cause.name === "TimeoutError" ? "The server does not answer." : "The server cannot be reached.";
  return new ApiError(0, message);
}

// Returns the response unread, for streaming. Empty values are left out of the query.
export async function request(method, route, { body, query = {}, signal } = {}) {
  const parameters = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const url = `${located(route)}?${new URLSearchParams(parameters)}`;
  const headers = { Authorization: `Bearer ${token()}` };
  let response;
  try {
    response = await fetch(url, { method, headers, signal, body: body && JSON.stringify(body) });
  } catch (error) {
    throw connectionError(error);
  }
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new ApiError(response.status, answer?.error?.message ?? `The server answered ${response.status}.`);
}

// Returns the response's JSON. `seconds` is how long to wait for it, where the usual limit is too short.
export async function call(method, route, body, query, seconds) {
  const response = await request(method, route, { body, query, signal: timeout(seconds) });
  try {
    return await response.json();
  } catch (error) {
    throw connectionError(error);
  }
}

export const get = (route, query) => call("GET", route, undefined, query);

// Collects the list named `key` from page after page, until there are no more or `isEnough` says so.
export async function listAll(route, key, query, isEnough = () => false) {
  const found = [];
  let pageToken;
  do {
    const page = await get(route, { pageSize: MAX_PAGE_SIZE, ...query, pageToken });
    found.push(...page[key]);
    pageToken = page.nextPageToken;
  } while (pageToken && !isEnough(found));
  return found;
}

// With this id, a form that is sent again after a lost reply does its work once.
export const newRequestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

// Saves a file through a link that `route` signs, since a browser's own download cannot send the token.
export async function download(route, body) {
  const { url } = await call("POST", route, { ...body, ttl: "60s" });
  // The link's host is the server's public one, which need not be the one that this page came from.
  const downloadRoute = url.slice(url.lastIndexOf("/v1/downloads/"));
  location.assign(located(downloadRoute));
}

// Yields each line of a streamed response, parsed as JSON, as it arrives.
export async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinishedLine = "";
  try {
    while (true) {
      const { done, value } = await reader.read();
      if (done) return;
      const lines = (unfinishedLine + value).split("\n");
      unfinishedLine = lines.pop();
      for (const line of lines) {
        if (line) yield JSON.parse(line);
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
