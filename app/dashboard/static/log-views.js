// The three views of a log: its end as it grows, any other part, and the results of a search. Each fills `box` by itself.

import { pause } from "./api.js";
import { h, show } from "./dom.js";
import { count, size } from "./format.js";
import { asBytes, chunks, fromWholeCharacter, keyOf, readPart, search, sizeOf } from "./log-reading.js";
import { withQuery } from "./parts.js";
import { Screen, withoutEscapes, Writer } from "./terminal.js";

const PART = 2 ** 16;
const MOST_UNPAINTED = 2 ** 17;
const MOST_LINES = 2000;
const MOST_CHARACTERS = 2 ** 18;
const MOST_SOURCES_NAMED = 8;
const MOST_MATCHES = 200;

const newLog = () => h("div.log", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Output" });
const hasSeveralTasks = (job) => job.replicas > 1 || Boolean(job.array);
const nameOf = (job, { task, stream }) => (hasSeveralTasks(job) ? `task ${task}'s ${stream}` : stream);
const linkToPlace = ({ attempt, task, stream }, at, mark) => withQuery({ attempt, task, stream, at, mark, find: null });
const linkToEnd = () => withQuery({ stream: null, at: "end", mark: null });

export async function showEnd(box, job, choice, signal) {
  const [note, log] = [h("p.row.quiet"), newLog()];
  box.replaceChildren(note, log);
  // For each source, the place to go on from.
  const places = new Map();
  let [screen, writers] = [new Screen(log), new Map()];
  let [unpainted, unpaintedSize] = [[], 0];
  let [isCut, hasSkipped, hasEnded] = [false, false, false];

  function take({ bytes, ...place }) {
    isCut ||= place.offset > (places.get(keyOf(place))?.offset ?? 0);
    places.set(keyOf(place), { ...place, offset: place.offset + bytes.length });
    unpainted.push({ ...place, bytes });
    unpaintedSize += bytes.length;
    // Output that comes faster than anyone could read it is not drawn.
    while (unpaintedSize - unpainted[0].bytes.length > MOST_UNPAINTED) {
      unpaintedSize -= unpainted.shift().bytes.length;
      hasSkipped = isCut = true;
    }
  }

  function write({ bytes, ...place }) {
    const isNew = !writers.has(keyOf(place));
    const label = hasSeveralTasks(job) && !choice.task ? `[${place.task}] ` : "";
    if (isNew) writers.set(keyOf(place), new Writer(screen, label, place.stream));
    writers.get(keyOf(place)).write(isNew && place.offset ? fromWholeCharacter(bytes) : bytes);
  }

  function paint() {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    const isBeingRead = !isAtEnd || (!getSelection().isCollapsed && log.contains(getSelection().anchorNode));
    if (!isBeingRead && unpainted.length) {
      if (hasSkipped) log.replaceChildren();
      if (hasSkipped) [screen, writers] = [new Screen(log), new Map()];
      unpainted.forEach(write);
      [unpainted, unpaintedSize, hasSkipped] = [[], 0, false];
      isCut = screen.paint(MOST_LINES, MOST_CHARACTERS) || isCut;
      log.scrollTop = log.scrollHeight;
    }
    log.dataset.empty = hasEnded ? "It has written nothing." : "No output yet.";
    const named = [...places.values()].slice(0, MOST_SOURCES_NAMED);
    show(
      note,
      isCut && [
        "Only the end is shown. Read all of:",
        named.map((place) => h("a", { href: linkToPlace(place, 0) }, `${nameOf(job, place)} (${size(place.offset)})`)),
      ],
      isCut && places.size > named.length && "or choose a task.",
      unpainted.length > 0 && h("strong", "More has come. Scroll to the end to follow it."),
    );
  }

  const painting = setInterval(paint, 200);
  signal.addEventListener("abort", () => clearInterval(painting));
  while (!hasEnded && !signal.aborted) {
    try {
      for await (const chunk of chunks(
        job,
        { ...choice, follow: true, tail: PART, positions: [...places.values()] },
        signal,
      ))
        take(chunk);
      hasEnded = true;
    } catch (error) {
      if (error.status >= 400 && error.status < 429) throw error;
      await pause(2);
    }
  }
}

// With `isMarked`, the line at `at` is the one to look at, and some lines before it are shown too.
export async function showPart(box, job, source, at, isMarked, signal) {
  const total = await sizeOf(job, source, signal);
  const wanted = Math.max(0, isMarked ? at - PART / 4 : Math.min(at, total - PART));
  const { offset, bytes } = await readPart(job, source, wanted, PART, signal);
  const end = offset + bytes.length;
  const log = newLog();
  const screen = new Screen(log);
  const writer = new Writer(screen, "", source.stream);
  const split = isMarked ? Math.max(0, at - offset) : bytes.length;
  writer.write(fromWholeCharacter(bytes.slice(0, split)));
  const marked = isMarked && writer.line;
  writer.write(bytes.slice(split));
  screen.paint();

  // Parts overlap a little, so that a line that is cut in one is whole in the next.
  const step = PART - 1024;
  const move = (label, to, isPossible) =>
    isPossible ? h("a", { href: linkToPlace(source, Math.max(0, to)) }, label) : h("span.quiet", label);
  const onchange = (event) => (location.hash = linkToPlace(source, +event.target.value));
  const hasEarlier = offset > 0 && offset === wanted;
  const controls = h(
    "div.row.moves",
    move("Start", 0, hasEarlier),
    move("Earlier", offset - step, hasEarlier),
    h("input", { type: "range", min: 0, max: total, value: offset, "aria-label": "Place in the log", onchange }),
    move("Later", offset + step, end < total),
    h("a", { href: linkToEnd() }, "End of both streams"),
  );
  const note = h(
    "p.quiet",
    `Bytes ${count(offset)} to ${count(end)} of ${count(total)} in ${nameOf(job, source)}.`,
    offset > wanted && " What came before was dropped, at the limit on a log's size.",
  );
  box.replaceChildren(controls, note, log);
  if (!marked) return;
  marked.element.classList.add("marked");
  log.scrollTop = marked.element.offsetTop - 60;
}

export async function showMatches(box, job, choice, text, signal) {
  const [status, list] = [
    h("p.quiet", { role: "status" }, "Searching…"),
    h("div.log.matches", { "data-empty": "", tabindex: 0, role: "group", "aria-label": "Matches" }),
  ];
  box.replaceChildren(status, list);
  const pattern = new RegExp(asBytes(text.slice(0, 200)).replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "gi");
  const row = (match) =>
    h(
      "a",
      { href: linkToPlace(match, match.offset, 1) },
      h("span.label", `${nameOf(job, match)} `),
      withoutEscapes(match.line()),
    );
  let [read, found, toldAt] = [0, 0, 0];
  for await (const { size: more, matches } of search(job, choice, pattern, signal)) {
    read += more;
    // Of very many matches, the first and the last are the ones that people want.
    for (const [index, match] of matches.entries()) {
      if (found + index >= MOST_MATCHES / 2 && index < matches.length - MOST_MATCHES / 2) continue;
      list.append(row(match));
      if (list.childElementCount > MOST_MATCHES) list.children[MOST_MATCHES / 2].remove();
    }
    found += matches.length;
    if (performance.now() - toldAt < 100) continue;
    status.textContent = `Searching: ${count(found)} so far, in ${size(read)}.`;
    await pause(0);
    toldAt = performance.now();
  }
  const some = found > MOST_MATCHES ? ` These are the first and the last ${MOST_MATCHES / 2}.` : "";
  status.textContent = `${count(found)} ${found === 1 ? "line matches" : "lines match"} in ${size(read)}.${some}`;
}
