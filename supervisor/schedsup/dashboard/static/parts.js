// Small pieces that several views use.

import { at } from "./api.js";
import { h } from "./dom.js";

export const SOURCES = { config: "Config", resource: "Resource", self: "Self", code: "Code", stored: "Stored" };

export const scheduleUrl = (name) => at`#/schedule/${name}`;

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

/** A ticket is preferred, as a schedule may be named as an ID is. */
export const runUrl = ({ id, ticket }) => at`#/run/${ticket ?? id}`;

/** Terms and their values, less those that have none. */
export const factList = (facts, look = "") =>
  h(`dl.facts${look}`, {}, Object.entries(facts).map(([term, value]) => Boolean(value) && h("div", { key: term }, h("dt", {}, term), h("dd", {}, value))));
