// Draws output as a terminal would: with colours, and with progress bars that overwrite themselves.

import { h } from "./dom.js";
import { applyStyleCodes } from "./terminal-styles.js";

const MAX_COLUMNS = 4096;
// No terminal is so tall that a program could move its cursor up further.
const MAX_ROWS = 200;
const LONGEST_ESCAPE = 2048;

// oxlint-disable no-control-regex -- A terminal's escape sequences are made of control characters.
const PLAIN_TEXT = /([^\x00-\x08\x0a-\x1f\x7f]+)/;
// CSI: its parameters, and a letter that is the command.
const CONTROL_SEQUENCE = /\x1b\[([0-?]*)[ -/]*([@-~])/;
// OSC, such as a window's title or a link.
const SYSTEM_COMMAND = /\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)/;
const CHARACTER_SET = /\x1b[()]./;
const ANY_CHARACTER = /[^]/;
const PIECE = new RegExp(
  [PLAIN_TEXT, CONTROL_SEQUENCE, SYSTEM_COMMAND, CHARACTER_SET, ANY_CHARACTER].map((kind) => kind.source).join("|"),
  "g",
);
const UNFINISHED_ESCAPE = /\x1b(\[[0-?]{0,40}|\][^\x07\x1b\n]{0,2000}\x1b?|[()])?$/;

// The parameter of "erase in line".
const ERASE_TO_END = 0;
const ERASE_TO_START = 1;

export const withoutEscapes = (text) => text.replace(PIECE, (_, plain) => plain ?? "");

// The lines of all writers, in the order in which they were begun.
export class Screen {
  lines = [];

  constructor(element) {
    this.element = element;
  }

  // Draws what has changed. Returns whether older lines were dropped to stay within the bounds.
  paint(mostLines = Infinity, mostCharacters = Infinity) {
    let kept = 0;
    let characters = 0;
    while (kept < Math.min(mostLines, this.lines.length) && characters < mostCharacters) {
      kept += 1;
      characters += this.lines.at(-kept).length;
    }
    const dropped = this.lines.splice(0, this.lines.length - kept);
    for (const line of dropped) line.element?.remove();
    for (const line of this.lines) {
      if (line.hasChanged) line.paint(this.element);
    }
    return dropped.length > 0;
  }
}

class Line {
  // Each run is a `text` in one `style`.
  runs = [];
  length = 0;
  hasChanged = true;

  constructor(label, stream) {
    this.label = label;
    this.stream = stream;
  }

  // Puts `text` in place of the columns from `start` to `end`.
  replace(start, end, text, style) {
    if (start > this.length) this.replace(this.length, start, " ".repeat(start - this.length), {});
    if (start < this.length) this.runs = [...this.#slice(0, start), { text, style }, ...this.#slice(end, Infinity)];
    else this.runs.push({ text, style });
    this.length = start + text.length + Math.max(0, this.length - end);
    this.hasChanged = true;
  }

  #slice(start, end) {
    const runs = [];
    let column = 0;
    for (const { text, style } of this.runs) {
      const part = text.slice(Math.max(0, start - column), Math.max(0, end - column));
      if (part) runs.push({ text: part, style });
      column += text.length;
    }
    return runs;
  }

  paint(parent) {
    this.element ??= parent.appendChild(h("div", { class: this.stream }));
    const label = this.label ? h("span.label", this.label) : "";
    const runs = this.runs.map(({ text, style }) => (Object.keys(style).length ? h("span", { style }, text) : text));
    this.element.replaceChildren(label, ...runs, "\n");
    this.hasChanged = false;
  }
}

// One stream of one task. It has a cursor of its own, which moves only among its own lines.
export class Writer {
  #decoder = new TextDecoder();
  #unfinishedEscape = "";
  #lines = [];
  #row = 0;
  #column = 0;
  #style = {};

  // `label` is put before each line, and `stream` is each line's class.
  constructor(screen, label, stream) {
    this.screen = screen;
    this.label = label;
    this.stream = stream;
  }

  // `bytes` is a binary string. It may end within a character or an escape sequence.
  write(bytes) {
    for (const [piece, plain, parameters, command] of this.#decode(bytes).matchAll(PIECE)) {
      if (plain) this.#print(plain);
      else if (command) this.#runCommand(command, parameters.split(/[;:]/).map(Number));
      else if (piece === "\n") this.#newLine();
      else if (piece === "\r") this.#column = 0;
      else if (piece === "\b") this.#column = Math.max(0, this.#column - 1);
    }
    const outOfReach = this.#lines.splice(0, Math.max(0, this.#row - MAX_ROWS));
    this.#row -= outOfReach.length;
  }

  // The line that the cursor is on.
  get line() {
    while (this.#lines.length <= this.#row) {
      const line = new Line(this.label, this.stream);
      this.#lines.push(line);
      this.screen.lines.push(line);
    }
    return this.#lines[this.#row];
  }

  // Holds back an escape sequence whose end has not come yet.
  #decode(bytes) {
    const array = new Uint8Array(bytes.length);
    for (let index = 0; index < bytes.length; index++) array[index] = bytes.charCodeAt(index);
    const text = this.#unfinishedEscape + this.#decoder.decode(array, { stream: true });
    this.#unfinishedEscape = text.slice(-LONGEST_ESCAPE).match(UNFINISHED_ESCAPE)?.[0] ?? "";
    return text.slice(0, text.length - this.#unfinishedEscape.length);
  }

  #newLine() {
    this.line.hasChanged = true;
    this.#row += 1;
    this.#column = 0;
  }

  #print(text) {
    let rest = text;
    while (rest) {
      if (this.#column >= MAX_COLUMNS) this.#newLine();
      const room = MAX_COLUMNS - this.#column;
      const wouldSplitCharacter = rest.codePointAt(room - 1) > 0xffff;
      const part = rest.slice(0, wouldSplitCharacter ? room + 1 : room);
      this.line.replace(this.#column, this.#column + part.length, part, this.#style);
      this.#column += part.length;
      rest = rest.slice(part.length);
    }
  }

  #runCommand(command, parameters) {
    const amount = Math.min(parameters[0] || 1, MAX_COLUMNS);
    switch (command) {
      case "m": // Set the style.
        this.#style = applyStyleCodes(this.#style, parameters);
        break;
      case "A": // Up.
        this.#moveRows(-amount);
        break;
      case "B": // Down.
        this.#moveRows(amount);
        break;
      case "C": // Right.
        this.#column = Math.min(MAX_COLUMNS, this.#column + amount);
        break;
      case "D": // Left.
        this.#column = Math.max(0, this.#column - amount);
        break;
      case "E": // To the start of a later line.
        this.#moveRows(amount);
        this.#column = 0;
        break;
      case "F": // To the start of an earlier line.
        this.#moveRows(-amount);
        this.#column = 0;
        break;
      case "G": // To a column, counted from 1.
        this.#column = amount - 1;
        break;
      case "K":
        this.#eraseInLine(parameters[0] || ERASE_TO_END);
        break;
    }
  }

  #moveRows(amount) {
    this.#row = Math.max(0, Math.min(this.#lines.length, this.#row + amount));
  }

  // Erasing up to the cursor is ignored.
  #eraseInLine(mode) {
    if (mode === ERASE_TO_START) return;
    this.line.replace(mode === ERASE_TO_END ? this.#column : 0, Infinity, "", {});
  }
}
