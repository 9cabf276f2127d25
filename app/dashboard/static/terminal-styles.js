// Turns a terminal's codes for colour and emphasis (SGR, "ESC [ ... m") into CSS.

// Black, red, green, yellow, blue, magenta, cyan and white, each light enough for the log's dark background.
const PALETTE = ["#8b949e", "#ff7b72", "#56d364", "#e3b341", "#79c0ff", "#d2a8ff", "#56d4dd", "#d6dde7"];

const RESET = 0;
const EMPHASES = {
  1: { "font-weight": "bold" },
  3: { "font-style": "italic" },
  4: { "text-decoration": "underline" },
  22: { "font-weight": "" },
  23: { "font-style": "" },
  24: { "text-decoration": "" },
};

// A colour code's tens say what it colours: 90 and 100 are the bright forms of 30 and 40.
const COLOUR_PROPERTIES = { 30: "color", 40: "background", 90: "color", 100: "background" };
// Its last digit is a place in the palette, or one of these.
const EXTENDED_COLOUR = 8;
const DEFAULT_COLOUR = 9;
// An extended colour goes on with this and an index, or else with 2 and red, green and blue.
const INDEXED_COLOUR = 5;

// The 256 indexed colours are the palette twice, a cube of 6 by 6 by 6, and 24 greys.
const FIRST_IN_CUBE = 16;
const FIRST_GREY = 232;
const CUBE_LEVELS = [0, 95, 135, 175, 215, 255];

// Returns the style that `codes` make of `before`.
export function applyStyleCodes(before, codes) {
  const remaining = [...codes];
  let style = { ...before };
  while (remaining.length) {
    const code = remaining.shift();
    const digit = code % 10;
    const property = COLOUR_PROPERTIES[code - digit];
    if (code === RESET) style = {};
    else if (code in EMPHASES) Object.assign(style, EMPHASES[code]);
    else if (property && digit === DEFAULT_COLOUR) delete style[property];
    else if (property) {
      const colour = digit === EXTENDED_COLOUR ? takeExtendedColour(remaining) : PALETTE[digit];
      // A background is dimmed, so that light text stays readable on it.
      style[property] = property === "color" ? colour : `color-mix(in srgb, ${colour} 40%, black)`;
    }
  }
  return style;
}

// Removes the codes that it reads from the front of `codes`.
function takeExtendedColour(codes) {
  if (codes.shift() === INDEXED_COLOUR) return indexedColour(codes.shift());
  return rgb(codes.splice(0, 3));
}

function indexedColour(index) {
  if (index < FIRST_IN_CUBE) return PALETTE[index % PALETTE.length];
  if (index >= FIRST_GREY) {
    const level = 8 + 10 * (index - FIRST_GREY);
    return rgb([level, level, level]);
  }
  const side = CUBE_LEVELS.length;
  const levelAt = (stride) => CUBE_LEVELS[Math.floor((index - FIRST_IN_CUBE) / stride) % side];
  return rgb([levelAt(side * side), levelAt(side), levelAt(1)]);
}

const rgb = (levels) => `rgb(${levels.join(",")})`;
