// A lane for each session: what it did, and what it is going to do.

import { addressState } from "./address.js";
import { get } from "./api.js";
import { now } from "./clock.js";
import { h, patch, svg } from "./dom.js";
import { DAY_MS, HOUR_MS, MINUTE_MS, count, day, duration, exact, moment, number, time } from "./format.js";
import { PAST_KINDS, kindOf, legend, shape, startMs, summary } from "./outcomes.js";
import { button, empty, scheduleUrl, searchBox, waiting } from "./parts.js";
import { poll } from "./poll.js";

// A span's length, and the minutes between its ticks.
const SPANS = { "1h": [HOUR_MS, 10], "6h": [6 * HOUR_MS, 60], "24h": [DAY_MS, 180], "7d": [7 * DAY_MS, 1440] };
const LANES = 25;
const MIDDLE_PX = 22;

export function timeline(root, { signal }) {
  const [choice, setChoice] = addressState({ span: ["6h", ...Object.keys(SPANS)], search: "", shift: 0, offset: 0 });
  let shown;

  const [head, spans, chart] = [h("div.title"), h("div.segments", { role: "group", "aria-label": "Span" }), h("div.card")];
  const move = (halves) => () => choose({ shift: halves && choice.shift + halves });
  root.append(
    head,
    h("div.toolbar", {}, spans, h("div.segments", {}, button("Earlier", move(-1)), button("Now", move(0)), button("Later", move(1))),
      searchBox(choice.search, (search) => choose({ search, offset: 0 }))),
    chart,
    legend([...PAST_KINDS, "coming", "overlap"]),
  );

  function choose(change) {
    setChoice(change);
    refresh();
  }

  async function load() {
    const { span, shift, search, offset } = choice;
    const [lengthMs, tickMinutes] = SPANS[span];
    const from_ms = Math.round(now() + ((shift - 1) * lengthMs) / 2);
    const axis = { from_ms, until_ms: from_ms + lengthMs };
    shown = { axis, tickMinutes, offset, ...(await get("timeline", { ...axis, search, offset, limit: LANES })) };
  }

  function draw(failure) {
    const range = shown ? `${moment(shown.axis.from_ms)} to ${moment(shown.axis.until_ms)}` : "\u00a0";
    patch(head, h("div", {}, h("h1", {}, "Timeline"), h("p.quiet", {}, range)));
    patch(spans, Object.keys(SPANS).map((span) =>
      h("button", { "aria-pressed": String(span === choice.span), onclick: () => choose({ span, shift: 0 }) }, span),
    ));
    if (!shown) patch(chart, waiting(failure));
    else if (!shown.matched) patch(chart, empty(choice.search ? "No session matches" : "No schedules yet"));
    else patch(chart, lanes(shown), shown.matched > shown.lanes.length && pager(shown, choose));
  }

  const refresh = poll(signal, load, draw);
  draw();
}

function pager({ offset, lanes, matched }, choose) {
  return h("div.pager", { key: "pager" },
    h("span.quiet", {}, `Sessions ${number(offset + 1)}–${number(offset + lanes.length)} of ${number(matched)}`),
    offset > 0 && button("Previous", () => choose({ offset: offset - LANES })),
    offset + LANES < matched && button("Next", () => choose({ offset: offset + LANES })),
  );
}

// Stepped on the local calendar, so that ticks stay on round hours across a clock change.
function ticksOf({ from_ms, until_ms }, minutes) {
  const ticks = new Set();
  for (let n = 0, atMs = 0; atMs < until_ms; n++) {
    atMs = new Date(from_ms).setHours(0, n * minutes, 0, 0);
    if (atMs > from_ms && atMs < until_ms) ticks.add(atMs);
  }
  return [...ticks];
}

