// Numbers, times and names as people read them.

export const SECONDS_PER_MINUTE = 60;
export const SECONDS_PER_HOUR = 3600;
export const SECONDS_PER_DAY = 86400;

// Numbers

const SIGNIFICANT_DIGITS = 5;
const LARGEST_EXACT_INTEGER = 1e15;
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

// A metric or a parameter: an integer in full, and anything else rounded.
export function number(value) {
  const isExact = Number.isInteger(value) && value < LARGEST_EXACT_INTEGER;
  return String(isExact ? value : Number(value.toPrecision(SIGNIFICANT_DIGITS)));
}

export const count = (amount) => amount.toLocaleString();

// counted(2, "job") is "2 jobs".
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export const percent = (share) => `${Math.round(share * 100)}%`;

export function size(bytes) {
  const power = Math.min(SIZE_UNITS.length - 1, Math.floor(Math.log2(bytes || 1) / Math.log2(1024)));
  const amount = Number((bytes / 1024 ** power).toPrecision(3));
  return `${amount} ${SIZE_UNITS[power]}`;
}

// Times

// The largest unit and the one after it, such as "2h 5m".
export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const parts = [
    { amount: Math.floor(whole / SECONDS_PER_DAY), unit: "d" },
    { amount: Math.floor(whole / SECONDS_PER_HOUR) % 24, unit: "h" },
    { amount: Math.floor(whole / SECONDS_PER_MINUTE) % 60, unit: "m" },
    { amount: whole % SECONDS_PER_MINUTE, unit: "s" },
  ];
  const largest = parts.findIndex((part) => part.amount);
  if (largest < 0) return "0s";
  const shown = parts.slice(largest, largest + 2).filter((part) => part.amount);
  return shown.map(({ amount, unit }) => `${amount}${unit}`).join(" ");
}

// The duration from `start` to `end`, or to now.
export function elapsed(start, end) {
  const milliseconds = (end ? new Date(end) : Date.now()) - new Date(start);
  return duration(milliseconds / 1000);
}

export const timeUntil = (time) => elapsed(Date.now(), time);

// The local time of day, with the date unless that is today.
export function clock(time) {
  const moment = new Date(time);
  const isToday = moment.toDateString() === new Date().toDateString();
  const day = isToday ? {} : { month: "short", day: "numeric" };
  return moment.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

// Text

// "TIMED_OUT" and "timed_out" become "Timed out".
export const sentenceCase = (name) => name[0].toUpperCase() + name.slice(1).toLowerCase().replaceAll("_", " ");

// Joins those of `parts` that are not empty.
export const joinPresent = (parts, separator) => parts.filter(Boolean).join(separator);

// One NAME=VALUE on each line.
export function pairLines(object = {}) {
  const lines = Object.entries(object).map(([name, value]) => `${name}=${value}`);
  return lines.join("\n");
}

// Resource names, such as "projects/demo/jobs/41" and "projects/demo/locations/POOL/nodes/dev"

const RESOURCE_NOUNS = {
  jobs: "job",
  nodes: "node",
  reservations: "reservation",
  disks: "disk",
  hosts: "host",
  pools: "pool",
  accounts: "account",
  projects: "project",
  uploads: "upload",
  queuedResources: "queued resource",
};
const RESOURCE_IN_TEXT = /projects\/\S+?\/(jobs|nodes|queuedResources)\/[\w~+%-]+/g;

export const lastPart = (name) => name.split("/").at(-1);
export const projectOf = (name) => name.split("/")[1];
export const poolOf = (name) => name.split("/")[3];

// Such as "job 41". The server puts "-" for the parts of a name that the caller may not see.
export function shortName(resource) {
  const [kind, name] = resource.split("/").slice(-2);
  if (kind === "operations") return "an operation";
  const noun = RESOURCE_NOUNS[kind] ?? kind;
  const isHidden = resource.startsWith("projects/-/") || name === "-";
  return isHidden ? `another project's ${noun}` : `${noun} ${name}`;
}

// Shortens each resource name in a message from the server.
export const shortNames = (text) => text.replace(RESOURCE_IN_TEXT, (resource) => shortName(resource));

// Jobs

function shellQuote(word) {
  const isSafe = /^[\w@%+=:,./-]+$/.test(word);
  return isSafe ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

export const commandOf = (job) => (Array.isArray(job.command) ? job.command.map(shellQuote).join(" ") : job.command);

export const titleOf = (job) => job.displayName || commandOf(job) || job.plugin?.type || "";

// The API gives a duration in seconds, such as "5400s".
export const timeLimitOf = (job) => duration(parseFloat(job.timeLimit));

// Maps each job's resource name to its title.
export const titlesByName = (jobs) => new Map(jobs.map((job) => [job.name, titleOf(job)]));

// An entry of the queue has no `job` if it is a node, or work that the caller may not see.
export const nameOfEntry = ({ name, job }) => (job ? `${job.id} ${titleOf(job)}` : shortName(name));

// A job's devices, such as "8" or "2 × 10Gi". An array counts its running elements, or else says "1 each".
export function slotsOf(job) {
  const roles = job.roles ?? [job];
  const slotsPerElement = roles.reduce((sum, role) => sum + role.replicas * role.resources.slots, 0);
  const runningElements = job.arrayStatus?.running;
  const slots = slotsPerElement * (runningElements || 1);
  const { deviceMemory } = job.resources;
  const amount = deviceMemory ? `${slots} × ${deviceMemory}` : `${slots}`;
  return job.array && !runningElements ? `${amount} each` : amount;
}
