// Actions: the one way in which a control changes something on the server.

import { ApiError } from "./api.js";
import { now } from "./clock.js";
import { h } from "./dom.js";
import { time } from "./format.js";

const DOUBLE_PRESS_MS = 500;
const DOUBLE_PRESS_PX = 4;

let lastClick = {};
let press = null; // the click or key that began the latest action, until some other follows it

/**
 * Run `perform` for the control that a click or submit `event` came from. The control is busy until
 * it ends; others are not. A text that `perform` returns is shown, and so is an error that it throws.
 */
export async function act(event, perform) {
  event.preventDefault();
  const control = event.submitter ?? event.currentTarget;
  // The first half of a double click may have been on a link, in a view that is gone.
  if (control.isHeld || lastClick.detail > 1) return;
  notePress(event);
  const doublePressOver = new Promise((resolve) => setTimeout(resolve, DOUBLE_PRESS_MS));
  Object.assign(control, { isHeld: true, ariaDisabled: "true", ariaBusy: "true" });
  document.querySelector("#toasts .bad")?.remove();
  try {
    const said = await perform();
    if (typeof said === "string") toast(said);
  } catch (error) {
    toast(explain(error), ".bad");
    if (!(error instanceof ApiError)) reportError(error);
  }
  control.ariaBusy = null;
  doublePressOver.then(() => Object.assign(control, { isHeld: false, ariaDisabled: null }));
}

/** From now on, a repeat of the click or the key that caused `event` is dropped. */
export function notePress(event) {
  press = { at: event.timeStamp, x: lastClick.x, y: lastClick.y };
}

/** Give a button whose label flips, as Disable does to Enable, one `key` for both. */
export const actionButton = (label, perform, { look = "", key = label, ...attributes } = {}) =>
  h(`button${look}`, { type: "button", key, onclick: (event) => act(event, perform), ...attributes }, label);

/** Why an action failed, in words that are still true after a new login or a reconnection. */
export function explain(error) {
  if (!(error instanceof ApiError)) return `The page failed: ${error.message}`;
  if (error.status === 401) return "That was not done, because your session had ended.";
  return error.isUnanswered ? `No answer came at ${time(now())}, so it may or may not have been done. It is safe to try again.` : error.message;
}

/** An error stays until it is dismissed, or something else is tried. */
export function toast(text, look = "") {
  const dismiss = () => note.remove();
  const note = h(`p${look}`, {}, text, look && h("button.plain", { type: "button", onclick: dismiss }, "Dismiss"));
  document.querySelector("#toasts").replaceChildren(note);
  if (!look) setTimeout(dismiss, 4000);
}

// The second half of a double press is dropped wherever it lands: by then the first may have put
// a dialog, a conflict's choices or another view under the pointer or the focus.
function dropIf(isRepeat, event) {
  if (!isRepeat) return void (press = null);
  event.preventDefault();
  event.stopPropagation();
}

const isSoon = (event) => event.timeStamp - press.at < DOUBLE_PRESS_MS;

addEventListener("click", (event) => {
  lastClick = event.detail ? event : {}; // a click that a key made has no place
  if (!press || !event.detail) return;
  const isNear = Math.hypot(event.x - press.x, event.y - press.y) <= DOUBLE_PRESS_PX;
  dropIf(isNear && (event.detail > 1 || isSoon(event)), event);
}, { capture: true });

addEventListener("keydown", (event) => {
  const presses = event.key === "Enter" || (event.key === " " && event.target.matches("button"));
  if (press) dropIf(presses && press.x === undefined && (event.repeat || isSoon(event)), event);
}, { capture: true });

addEventListener("input", () => (press = null), { capture: true }); // as by pasting, which takes no key
