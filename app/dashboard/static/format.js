// Numbers, times and names as people read them.

export const lastPart = (name) => name.split("/").at(-1);
export const projectOf = (name) => name.split("/")[1];
export const poolOf = (name) => name.split("/")[3];
export const number = (value) => String(Number.isInteger(value) && value < 1e15 ? value : +value.toPrecision(5));
export const count = (amount) => amount.toLocaleString();
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(share * 100)}%`;
export const sentence = (word) => word[0] + word.slice(1).toLowerCase().replaceAll("_", " ");

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "m"],
    [whole % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount);
  return first < 0
    ? "0s"
    : parts
        .slice(first, first + 2)
        .filter(([amount]) => amount)
        .map((part) => part.join(""))
        .join(" ");
}

export const between = (start, end) => duration(((end ? new Date(end) : Date.now()) - new Date(start)) / 1000);
export const until = (time) => between(Date.now(), time);

export function clock(time) {
  const moment = new Date(time);
  const day = moment.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return moment.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${+(bytes / 1024 ** power).toPrecision(3)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function shortName(resource) {
  const [kind, name] = resource.split("/").slice(-2);
  if (kind === "operations") return "an operation";
  const noun =
    {
      jobs: "job",
      nodes: "node",
      reservations: "reservation",
      disks: "disk",
      uploads: "upload",
      queuedResources: "queued resource",
    }[kind] ?? kind;
  return resource.startsWith("projects/-/") || name === "-" ? `another project's ${noun}` : `${noun} ${name}`;
}

export const shortNames = (text) => text.replace(/projects\/\S+?\/(jobs|nodes|queuedResources)\/[\w~+%-]+/g, shortName);

export function commandOf(job) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
  return Array.isArray(job.command) ? job.command.map(quoted).join(" ") : job.command;
}

export const titleOf = (job) => job.displayName || commandOf(job) || job.plugin?.type || "";
export const nameOfEntry = ({ name, job }) => (job ? `${job.id} ${titleOf(job)}` : shortName(name));

export function slotsOf(job) {
  const slots = (job.roles ?? [job]).reduce((sum, role) => sum + role.replicas * role.resources.slots, 0);
  const share = job.resources.deviceMemory;
  const running = job.arrayStatus?.running;
  const amount = running ? slots * running : slots;
  return `${share ? `${amount} × ${share}` : amount}${job.array && !running ? " each" : ""}`;
}

// In the order in which this tab first showed them, so that each keeps its colour across reloads.
const coloured = JSON.parse(sessionStorage.getItem("corral-colours") ?? "[]");

// From green round to pink, since amber and red mean idle and broken. Steps of the golden ratio keep each new name's
// hue far from all the earlier ones.
export function colourOf(name = "") {
  if (!coloured.includes(name)) {
    coloured.push(name);
    sessionStorage.setItem("corral-colours", JSON.stringify(coloured));
  }
  return { "--hue": 140 + 215 * ((0.25 + 0.618034 * coloured.indexOf(name)) % 1) };
}
