// The next runs of what is being typed.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { capital, countdown, day } from "./format.js";

const PAUSE_MS = 120;

export function previewPanel() {
  const body = h("div", { "aria-live": "polite" });
  let timer;

  function show(cron, timezone) {
    clearTimeout(timer);
    if (!cron) return patch(body, h("p.quiet", {}, "Type a cron expression to see when it would run."));
    const mine = (timer = setTimeout(async () => {
      const answer = await get("preview", { cron, timezone, count: 6 }).catch(({ message }) => ({ error: message }));
      if (mine === timer) patch(body, answer.valid ? runs(answer, timezone) : h("p.notice.bad", {}, answer.error));
    }, PAUSE_MS));
  }

  return { element: h("aside.card.preview", { "aria-label": "Next runs" }, h("h2", {}, "Next runs"), body), show };
}

function runs({ description, runs, notes }, timezone) {
  return [
    h("p.words", {}, capital(description)),
    h("ol", {}, runs.map(({ utc, local, note }) => {
      // With no offset it is read, and so shown, as that time on the wall.
      const [wallDay, wallTime] = [`${local.slice(0, 10)}T12:00`, local.slice(11, 16)];
      return h("li", {}, h("span", {}, day(wallDay)), h("strong", {}, wallTime), h("span.quiet", {}, countdown(utc).split(" ", 2).join(" ")),
        note && h("span.dst", {}, capital(note)));
    })),
    h("p.quiet", {}, `Times are in ${timezone || "UTC"}.`),
    notes.map(({ kind, text }) => h("p.notice", {}, h("strong", {}, kind === "doubled" ? "DST repeat. " : "DST gap. "), capital(text))),
  ];
}
