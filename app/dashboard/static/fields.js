// The fields of forms, and the functions that turn what was typed into what the API takes.

import { h } from "./dom.js";
import { lastPart } from "./format.js";

const MILLISECONDS_PER_MINUTE = 60_000;

export const field = (label, control) => h("label", label, control);
const wideField = (label, control) => h("label.wide", label, control);

// Each of these takes a `label`. The rest, such as `name`, `value` and `required`, are its control's attributes.

export const textField = ({ label, ...attributes }) => field(label, h("input", { autocomplete: "off", ...attributes }));

export const numberField = (settings) => textField({ type: "number", min: 0, ...settings });

export const timeField = ({ value, ...settings }) =>
  textField({ type: "datetime-local", value: value && localDateTime(value), ...settings });

export const linesField = ({ label, value, ...attributes }) =>
  wideField(label, h("textarea", { rows: 2, spellcheck: "false", ...attributes }, value));

export const checkField = ({ label, ...attributes }) =>
  wideField(label, h("input", { type: "checkbox", ...attributes }));

// Fields that most people do not need, behind a title that unfolds them.
export const foldedFields = (title, isOpen, fields) =>
  h("details", { open: isOpen }, h("summary", title), h("div.fields", fields));

// A "datetime-local" input takes the local time to the minute, with no zone.
function localDateTime(time) {
  const moment = new Date(time);
  const shifted = new Date(moment - moment.getTimezoneOffset() * MILLISECONDS_PER_MINUTE);
  return shifted.toISOString().slice(0, "YYYY-MM-DDThh:mm".length);
}

// The options of a select. A choice is `[value, label]`, or a string that is both.
export function options(choices, current) {
  return choices.map((choice) => {
    const [value, label = value] = Array.isArray(choice) ? choice : [choice];
    return h("option", { value, selected: value === current }, label);
  });
}

const choiceField = ({ label, name, choices, value }) => field(label, h("select", { name }, options(choices, value)));

export function poolField(pools, current) {
  const choices = pools.map((pool) => lastPart(pool.name));
  const defaultPool = pools.find((pool) => pool.default);
  const value = current ?? (defaultPool && lastPart(defaultPool.name));
  return choiceField({ label: "Pool", name: "pool", choices, value });
}

// A member chooses among their projects. An admin may type any name.
export function projectField(me, current) {
  const choices = Object.keys(me.projects).filter((project) => me.projects[project] === "MEMBER");
  if (!me.admin) return choiceField({ label: "Project", name: "project", choices, value: current });
  return textField({ label: "Project", name: "project", value: current ?? choices[0] ?? "default", required: true });
}

// For these three, an empty field is null, which clears a setting.
export const asText = (typed) => typed?.trim() || null;
export const asNumber = (typed) => (asText(typed) == null ? null : Number(typed));
export const asTime = (typed) => (typed ? new Date(typed).toISOString() : null);

// Names, with commas or spaces between them.
export const asNames = (typed) => typed.split(/[\s,]+/).filter(Boolean);

// A form may give its lines Windows' endings, which a shell would take as part of the command.
export const asScript = (typed) => typed.replaceAll("\r\n", "\n");

// Lines of NAME=VALUE, as an object. `label` names the field in an error.
export function asPairs(typed, label) {
  const parsePair = (line) => {
    const equalsSign = line.indexOf("=");
    if (equalsSign < 1) throw new Error(`${label}: "${line}" should be NAME=VALUE.`);
    return [line.slice(0, equalsSign).trim(), line.slice(equalsSign + 1).trim()];
  };
  const lines = typed.split(/\r?\n/).filter((line) => line.trim());
  return Object.fromEntries(lines.map(parsePair));
}

// Keeps the settings whose field was changed, so that a form cannot undo what someone else has set meanwhile.
export const onlyChanged = (settings, hasChanged) =>
  Object.fromEntries(Object.entries(settings).filter(([name]) => hasChanged(name)));
