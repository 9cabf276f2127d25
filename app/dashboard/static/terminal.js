// Draws output as a terminal would: with colours, and with progress bars that overwrite themselves.

import { h } from "./dom.js";

const WIDEST = 4096;
const PALETTE = "#8b949e #ff7b72 #56d364 #e3b341 #79c0ff #d2a8ff #56d4dd #d6dde7".split(" ");
// oxlint-disable no-control-regex -- A terminal's escape sequences are made of control characters.
const PIECE =
  /([^\x00-\x08\x0a-\x1f\x7f]+)|\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()].|[^]/g;
const UNFINISHED_ESCAPE = /\x1b(\[[0-?]{0,40}|\][^\x07\x1b\n]{0,2000}\x1b?|[()])?$/;

export const withoutEscapes = (text) => text.replace(PIECE, (_, plain) => plain ?? "");

// The lines of all writers, in the order in which they were begun.
export class Screen {
  lines = [];

  constructor(element) {
    this.element = element;
  }

  // Draws what has changed. Returns whether older lines were dropped to stay within the bounds.
  paint(mostLines = Infinity, mostCharacters = Infinity) {
    let [kept, characters] = [0, 0];
    while (kept < Math.min(mostLines, this.lines.length) && characters < mostCharacters)
      characters += this.lines.at(-++kept).length;
    const dropped = this.lines.splice(0, this.lines.length - kept);
    for (const line of dropped) line.element?.remove();
    for (const line of this.lines) if (line.hasChanged) line.paint(this.element);
    return dropped.length > 0;
  }
}

class Line {
  // Pairs of a text and its style.
  runs = [];
  length = 0;
  hasChanged = true;

  constructor(label, stream) {
    Object.assign(this, { label, stream });
  }

  // Puts `text` in place of the columns from `start` to `end`.
  replace(start, end, text, style) {
    if (start > this.length) this.replace(this.length, start, " ".repeat(start - this.length), {});
    if (start < this.length) this.runs = [...this.#slice(0, start), [text, style], ...this.#slice(end, Infinity)];
    else this.runs.push([text, style]);
    this.length = start + text.length + Math.max(0, this.length - end);
    this.hasChanged = true;
  }

  #slice(start, end) {
    let at = 0;
    const cut = ([text, style]) => {
      const part = text.slice(Math.max(0, start - at), Math.max(0, end - at));
      at += text.length;
      return [part, style];
    };
    return this.runs.map(cut).filter(([text]) => text);
  }

  paint(parent) {
    this.element ??= parent.appendChild(h("div", { class: this.stream }));
    const run = ([text, style]) => (Object.keys(style).length ? h("span", { style }, text) : text);
    this.element.replaceChildren(this.label ? h("span.label", this.label) : "", ...this.runs.map(run), "\n");
    this.hasChanged = false;
  }
}

// One stream of one task. It has a cursor of its own, which moves only among its own lines.
export class Writer {
  #decoder = new TextDecoder();
  #held = "";
  #lines = [];
  #row = 0;
  #column = 0;
  #style = {};

  constructor(screen, label, stream) {
    Object.assign(this, { screen, label, stream });
  }

  // `bytes` is a binary string.
  write(bytes) {
    const array = new Uint8Array(bytes.length);
    for (let index = 0; index < bytes.length; index++) array[index] = bytes.charCodeAt(index);
    const text = this.#held + this.#decoder.decode(array, { stream: true });
    this.#held = text.slice(-2048).match(UNFINISHED_ESCAPE)?.[0] ?? "";
    for (const [piece, plain, parameters, command] of text.slice(0, text.length - this.#held.length).matchAll(PIECE)) {
      if (plain) this.#print(plain);
      else if (command) this.#obey(command, parameters.split(/[;:]/).map(Number));
      else if (piece === "\n") this.#newLine();
      else if (piece === "\r") this.#column = 0;
      else if (piece === "\b") this.#column = Math.max(0, this.#column - 1);
    }
    // No terminal is so tall that a program could go back further.
    this.#row -= this.#lines.splice(0, Math.max(0, this.#row - 200)).length;
  }

  get line() {
    while (this.#lines.length <= this.#row) {
      this.#lines.push(new Line(this.label, this.stream));
      this.screen.lines.push(this.#lines.at(-1));
    }
    return this.#lines[this.#row];
  }

  #newLine() {
    this.line.hasChanged = true;
    this.#row += 1;
    this.#column = 0;
  }

  #print(text) {
    for (let rest = text; rest;) {
      if (this.#column >= WIDEST) this.#newLine();
      // A character of two code units stays whole.
      const room = WIDEST - this.#column;
      const part = rest.slice(0, room + (rest.codePointAt(room - 1) > 0xffff));
      this.line.replace(this.#column, this.#column + part.length, part, this.#style);
      this.#column += part.length;
      rest = rest.slice(part.length);
    }
  }

  #obey(command, numbers) {
    const amount = Math.min(numbers[0] || 1, WIDEST);
    if (command === "m") this.#style = restyled(this.#style, numbers);
    if ("AF".includes(command)) this.#row = Math.max(0, this.#row - amount);
    if ("BE".includes(command)) this.#row = Math.min(this.#lines.length, this.#row + amount);
    if ("EF".includes(command)) this.#column = 0;
    if (command === "C") this.#column = Math.min(WIDEST, this.#column + amount);
    if (command === "D") this.#column = Math.max(0, this.#column - amount);
    if (command === "G") this.#column = amount - 1;
    if (command === "K" && numbers[0] !== 1) this.line.replace(numbers[0] ? 0 : this.#column, Infinity, "", {});
  }
}

function restyled(before, numbers) {
  let style = { ...before };
  while (numbers.length) {
    const code = numbers.shift();
    const property = (code >= 40 && code < 50) || code >= 100 ? "background" : "color";
    const isColour = (code >= 30 && code < 50) || (code >= 90 && code < 108);
    if (code === 0) style = {};
    else if (code === 1 || code === 22) style["font-weight"] = code === 1 ? "bold" : "";
    else if (code === 3 || code === 23) style["font-style"] = code === 3 ? "italic" : "";
    else if (code === 4 || code === 24) style["text-decoration"] = code === 4 ? "underline" : "";
    else if (isColour && code % 10 === 9) delete style[property];
    else if (isColour) {
      const colour =
        code % 10 < 8
          ? PALETTE[code % 10]
          : numbers.shift() === 5
            ? numbered(numbers.shift())
            : `rgb(${numbers.splice(0, 3)})`;
      // A background is dimmed, so that light text stays readable on it.
      style[property] = property === "color" ? colour : `color-mix(in srgb, ${colour} 40%, black)`;
    }
  }
  return style;
}

// The 256 colours are the palette twice, a cube of 6 by 6 by 6, and 24 greys.
function numbered(index) {
  if (index < 16) return PALETTE[index % 8];
  const levels = [36, 6, 1].map((step) => Math.floor((index - 16) / step) % 6);
  return `rgb(${levels.map((level) => (index >= 232 ? 10 * (index - 232) + 8 : level && 55 + 40 * level))})`;
}
