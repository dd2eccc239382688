// The address: which view is shown, its state, and how far it was scrolled.

import { queryString } from "./api.js";

const RESTORE_MS = 10_000; // how long a view may take to grow to its old height
const MAX_POSITIONS = 100;

/** "#/schedule/a%2Fb?show=failed" gives {section: "schedule", name: "a/b", query: {show: "failed"}}. */
export function readAddress() {
  const [, section, encoded = "", search] = /^#?\/?([^/?]*)(?:\/([^?]*))?\??(.*)/s.exec(location.hash);
  // Unlike decodeURIComponent, this does not throw at a stray %.
  const name = new URLSearchParams(`name=${encoded.replace(/[+&]/g, encodeURIComponent)}`).get("name");
  return { section, name: name || undefined, query: Object.fromEntries(new URLSearchParams(search)) };
}

/**
 * A view's state, kept in its address: `const [state, setState] = addressState({search: "", page: 0})`.
 *
 * Each value takes its default's type (text, number or boolean), and is left out of the address
 * while it has that default. A list of texts is a choice, of which the first is the default.
 * `setState(change)` changes `state` in place; with `{push: true}`, Back undoes it by building the
 * view again. Keys that it was not given are left alone, so parts of a view may each have their own.
 */
export function addressState(kinds) {
  const { query } = readAddress();
  const path = pathOfAddress();
  const state = Object.fromEntries(Object.entries(kinds).map(([key, kind]) => [key, parse(query[key], kind)]));

  function setState(change, { push = false } = {}) {
    Object.assign(state, change);
    if (pathOfAddress() !== path) return; // the view has been left
    const own = Object.entries(kinds).map(([key, kind]) => [key, state[key] === parse(undefined, kind) ? "" : String(state[key] ?? "")]);
    const hash = path + queryString({ ...readAddress().query, ...Object.fromEntries(own) });
    if (hash === location.hash) return;
    if (push) history.pushState(null, "", hash);
    else history.replaceState(history.state, "", hash);
    entry = currentEntry();
    positions.set(entry, scrollY);
  }

  return [state, setState];
}

const pathOfAddress = () => location.hash.split("?")[0] || "#/";

function parse(text, kind) {
  if (Array.isArray(kind)) return kind.includes(text) ? text : kind[0];
  if (!text) return kind;
  if (typeof kind === "number") return Number.isFinite(Number(text)) ? Number(text) : kind;
  return typeof kind === "boolean" ? text === "true" : text;
}

// The browser restores a position before a view has its rows, when the page is too short for it.
history.scrollRestoration = "manual";
const positions = new Map(JSON.parse(sessionStorage.getItem("positions")));
let entry;
let restoring = AbortSignal.abort();

function currentEntry() {
  if (!history.state?.entry) history.replaceState({ entry: `${Date.now()} ${Math.random()}` }, "");
  return history.state.entry;
}

/** Scroll to where this entry of the history was left, and again as `root` grows, until the user takes over. */
export function restoreScroll(root, signal) {
  entry = currentEntry();
  const top = positions.get(entry) ?? 0;
  scrollTo(0, top);
  if (!top) return;
  let reached = scrollY;
  const done = new AbortController();
  restoring = AbortSignal.any([signal, done.signal]);
  const observer = new ResizeObserver(() => {
    scrollTo(0, top);
    reached = scrollY;
  });
  observer.observe(root);
  restoring.addEventListener("abort", () => observer.disconnect());
  setTimeout(() => done.abort(), RESTORE_MS);
  for (const type of ["pointerdown", "keydown"]) addEventListener(type, () => done.abort(), { signal: restoring });
  addEventListener("scroll", () => scrollY !== reached && done.abort(), { signal: restoring, capture: true });
}

// A view that is hidden behind the login form has no height, which is not the user's scrolling.
addEventListener("scroll", () => restoring.aborted && !document.querySelector("main").hidden && positions.set(entry, scrollY), { passive: true });
addEventListener("pagehide", () => sessionStorage.setItem("positions", JSON.stringify([...positions].slice(-MAX_POSITIONS))));
