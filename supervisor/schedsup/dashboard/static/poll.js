// Keeps a view live while somebody can see it.

import { ApiError, link } from "./api.js";

export const POLL_MS = 2000;

/**
 * Load and draw now and then, and draw each second for the countdowns, until `signal` aborts.
 * `draw` is given the last load's error, if it had one. Returns a function that loads at once.
 */
export function poll(signal, load, draw) {
  let timer, failure, loading, again;
  const watched = () => !signal.aborted && !document.hidden && link.signedIn;

  async function refresh() {
    clearTimeout(timer);
    again = loading;
    if (loading || !watched()) return;
    loading = true;
    failure = await load().then(() => null, (error) => error);
    loading = false;
    timer = setTimeout(refresh, again ? 0 : POLL_MS);
    if (failure && !(failure instanceof ApiError)) throw failure;
    if (watched()) draw(failure);
  }

  const ticker = setInterval(() => watched() && draw(failure), 1000);
  signal.addEventListener("abort", () => clearInterval(ticker));
  document.addEventListener("visibilitychange", refresh, { signal });
  addEventListener("online", refresh, { signal });
  link.addEventListener("change", () => link.online && refresh(), { signal });
  queueMicrotask(refresh);
  return refresh;
}
