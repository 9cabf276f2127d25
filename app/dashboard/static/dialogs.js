// Dialogs that tell something, ask for settings, or confirm an action. One is open at a time.

import { h } from "./dom.js";
import { refresh } from "./actions.js";

export const closeDialog = () => document.querySelector("dialog")?.remove();

function openDialog(title, form) {
  closeDialog();
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function messageDialog(title, ...content) {
  const buttons = h("div.row", h("button.primary.push", "Done"));
  openDialog(title, h("form.fields", { method: "dialog" }, h("h2", title), content, buttons));
}

// `onSubmit` gets the form's values by name, and a function that says whether the person has changed a named field.
// If it throws, the dialog stays open, with the error's message and all that was typed.
export function formDialog({ title, submitLabel, content, onSubmit }) {
  const problem = h("p.problem", { role: "alert" });
  const submitButton = h("button.primary", submitLabel);
  const backButton = h("button.push", { type: "button", onclick: () => dialog.close() }, "Back");
  const buttons = h("div.row", backButton, submitButton);
  const form = h("form.fields", { onsubmit: submit }, h("h2", title), content, problem, buttons);
  const initialValues = valuesOf(form);
  const dialog = openDialog(title, form);

  async function submit(event) {
    event.preventDefault();
    if (submitButton.disabled) return;
    submitButton.disabled = true;
    try {
      const values = valuesOf(form);
      await onSubmit(values, (name) => values[name] !== initialValues[name]);
      dialog.close();
      refresh();
    } catch (error) {
      problem.textContent = error.message;
      problem.scrollIntoView({ block: "nearest" });
    }
    submitButton.disabled = false;
  }
}

const valuesOf = (form) => Object.fromEntries(new FormData(form));

export function confirmDialog({ title, consequence, confirmLabel, onConfirm }) {
  formDialog({ title, submitLabel: confirmLabel, content: h("p.quiet", consequence), onSubmit: () => onConfirm() });
}
