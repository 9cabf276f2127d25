// The end of a log, followed as it grows.

import { pause } from "./api.js";
import { h, show } from "./dom.js";
import { size } from "./format.js";
import { hasSeveralTasks, linkToPlace, newLog, PART_SIZE, streamName } from "./log-common.js";
import { chunks, fromWholeCharacter, keyOf, sourceOf } from "./log-reading.js";
import { Screen, Writer } from "./terminal.js";

const MOST_UNPAINTED_BYTES = 2 ** 17;
const MOST_LINES = 2000;
const MOST_CHARACTERS = 2 ** 18;
const MOST_STREAMS_NAMED = 8;
const MILLISECONDS_BETWEEN_PAINTS = 200;
const SECONDS_BEFORE_RECONNECTING = 2;
// This close to the bottom, in pixels, a person is taken to be following.
const NEAR_THE_END = 40;

// Fills `box`, and keeps it current until `signal` is aborted.
export async function showEnd(box, job, choice, signal) {
  const view = new EndView(job, hasSeveralTasks(job) && !choice.task);
  box.replaceChildren(view.note, view.log);
  const painting = setInterval(() => view.paint(), MILLISECONDS_BETWEEN_PAINTS);
  signal.addEventListener("abort", () => clearInterval(painting));
  while (!view.hasEnded && !signal.aborted) {
    try {
      const body = { ...choice, follow: true, tail: PART_SIZE, positions: [...view.places.values()] };
      for await (const chunk of chunks(job, body, signal)) view.add(chunk);
      view.hasEnded = true;
    } catch (error) {
      const isRefused = error.status >= 400 && error.status < 429;
      if (isRefused) throw error;
      await pause(SECONDS_BEFORE_RECONNECTING);
    }
  }
}

// Chunks are added as fast as they come, and drawn a few times a second.
class EndView {
  note = h("p.row.quiet");
  log = newLog();
  hasEnded = false;
  // For each source, the place to go on from.
  places = new Map();

  #screen = new Screen(this.log);
  #writers = new Map();
  #unpainted = [];
  #unpaintedBytes = 0;
  // Whether output is missing between what is on the screen and what waits to be drawn.
  #hasGap = false;
  #isComplete = true;

  constructor(job, isLabelled) {
    this.job = job;
    this.isLabelled = isLabelled;
  }

  add(chunk) {
    const expectedOffset = this.places.get(keyOf(chunk))?.offset ?? 0;
    if (chunk.offset > expectedOffset) this.#isComplete = false;
    this.places.set(keyOf(chunk), { ...sourceOf(chunk), offset: chunk.offset + chunk.bytes.length });
    this.#unpainted.push(chunk);
    this.#unpaintedBytes += chunk.bytes.length;
    // Output that comes faster than anyone could read it is not drawn.
    while (this.#unpaintedBytes - this.#unpainted[0].bytes.length > MOST_UNPAINTED_BYTES) {
      this.#unpaintedBytes -= this.#unpainted.shift().bytes.length;
      this.#hasGap = true;
      this.#isComplete = false;
    }
  }

  paint() {
    if (this.#unpainted.length && !this.#isBeingRead()) this.#paintChunks();
    this.log.dataset.empty = this.hasEnded ? "It has written nothing." : "No output yet.";
    show(
      this.note,
      !this.#isComplete && this.#linksToWholeStreams(),
      this.#unpainted.length > 0 && h("strong", "More has come. Scroll to the end to follow it."),
    );
  }

  // A person who has scrolled up or selected text must not have it move.
  #isBeingRead() {
    const { scrollHeight, scrollTop, clientHeight } = this.log;
    const selection = getSelection();
    const hasSelection = !selection.isCollapsed && this.log.contains(selection.anchorNode);
    return hasSelection || scrollHeight - scrollTop - clientHeight >= NEAR_THE_END;
  }

  #paintChunks() {
    if (this.#hasGap) {
      this.log.replaceChildren();
      this.#screen = new Screen(this.log);
      this.#writers.clear();
      this.#hasGap = false;
    }
    for (const chunk of this.#unpainted.splice(0)) this.#write(chunk);
    this.#unpaintedBytes = 0;
    const hasDroppedLines = this.#screen.paint(MOST_LINES, MOST_CHARACTERS);
    if (hasDroppedLines) this.#isComplete = false;
    this.log.scrollTop = this.log.scrollHeight;
  }

  #write(chunk) {
    const key = keyOf(chunk);
    const isNew = !this.#writers.has(key);
    if (isNew)
      this.#writers.set(key, new Writer(this.#screen, this.isLabelled ? `[${chunk.task}] ` : "", chunk.stream));
    this.#writers.get(key).write(isNew && chunk.offset > 0 ? fromWholeCharacter(chunk.bytes) : chunk.bytes);
  }

  #linksToWholeStreams() {
    const links = [...this.places.values()].slice(0, MOST_STREAMS_NAMED).map((end) => {
      const label = `${streamName(this.job, end)} (${size(end.offset)})`;
      return h("a", { href: linkToPlace({ ...end, offset: 0 }) }, label);
    });
    return ["Only the end is shown. Read all of:", links, this.places.size > links.length && "or choose a task."];
  }
}
