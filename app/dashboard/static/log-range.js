// Any part of one stream of a log, with the controls that move through it.

import { h } from "./dom.js";
import { count } from "./format.js";
import { linkToEnd, linkToPlace, newLog, PART_SIZE, streamName } from "./log-common.js";
import { endOf, fromWholeCharacter, readPart } from "./log-reading.js";
import { Screen, Writer } from "./terminal.js";

// Parts overlap a little, so that a line that is cut in one is whole in the next.
const STEP = PART_SIZE - 1024;
const BYTES_BEFORE_MARK = PART_SIZE / 4;
const PIXELS_ABOVE_MARK = 60;

// Fills `box` with the part at `offset`. With `isMarked`, the line there is the one to look at.
export async function showRange(box, job, choice, { offset, isMarked }, signal) {
  const end = await endOf(job, choice, signal);
  if (!end) {
    box.replaceChildren(
      h("p.quiet", "That stream has no output. ", h("a", { href: linkToEnd() }, "Show both streams")),
    );
    return;
  }
  const wanted = Math.max(0, Math.min(isMarked ? offset - BYTES_BEFORE_MARK : offset, end.offset - PART_SIZE));
  const part = await readPart(job, { ...end, offset: wanted }, PART_SIZE, signal);
  const isOldestKept = part.offset > wanted;

  const log = newLog();
  const marked = draw(log, part, end.stream, isMarked ? offset : null);
  const range = `Bytes ${count(part.offset)} to ${count(part.offset + part.bytes.length)} of ${count(end.offset)}`;
  const note = h(
    "p.quiet",
    `${range} in ${streamName(job, end)}.`,
    isOldestKept && " What came before was dropped, at the limit on a log's size.",
  );
  box.replaceChildren(controls(part, end, isOldestKept), note, log);
  if (marked) {
    marked.classList.add("marked");
    log.scrollTop = marked.offsetTop - PIXELS_ABOVE_MARK;
  }
}

// Returns the element of the line at `markedOffset`, if that is given.
function draw(log, { offset, bytes }, stream, markedOffset) {
  const screen = new Screen(log);
  const writer = new Writer(screen, "", stream);
  const cut = markedOffset === null ? bytes.length : Math.max(0, markedOffset - offset);
  writer.write(fromWholeCharacter(bytes.slice(0, cut)));
  const markedLine = markedOffset === null ? null : writer.line;
  writer.write(bytes.slice(cut));
  screen.paint();
  return markedLine?.element;
}

function controls(part, end, isOldestKept) {
  const linkTo = (offset) => linkToPlace({ ...end, offset: Math.max(0, offset) });
  const move = (label, offset, isPossible) =>
    isPossible ? h("a", { href: linkTo(offset) }, label) : h("span.quiet", label);
  const hasEarlier = part.offset > 0 && !isOldestKept;
  const hasLater = part.offset + part.bytes.length < end.offset;
  const slider = h("input", {
    type: "range",
    min: 0,
    max: end.offset,
    value: part.offset,
    "aria-label": "Place in the log",
    onchange: (event) => location.assign(linkTo(Number(event.target.value))),
  });
  const toEnd = h("a", { href: linkToEnd() }, "End of both streams");
  if (!hasEarlier && !hasLater) return h("div.row", toEnd);
  return h(
    "div.row.moves",
    move("Start", 0, hasEarlier),
    move("Earlier", part.offset - STEP, hasEarlier),
    slider,
    move("Later", part.offset + STEP, hasLater),
    toEnd,
  );
}
