// Buttons, and what follows when one has acted: a toast with the outcome, and a fresh draw of the page.

import { h } from "./dom.js";

const SUCCESS_TOAST_SECONDS = 4;
const PROBLEM_TOAST_SECONDS = 10;

// Has the page drawn again now, and not at its next turn.
export const refresh = () => dispatchEvent(new Event("refresh"));

export function toast(tone, text) {
  const note = h("div.callout", { class: tone }, text);
  document.getElementById("toasts").append(note);
  const seconds = tone === "good" ? SUCCESS_TOAST_SECONDS : PROBLEM_TOAST_SECONDS;
  setTimeout(() => note.remove(), seconds * 1000);
}

// Runs `work`, shows its error or else any `successMessage`, and draws the page again.
export async function act(work, successMessage) {
  try {
    await work();
    if (successMessage) toast("good", successMessage);
  } catch (error) {
    toast("bad", error.message);
  }
  refresh();
}

// `subject` tells a screen reader which row the button belongs to.
export const button = (label, subject, onclick, className) =>
  h("button", { class: className, onclick, "aria-label": subject && `${label} ${subject}` }, label);

// The second click of a double click would repeat an action, or land on the dialog that the first has opened.
function ignoreRepeatedClick(event) {
  const isRepeat = event.detail > 1;
  if (!isRepeat || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreRepeatedClick, { capture: true });
