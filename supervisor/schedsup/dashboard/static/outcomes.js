// Each outcome has a shape of its own, so colour is never the only sign.

import { h, svg } from "./dom.js";
import { capital, duration, exact } from "./format.js";

const circle = (r) => `M${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
const SHAPES = {
  completed: circle(2.6),
  failed: "M-3.2-3.2 3.2 3.2M3.2-3.2-3.2 3.2",
  missed: "M0-3.6 3.9 3.2H-3.9Z",
  skipped: "M-3 0H3",
  unknown: "M0-4 4 0 0 4-4 0Z",
  running: "M-2.5-3.4 3.3 0-2.5 3.4Z",
  queued: "M-1.8-3.2V3.2M1.8-3.2V3.2",
  coming: circle(3),
  overlap: "M-3.2-3.2H3.2V3.2H-3.2ZM-3.2 3.2 3.2-3.2",
};
export const PAST_KINDS = ["completed", "failed", "missed", "skipped", "unknown", "running", "queued"];
const LABELS = { missed: "missed or refused", skipped: "skipped on purpose", unknown: "end not seen", overlap: "would overlap" };
const ASKED_FOR = ["upstream", "precheck", "coalesced", "cancelled", "disabled", "removed", "rescheduled"];
const STRIP = { slots: 16, step: 12 };

export function kindOf({ state, disposition, reason, error_code, retry_at }) {
  if (retry_at) return "queued";
  if (state === "indeterminate") return "unknown";
  if (state) return error_code === "cancelled" ? "skipped" : state;
  if (disposition === "queued") return "queued";
  return ASKED_FOR.includes(reason) ? "skipped" : "missed";
}

export const isOpen = (record) => record.state === "running" || record.disposition === "queued";
export const startMs = (record) => Date.parse(record.pass_id ? record.observed_at : record.scheduled_for) + (record.late_ms ?? 0);

export function summary(record) {
  const took = record.duration_ms == null ? "" : ` (${duration(record.duration_ms)})`;
  return `${exact(record.scheduled_for)}: ${record.words}${took}`;
}

export const shape = (kind, attributes, ...children) =>
  svg("path", { class: `mark ${kind}`, d: SHAPES[kind], ...attributes }, children);

const glyph = (kind) => svg("svg", { class: "glyph", viewBox: "-6 -6 12 12", "aria-hidden": "true" }, shape(kind));

export const outcome = (record) =>
  h(`span.outcome.${kindOf(record)}`, { title: record.words }, glyph(kindOf(record)), h("span", {}, capital(record.words)));

/** Why a schedule needs attention. */
export function concern({ cause, words }) {
  const kind = ["paused", "failed"].includes(cause) ? "failed" : "missed";
  return h(`span.outcome.${kind}`, { title: words }, glyph(kind), h("span", {}, capital(words)));
}

/** Recent outcomes, with the newest on the right. */
export function strip(recent) {
  const { slots, step } = STRIP;
  const tally = Object.entries(Object.groupBy(recent, kindOf)).map(([kind, all]) => `${all.length} ${kind}`);
  const unused = "m0 0h.01" + `m${step} 0h.01`.repeat(Math.max(0, slots - recent.length - 1));
  return svg(
    "svg",
    { class: "strip", viewBox: `-6 -6 ${slots * step} 12`, role: "img", "aria-label": tally.join(", ") || "no runs" },
    recent.length < slots && svg("path", { class: "unused", d: unused }),
    recent.slice(0, slots).map((record, age) =>
      shape(kindOf(record), { transform: `translate(${(slots - 1 - age) * step})` }, svg("title", {}, summary(record))),
    ),
  );
}

export const legend = (kinds) => h("ul.legend", {}, kinds.map((kind) => h("li", {}, glyph(kind), LABELS[kind] ?? kind)));
