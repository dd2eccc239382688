// The timeline: a window of time, and a lane for each session.

import { addressState } from "./address.js";
import { get, queryString } from "./api.js";
import { now } from "./clock.js";
import { h, patch, svg } from "./dom.js";
import { DAY_MS, HOUR_MS, MINUTE_MS, day, moment, number, time } from "./format.js";
import { laneRow, moveAlongLane } from "./lane.js";
import { PAST_KINDS, legend } from "./outcomes.js";
import { button, empty, searchBox, waiting } from "./parts.js";
import { poll } from "./poll.js";

// A span's length, the seconds between its ticks, and its buckets on a wide screen.
const SPANS = {
  "1m": [MINUTE_MS, 15, 60],
  "10m": [10 * MINUTE_MS, 120, 60],
  "1h": [HOUR_MS, 600, 60],
  "6h": [6 * HOUR_MS, 3600, 72],
  "24h": [DAY_MS, 3 * 3600, 96],
  "7d": [7 * DAY_MS, 86_400, 84],
  "30d": [30 * DAY_MS, 5 * 86_400, 60],
};
const LANES = 25;
const NAMES_PX = 230; // as in the style sheet
const LAST_MS = Date.UTC(9999, 0, 1);
const narrow = matchMedia("(max-width: 760px)");

const iso = (ms) => new Date(Math.min(Math.max(0, ms), LAST_MS)).toISOString().replace(/\.\d+/, "");
const localDate = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * MINUTE_MS).toISOString().slice(0, 10);

export function timeline(root, { signal }) {
  // With no `from`, the window follows the present.
  const [choice, setChoice] = addressState({ span: ["6h", ...Object.keys(SPANS)], from: "", search: "", offset: 0, open: "" });
  const tabStops = new Map(); // by lane: the key of the mark that Tab goes to
  let shown, drawn;

  const [head, spans, chart] = [h("div.title"), h("div.segments", { role: "group", "aria-label": "Span" }), h("div.card.timeline")];
  const readout = h("p.readout", { "aria-hidden": "true" });
  const date = h("input", { type: "date", "aria-label": "Go to date", min: "1970-01-02", max: "9998-12-31", onchange: goToDate });
  const move = (halves) => () => choose({ from: halves ? iso(windowNow().from_ms + (halves * SPANS[choice.span][0]) / 2) : "" }, { push: true });
  root.append(
    head,
    h("div.toolbar", {}, spans, h("div.segments", {}, button("Earlier", move(-1)), button("Now", move(0)), button("Later", move(1))), date,
      searchBox(choice.search, (search) => choose({ search, offset: 0 }))),
    chart,
    readout,
    legend([...PAST_KINDS, "coming", "overlap"]),
  );
  chart.addEventListener("keydown", moveAlongLane);
  for (const type of ["focusin", "pointerover"]) chart.addEventListener(type, ({ target }) => pointAt(target.closest("svg a"), type));
  for (const type of ["focusout", "pointerleave"]) chart.addEventListener(type, () => readout.replaceChildren());
  narrow.addEventListener("change", () => refresh(), { signal });

  function pointAt(mark, type) {
    readout.textContent = mark?.ariaLabel ?? "";
    if (!mark || type !== "focusin") return;
    mark.closest(".lane").querySelector('svg [tabindex="0"]')?.setAttribute("tabindex", -1);
    mark.setAttribute("tabindex", 0);
    tabStops.set(mark.closest(".lane").key, mark.key);
  }

  function goToDate() {
    if (date.value && date.validity.valid) choose({ span: "24h", from: iso(new Date(`${date.value}T00:00`).getTime()) }, { push: true });
  }

  function choose(change, how) {
    setChoice(change, how);
    drawn = null;
    refresh();
  }

  function windowNow() {
    const [lengthMs, tickS, most] = SPANS[choice.span];
    const buckets = narrow.matches ? most / 2 : most;
    // A whole bucket at a time, so that records stay in theirs, and other pages ask the same.
    const live = now() - lengthMs / 2 - ((now() - lengthMs / 2) % (lengthMs / buckets));
    const given = Date.parse(choice.from);
    const from_ms = given >= 0 && given <= LAST_MS ? given : Math.round(live);
    return { from_ms, until_ms: from_ms + lengthMs, buckets, tickS };
  }

  /** The same middle in another span. */
  function chooseSpan(span) {
    const { from_ms, until_ms } = windowNow();
    choose({ span, from: choice.from && iso((from_ms + until_ms - SPANS[span][0]) / 2) }, { push: true });
  }

  /** The shortest span that holds a bucket. In the shortest of all, the lane's list. */
  function zoomUrl(fromMs, lengthMs, lane) {
    const span = Object.keys(SPANS).find((name) => SPANS[name][0] >= lengthMs);
    const change = span === choice.span ? { open: lane.session } : { span, from: iso(fromMs + (lengthMs - SPANS[span][0]) / 2) };
    return `#/timeline${queryString({ ...choice, offset: choice.offset || "", ...change })}`;
  }

  async function load() {
    const { tickS, ...axis } = windowNow();
    const offset = Math.max(0, Math.floor(choice.offset));
    shown = { axis, tickS, offset, ...(await get("timeline", { ...axis, search: choice.search, offset, limit: LANES })) };
  }

  function draw(failure) {
    if (shown && shown === drawn && !failure) return;
    drawn = failure ? null : shown;
    const range = shown ? `${moment(shown.axis.from_ms)} to ${moment(shown.axis.until_ms)}` : "\u00a0";
    patch(head, h("div", {}, h("h1", {}, "Timeline"), h("p.quiet", {}, range)));
    patch(spans, Object.keys(SPANS).map((span) => h("button", { "aria-pressed": String(span === choice.span), onclick: () => chooseSpan(span) }, span)));
    if (document.activeElement !== date) date.value = localDate(choice.from ? windowNow().from_ms : now());
    if (!shown) return patch(chart, waiting(failure));
    if (!shown.matched) return patch(chart, empty(choice.search ? "No session matches" : "No schedules yet"));
    const scale = scaleOf(shown, chart.clientWidth - (narrow.matches ? 0 : NAMES_PX));
    const toggle = (session) => choose({ open: session === choice.open ? "" : session });
    patch(chart,
      axisRow(scale),
      shown.lanes.map((lane) => laneRow(lane, scale, { tabStops, zoomUrl, toggle, isOpen: lane.session === choice.open })),
      (shown.matched > shown.lanes.length || shown.unlisted) && pager(shown, (offset) => choose({ offset }, { push: true })),
    );
  }

  const refresh = poll(signal, load, draw);
  draw();
}

