// Small pieces that several views use.

import { ApiError, at, queryString } from "./api.js";
import { h } from "./dom.js";

export const SOURCES = { config: "Config", resource: "Resource", self: "Self", code: "Code", stored: "Stored" };

export const scheduleUrl = (name) => at`#/schedule/${name}`;

/** Keep a view's filters in the address, so that a reload or a link has them. */
export const remember = (path, query) => history.replaceState(null, "", `#/${path}${queryString(query)}`);

export const empty = (title, ...rest) => h("div.empty", { key: "empty" }, h("h2", {}, title), rest.map((part) => h("p", {}, part)));

export function waiting(failure) {
  if (!failure) return h("div.empty.loading", { key: "loading", role: "status" }, "Loading…");
  const title = failure.status === 404 ? "Not found" : "This could not be loaded";
  return empty(title, failure.message, failure.status === 404 && h("a", { href: "#/" }, "Back to all schedules"));
}

export const button = (label, onclick, look = "") =>
  h(`button${look}`, { type: "button", key: label, onclick }, label);

export const options = (labels, chosen) =>
  Object.entries(labels).map(([value, label]) => h("option", { value, selected: value === chosen }, label));

export function searchBox(value, changed) {
  const oninput = (event) => changed(event.target.value);
  const placeholder = "Search names, sessions, times";
  return h("input.search", { type: "search", "aria-label": "Search", "aria-keyshortcuts": "/", maxlength: 256, placeholder, value, oninput });
}

function toast(text, look = "") {
  const note = h(`p${look}`, {}, text);
  document.querySelector("#toasts").replaceChildren(note);
  setTimeout(() => note.remove(), look ? 10_000 : 3500);
}

let acting = false;

/** Do what a button asks, once however often it is pressed, and say how it went. */
export async function act(action) {
  if (acting) return;
  acting = true;
  try {
    const said = await action();
    if (said) toast(said);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    toast(error.message, ".bad");
  } finally {
    acting = false;
  }
}

export function confirmDeletion(name) {
  const dialog = h("dialog", { "aria-labelledby": "question" },
    h("form", { method: "dialog" },
      h("h2", { id: "question" }, `Delete ${name}?`),
      h("p", {}, "It will not run again, and its prompt cannot be recovered. Its history is kept."),
      h("div.actions", {}, h("button", { autofocus: true }, "Keep it"), h("button.danger", { value: "yes" }, "Delete schedule")),
    ),
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
