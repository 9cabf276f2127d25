// Actions, and the dialogs that ask for their settings.

import { h } from "./dom.js";
import { lastPart } from "./format.js";

export const refresh = () => dispatchEvent(new Event("refresh"));

// The second click of a double click would repeat an action, or land on the dialog that the first has opened.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  true,
);

export function toast(tone, text) {
  const note = h("div.callout", { class: tone }, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), tone === "good" ? 4000 : 10000);
}

export async function act(work, done) {
  try {
    await work();
    if (done) toast("good", done);
  } catch (error) {
    toast("bad", error.message);
  }
  refresh();
}

// `subject` tells a screen reader which row the button belongs to.
export const button = (label, subject, onclick, kind) =>
  h("button", { class: kind, onclick, "aria-label": subject && `${label} ${subject}` }, label);

export const options = (choices, current) =>
  choices.map(([value, label = value]) => h("option", { value, selected: value === current }, label));
export const field = (label, control, wide) => h("label", { class: wide && "wide" }, label, control);
export const textField = (label, name, value, placeholder, more) =>
  field(label, h("input", { name, value, placeholder, autocomplete: "off", ...more }));
export const numberField = (label, name, value, more) =>
  textField(label, name, value, null, { type: "number", min: 0, ...more });
export const linesField = (label, name, value, placeholder, more) =>
  field(label, h("textarea", { name, rows: 2, placeholder, spellcheck: "false", ...more }, value), true);
export const checkField = (label, name, checked) => field(label, h("input", { name, type: "checkbox", checked }), true);
export const choiceField = (label, name, choices, current) =>
  field(label, h("select", { name }, options(choices, current)));
export const poolField = (pools, current) =>
  choiceField(
    "Pool",
    "pool",
    pools.map((pool) => [lastPart(pool.name)]),
    current ?? lastPart(pools.find((pool) => pool.default)?.name ?? ""),
  );

export function timeField(label, name, time, more) {
  const local =
    time && new Date(new Date(time) - new Date(time).getTimezoneOffset() * 60000).toISOString().slice(0, 16);
  return textField(label, name, local, null, { type: "datetime-local", ...more });
}

export function projectField(me, current) {
  const own = Object.keys(me.projects).filter((name) => me.projects[name] === "MEMBER");
  if (me.admin) return textField("Project", "project", current ?? own[0] ?? "default", null, { required: true });
  return choiceField(
    "Project",
    "project",
    own.map((name) => [name]),
    current,
  );
}

// These turn what was typed into what the API takes. An empty box is null, which clears a setting.
export const asText = (typed) => typed?.trim() || null;
export const asNumber = (typed) => (asText(typed) == null ? null : +typed);
export const asTime = (typed) => (typed ? new Date(typed).toISOString() : null);

export function asPairs(typed, label) {
  const pair = (line) => {
    const sign = line.indexOf("=");
    if (sign < 1) throw new Error(`${label}: "${line}" should be NAME=VALUE.`);
    return [line.slice(0, sign).trim(), line.slice(sign + 1).trim()];
  };
  return Object.fromEntries(
    typed
      .split(/\r?\n/)
      .filter((line) => line.trim())
      .map(pair),
  );
}

export const closeDialog = () => document.querySelector("dialog")?.remove();

function openDialog(title, form) {
  closeDialog();
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function tell(title, ...content) {
  openDialog(
    title,
    h("form", { method: "dialog" }, h("h2", title), content, h("div.row", h("button.primary.push", "Done"))),
  );
}

// Stays open, with the server's words and all that was typed, until the form is accepted.
// `accept` gets the form's values, and a test of whether the person has changed a field.
export function ask(title, verb, content, accept) {
  const problem = h("p.problem", { role: "alert" });
  const go = h("button.primary", verb);
  const back = h("button.push", { type: "button", onclick: () => dialog.close() }, "Back");
  const read = () => Object.fromEntries(new FormData(form));
  async function onsubmit(event) {
    event.preventDefault();
    if (go.disabled) return;
    go.disabled = true;
    try {
      const values = read();
      await accept(values, (name) => values[name] !== before[name]);
      dialog.close();
      refresh();
    } catch (error) {
      problem.textContent = error.message;
      problem.scrollIntoView({ block: "nearest" });
    }
    go.disabled = false;
  }
  const form = h("form", { onsubmit }, h("h2", title), content, problem, h("div.row", back, go));
  const before = read();
  const dialog = openDialog(title, form);
}

export const confirm = (title, verb, consequence, accept) => ask(title, verb, h("p.quiet", consequence), accept);

// Of the settings that a form gives, those whose field was changed. So it cannot undo what someone else has set meanwhile.
export const onlyChanged = (settings, hasChanged) =>
  Object.fromEntries(Object.entries(settings).filter(([name]) => hasChanged(name)));
