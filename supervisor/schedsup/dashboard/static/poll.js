// Keeps a view live.

import { ApiError } from "./api.js";
import { now } from "./clock.js";
import { link, note } from "./link.js";

export const POLL_MS = 2000;
const HIDDEN_POLL_MS = 60_000; // a tab in the background still shows its title

/**
 * Load and draw now and then, and draw each second for the countdowns, until `signal` aborts.
 * `draw` is given the last load's error, if it had one. Returns a function that loads at once.
 */
export function poll(signal, load, draw) {
  let timer, failure, loading, again, loadedAt, stale;
  const isShown = () => !signal.aborted && link.signedIn;

  // Outages, logouts and what has been deleted are each said in a way of their own.
  function noteStaleness(error) {
    const isStale = error && loadedAt && !error.isUnanswered && ![401, 404].includes(error.status);
    if (!isStale && link.stale !== stale) return;
    stale = isStale ? { reason: error.message, since: loadedAt } : null;
    note({ stale });
  }

  async function refresh() {
    clearTimeout(timer);
    again = loading;
    if (loading || !isShown()) return;
    loading = true;
    failure = await load().then(() => null, (error) => error);
    loading = false;
    if (!failure) loadedAt = now();
    timer = setTimeout(refresh, again ? 0 : document.hidden ? HIDDEN_POLL_MS : POLL_MS);
    if (failure && !(failure instanceof ApiError)) reportError(failure);
    if (!isShown()) return;
    noteStaleness(failure);
    draw(failure);
  }

  let wasUsable = link.online && link.signedIn;
  function linkChanged() {
    const isUsable = link.online && link.signedIn;
    const hasRecovered = isUsable && !wasUsable;
    wasUsable = isUsable;
    // Not during a load: one whose requests are answered and refused by turns would never rest.
    if (hasRecovered && !loading) refresh();
  }

  const ticker = setInterval(() => isShown() && !document.hidden && draw(failure), 1000);
  signal.addEventListener("abort", () => {
    clearInterval(ticker);
    noteStaleness(null);
  });
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  addEventListener("online", refresh, { signal });
  link.addEventListener("change", linkChanged, { signal });
  queueMicrotask(refresh);
  return refresh;
}