function lanes({ axis, tickMinutes, lanes }) {
  const share = (ms) => Math.min(1, Math.max(0, (ms - axis.from_ms) / (axis.until_ms - axis.from_ms)));
  const percent = (part) => `${(100 * part).toFixed(2)}%`;
  const scale = { x: (ms) => percent(share(ms)), box: (from, until) => ({ x: percent(share(from)), width: percent(Math.max(0, share(until) - share(from))) }) };
  const ticks = ticksOf(axis, tickMinutes);
  const hasNow = share(now()) % 1 > 0;
  const rule = (ms, kind) => svg("line", { class: kind, x1: scale.x(ms), x2: scale.x(ms), y2: "100%" });
  const backdrop = () => svg("g", { key: "backdrop" },
    svg("rect", { class: "future", ...scale.box(now(), axis.until_ms), height: "100%" }), ticks.map((ms) => rule(ms, "grid")), hasNow && rule(now(), "now"));
  const label = (ms) => (ms === new Date(ms).setHours(0, 0, 0, 0) ? day(ms).split(" ", 2).join(" ") : time(ms));
  const hasRoom = (ms) => Math.abs(share(ms) - 0.5) < 0.47;
  return [
    h("div.lane.axis", { key: "axis", "aria-hidden": "true" }, h("div", {}, "Session"),
      svg("svg", {}, ticks.filter(hasRoom).map((ms) => svg("text", { x: scale.x(ms), y: 21 }, label(ms))),
        hasNow && svg("circle", { class: "now", cx: scale.x(now()), cy: "100%", r: 3 }, svg("title", {}, "Now")))),
    lanes.map((lane) => h("div.lane", { key: `${lane.shared} ${lane.session}` }, laneName(lane),
      svg("svg", { role: "img", "aria-label": `${lane.past.length} past and ${lane.coming.length} coming` }, backdrop(), marks(lane, axis, scale)))),
  ];
}

function laneName({ session, shared, schedules, left_out: leftOut, coming }) {
  const overlaps = coming.filter((one) => one.overlaps).length;
  const href = shared ? `#/?${new URLSearchParams({ session })}` : scheduleUrl(session);
  return h("div.who", {},
    h("div", {}, h("a.name", { href, title: session }, session)),
    (shared || overlaps > 0) && h("div.quiet", {}, leftOut > 0 && `${number(schedules - leftOut)} of `, count(schedules, "schedule"), overlaps > 0 && [" · ", h("span.missed", {}, count(overlaps, "overlap"))]),
  );
}

function marks(lane, axis, scale) {
  const mark = (key, name, kind, atMs, lengthMs, title, y = MIDDLE_PX) =>
    svg("a", { key, href: scheduleUrl(name), tabindex: -1 },
      svg("title", {}, `${name}\n${title}`),
      lengthMs > 0 && svg("rect", { class: `bar ${kind}`, ...scale.box(atMs, atMs + lengthMs), y: y - 5, height: 10, rx: 2 }),
      atMs >= axis.from_ms && svg("svg", { x: scale.x(atMs), y }, shape(kind)),
    );
  const omitted = (key, from, until) => until - from > MINUTE_MS &&
    svg("rect", { key, class: "omitted", ...scale.box(from, until), y: MIDDLE_PX - 1, height: 2 }, svg("title", {}, "Too many to draw: choose a shorter span"));
  // What did not run, or may not, sits below the line, clear of the run that was in its way.
  const below = MIDDLE_PX + 13;
  return [
    omitted("before", axis.from_ms, lane.from_ms),
    omitted("after", lane.until_ms, axis.until_ms),
    lane.past.map((record) => {
      const lengthMs = record.state === "running" ? now() - startMs(record) : record.duration_ms;
      return mark(record.id, record.schedule, kindOf(record), startMs(record), lengthMs, summary(record), record.state || !lane.shared ? MIDDLE_PX : below);
    }),
    lane.coming.map(({ schedule, at_ms, expected_ms, overlaps }) => {
      const title = [exact(at_ms), expected_ms != null && `usually takes ${duration(expected_ms)}`, overlaps && "its session would still be busy"];
      return mark(`${schedule} ${at_ms}`, schedule, overlaps ? "overlap" : "coming", at_ms, expected_ms, title.filter(Boolean).join("; "), overlaps ? below : MIDDLE_PX);
    }),
  ];
}
