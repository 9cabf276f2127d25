// Gives each account, project or pool a colour of its own.

const STORAGE_KEY = "corral-colours";
// From green round to pink, since amber and red mean idle and broken.
const LOWEST_HUE = 140;
const HUE_RANGE = 215;
// Places are shares of that range. Steps of the golden ratio keep each new one far from all the earlier ones.
const FIRST_PLACE = 0.25;
const GOLDEN_RATIO = 0.618034;

// In the order in which this tab first showed them, so that each keeps its colour across reloads.
const names = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]");

// Returns a style for an element of the class "owned".
export function colourOf(name = "") {
  if (!names.includes(name)) {
    names.push(name);
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(names));
  }
  const place = (FIRST_PLACE + GOLDEN_RATIO * names.indexOf(name)) % 1;
  return { "--hue": LOWEST_HUE + HUE_RANGE * place };
}
