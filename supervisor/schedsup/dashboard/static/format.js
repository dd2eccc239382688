// Numbers and times as people read them. Instants are shown in the browser's zone.

import { now } from "./clock.js";

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;
export const localZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Each of these takes an instant and, if it is not to be the browser's, a zone. */
function formatter(options) {
  const byZone = new Map();
  return (instant, zone) => {
    const timeZone = typeof zone === "string" ? zone : localZone; // as a callback, it is given an index
    if (!byZone.has(timeZone)) byZone.set(timeZone, new Intl.DateTimeFormat("en-GB", { ...options, timeZone }));
    return byZone.get(timeZone).format(new Date(instant)).replace(",", "");
  };
}

const DAY = { weekday: "short", day: "numeric", month: "short" };
const [year, dayInYear, seconds] = [{ year: "numeric" }, DAY, { timeStyle: "medium" }].map(formatter);
export const fullDay = formatter({ ...DAY, year: "numeric" });
export const time = formatter({ timeStyle: "short" });
/** With its year, unless that is the present one. */
export const day = (instant, zone) => (year(instant, zone) === year(now(), zone) ? dayInYear : fullDay)(instant, zone);
export const moment = (instant, zone) => `${day(instant, zone)}, ${time(instant, zone)}`;
export const exact = (instant, zone) => `${day(instant, zone)}, ${seconds(instant, zone)}`;

export const number = new Intl.NumberFormat("en").format;
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const usd = (amount) => `$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const UNITS = [["d", DAY_MS], ["h", HOUR_MS], ["m", MINUTE_MS], ["s", 1000]];

/** The two largest units. With `steady` the text keeps its width as it counts. */
function span(ms, steady) {
  const index = UNITS.findIndex(([, size]) => ms >= size);
  if (index < 0 || index === 3) return `${Math.floor(ms / 1000)}s`;
  const [[large, largeMs], [small, smallMs]] = UNITS.slice(index);
  const [head, rest] = [Math.floor(ms / largeMs) + large, Math.floor((ms % largeMs) / smallMs)];
  if (steady) return `${head} ${String(rest).padStart(index ? 2 : 1, "0")}${small}`;
  return rest ? `${head} ${rest}${small}` : head;
}

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  return ms < 10_000 ? `${Number((ms / 1000).toFixed(1))}s` : span(ms);
}

export const since = (instant) => span(Math.max(0, now() - new Date(instant)), true);

export function countdown(instant) {
  const leftMs = new Date(instant) - now();
  return leftMs > 0 ? `in ${span(leftMs + 999, true)}` : "due now";
}

export function ago(instant) {
  const text = since(instant).split(" ")[0];
  return text.endsWith("s") ? "just now" : `${text} ago`;
}

export const noNextTime = ({ when, enabled }) => (enabled && when.startsWith("after ") ? "With its pipeline" : "None due");