function pager({ offset, lanes, matched, unlisted }, turnTo) {
  const place = lanes.length ? `Sessions ${number(offset + 1)}–${number(offset + lanes.length)} of ${number(matched)}` : `There are only ${number(matched)} sessions`;
  return h("div.pager", { key: "pager" },
    h("span.quiet", {}, place, unlisted && ". More stored entries are not listed: search by the start of a name"),
    offset > 0 && button("Previous", () => turnTo(Math.max(0, Math.min(offset, matched) - LANES))),
    offset + LANES < matched && button("Next", () => turnTo(offset + LANES)),
  );
}

// Stepped on the local calendar, so that ticks stay on round hours across a clock change.
function ticksOf({ from_ms, until_ms }, stepS) {
  const ticks = new Set();
  for (let n = 0, atMs = 0; atMs < until_ms; n++) {
    atMs = new Date(from_ms).setHours(0, 0, n * stepS, 0);
    if (atMs > from_ms && atMs < until_ms) ticks.add(atMs);
  }
  return [...ticks];
}

/** Where instants are drawn. */
function scaleOf({ axis, tickS, bucket_ms }, widthPx) {
  const share = (ms) => Math.min(1, Math.max(0, (ms - axis.from_ms) / (axis.until_ms - axis.from_ms)));
  const percent = (part) => `${(100 * part).toFixed(2)}%`;
  return {
    ...axis,
    bucket_ms,
    widthPx,
    tickS,
    ticks: ticksOf(axis, tickS),
    hasNow: share(now()) % 1 > 0,
    px: (ms) => share(ms) * widthPx,
    x: (ms) => percent(share(ms)),
    box: (from, until) => ({ x: percent(share(from)), width: percent(Math.max(0, share(until) - share(from))) }),
  };
}

function axisRow({ ticks, tickS, hasNow, widthPx, px, x }) {
  const clock = (ms) => (tickS < 60 ? `${time(ms)}:${String(new Date(ms).getSeconds()).padStart(2, "0")}` : time(ms));
  const label = (ms) => (ms === new Date(ms).setHours(0, 0, 0, 0) ? day(ms).split(" ", 2).join(" ") : clock(ms));
  const hasRoom = (ms) => px(ms) > 20 && px(ms) < widthPx - 20;
  return h("div.lane.axis", { key: "axis", "aria-hidden": "true" }, h("div", {}, "Session"),
    svg("svg", {}, ticks.filter(hasRoom).map((ms) => svg("text", { x: x(ms), y: 21 }, label(ms))),
      hasNow && svg("circle", { class: "now", cx: x(now()), cy: "100%", r: 3 })));
}
