// Calls the public API with the token that signing in left in this browser.

const STORED = "corral-token";
// A server that hangs must not leave old data looking current.
const SECONDS_TO_ANSWER = 10;

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = () => localStorage.getItem(STORED);
export const setToken = (value) => (value ? localStorage.setItem(STORED, value) : localStorage.removeItem(STORED));
// A proxy may serve Corral under a path of its own, and these scripts lie one folder below that.
export const located = (route) => new URL(`..${route}`, import.meta.url).href;
export const path = (...parts) => parts.map((part) => `/${encodeURIComponent(part)}`).join("");
export const timeout = (seconds = SECONDS_TO_ANSWER) => AbortSignal.timeout(seconds * 1000);

const lost = (error) =>
  new ApiError(0, error.name === "TimeoutError" ? "The server does not answer." : "The server cannot be reached.");

export async function request(method, route, { body, query = {}, signal } = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  const headers = { Authorization: `Bearer ${token()}` };
  let response;
  try {
    response = await fetch(`${located(route)}?${given}`, {
      method,
      headers,
      signal,
      body: body && JSON.stringify(body),
    });
  } catch (error) {
    throw lost(error);
  }
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new ApiError(response.status, answer?.error?.message ?? `The server answered ${response.status}.`);
}

export async function call(method, route, body, query, seconds) {
  const response = await request(method, route, { body, query, signal: timeout(seconds) });
  return response.json().catch((error) => Promise.reject(lost(error)));
}

export const get = (route, query) => call("GET", route, undefined, query);

// Reads page after page, until there are no more or `isEnough` says so.
export async function all(route, key, query, isEnough = () => false) {
  const found = [];
  let pageToken;
  do {
    const page = await get(route, { pageSize: 1000, ...query, pageToken });
    found.push(...page[key]);
    pageToken = page.nextPageToken;
  } while (pageToken && !isEnough(found));
  return found;
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

// With this id, a form that is sent again after a lost reply does its work once.
export const newRequestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export async function download(route, body) {
  const { url } = await call("POST", route, { ...body, ttl: "60s" });
  location.assign(located(url.slice(url.lastIndexOf("/v1/downloads/"))));
}

export async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = "", part; !(part = await reader.read()).done;) {
      const lines = (rest + part.value).split("\n");
      rest = lines.pop();
      for (const line of lines) if (line) yield JSON.parse(line);
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
