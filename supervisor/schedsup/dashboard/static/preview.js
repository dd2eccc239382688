// The next runs of what is being typed.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { calendarItems, durationText } from "./draft.js";
import { faultsIn } from "./faults.js";
import { capital, countdown, fullDay } from "./format.js";

const PAUSE_MS = 120;

export function previewPanel(source) {
  const body = h("div", { "aria-live": "polite" });
  let timer, asked;

  /** `stored` is the schedule before the edit, if there is one. */
  function show(fields, stored) {
    const query = queryOf(source, fields, stored);
    const wanted = JSON.stringify([query, fields.enabled]);
    if (wanted === asked) return;
    asked = wanted;
    clearTimeout(timer);
    if (!fields.when.trim()) return patch(body, h("p.quiet", {}, "Fill in When to see its next runs."));
    const mine = (timer = setTimeout(async () => {
      const answer = await get("preview", query).catch(({ message }) => ({ error: message }));
      if (mine !== timer) return;
      if (answer.valid === undefined) asked = null; // no answer: ask again at the next change
      patch(body, answer.valid ? runs(answer, fields) : faultsIn(answer.error).map(([, text]) => h("p.notice.bad", {}, text)));
    }, PAUSE_MS));
  }

  return { element: h("aside.card.preview", { "aria-label": "Next runs" }, h("h2", {}, "Next runs"), body), show };
}

function queryOf(source, fields, stored) {
  const typed = (...names) => Object.fromEntries(names.map((name) => [name, fields[name].trim()]));
  const shared = { count: 6, ...typed("timezone", "jitter", "max_delay") };
  if (source === "resource") return { ...shared, cron: fields.when.trim() };
  const anchor_at = fields.when.trim() === stored?.when && stored.anchor_at;
  return { ...shared, ...typed("when", "start", "end", "shift", "dst"), not_on: calendarItems(fields.not_on).join(";"), anchor_at };
}

function runs(answer, fields) {
  const { description, runs, notes, timezone, is_over } = answer;
  const hasSeconds = runs.some(({ local }) => local.slice(17, 19) !== "00");
  return [
    h("p.words", {}, capital(description)),
    fields.not_on?.trim() && h("p.quiet", {}, `Runs on days that are left out are ${fields.shift === "none" ? "skipped" : `moved ${fields.shift}`}.`),
    runs.length > 0 && [
      h("ol", {}, runs.map(({ utc, local, note }) => h("li", {},
        // The server's zone rules may be newer than the browser's, so its wall time is shown as it is.
        h("span", {}, fullDay(`${local.slice(0, 10)}T12:00Z`, "UTC")),
        h("strong", {}, local.slice(11, hasSeconds ? 19 : 16)),
        h("span.quiet", {}, countdown(utc).split(" ", 2).join(" ")),
        note && h("span.dst", {}, capital(note))))),
      h("p.quiet", {}, `Times are in ${timezone}.`),
      jitter(answer),
    ],
    is_over && h("p.notice", {}, "No run is due from now on. A single time that is past counts as missed, and may run at once."),
    fields.enabled === "false" && h("p.notice", {}, "While it is disabled, none of these runs."),
    notes.map(({ kind, text }) => h("p.notice", {}, h("strong", {}, kind === "doubled" ? "DST repeat. " : "DST gap. "), capital(text))),
  ];
}

function jitter({ jitter_ms, max_delay_ms }) {
  if (jitter_ms <= max_delay_ms) return jitter_ms > 0 && h("p.quiet", {}, `Each starts up to ${durationText(jitter_ms)} later.`);
  return h("p.notice", {}, h("strong", {}, `Each starts up to ${durationText(max_delay_ms)} later, not ${durationText(jitter_ms)}. `),
    "Missed after caps the jitter: raise it, or leave it empty.");
}
