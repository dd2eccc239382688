// One session on the timeline: its marks, and the same in words.

import { at } from "./api.js";
import { now } from "./clock.js";
import { h, svg } from "./dom.js";
import { count, duration, exact, moment, number } from "./format.js";
import { isOpen, kindOf, shape, startMs, summary } from "./outcomes.js";
import { scheduleUrl } from "./parts.js";

// Heights in a lane. What did not run, or may not, sits below, clear of the run in its way.
const [TOP_PX, MIDDLE_PX, FLOOR_PX, BELOW_PX] = [11, 26, 36, 43];
const [LETTER_PX, MARK_PX] = [6.2, 8];
const NAMED = 3; // failures and collisions under a lane that is not open
const FAILURES = ["failed", "unknown"];

export function laneRow(lane, scale, { tabStops, zoomUrl, toggle, isOpen: isListed }) {
  const key = `${lane.shared} ${lane.session}`;
  const [past, coming] = [lane.past.map((record) => pastMark(record, lane)), lane.coming.map((one) => comingMark(one, lane))];
  const marks = [
    ...past.filter((mark) => !lane.past_buckets.length || mark.isUrgent),
    ...(lane.coming_buckets.length ? [] : coming),
    ...lane.past_buckets.map((bucket) => bucketMark(bucket, false, lane, scale, zoomUrl)),
    ...lane.coming_buckets.map((bucket) => bucketMark(bucket, true, lane, scale, zoomUrl)),
  ].sort((a, b) => a.atMs - b.atMs);
  raiseCrowdedFailures(marks, scale);
  const stop = marks.find((mark) => mark.key === tabStops.get(key)) ?? marks[0];
  const lines = [...troubles(lane, past, isListed), ...limits(lane, scale).map((text) => h("li.quiet", {}, text))];
  return h("div.lane", { key },
    laneName(lane, isListed, toggle),
    svg("svg", { role: "group", "aria-label": `${lane.session}: use the arrow keys` },
      backdrop(lane, scale), lane.schedules > 1 && !lane.past_buckets.length && labels(marks, scale), marks.map((mark) => link(mark, mark === stop, scale))),
    lines.length > 0 && h("ul.notes", { key: "notes" }, lines),
    isListed && list(lane, [...past, ...coming]),
  );
}

/** Above the line, where no other mark can cover them. */
function raiseCrowdedFailures(marks, scale) {
  for (const mark of marks.filter(({ name, kind }) => name && FAILURES.includes(kind))) {
    if (marks.some((other) => other !== mark && Math.abs(scale.px(other.atMs) - scale.px(mark.atMs)) < MARK_PX)) mark.y = TOP_PX;
  }
}

/** Each lane is one stop for Tab. The arrows, Home and End go through its marks. */
export function moveAlongLane(event) {
  const mark = event.target.closest("svg a");
  if (!mark || event.altKey || event.ctrlKey || event.metaKey) return;
  const marks = [...mark.closest(".lane").querySelectorAll("svg a")];
  const place = marks.indexOf(mark);
  const to = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: marks.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  marks[to]?.focus();
}

function laneName({ session, shared, schedules, names }, isListed, toggle) {
  const href = shared ? `#/?${new URLSearchParams({ session })}` : scheduleUrl(session);
  const members = schedules > 0 && schedules <= 3 && names.length === schedules ? names.join(", ") : count(schedules, "schedule");
  return h("div.who", {},
    h("div", {}, h("a.name", { href }, session), (shared || schedules !== 1) && h("div.quiet", {}, shared || schedules ? members : "no longer scheduled")),
    h("button.plain", { type: "button", "aria-expanded": String(isListed), "aria-label": `List ${session}`, onclick: () => toggle(session) }, "List"),
  );
}

function pastMark(record, lane) {
  const kind = kindOf(record);
  const isUrgent = FAILURES.includes(kind) || isOpen(record);
  const y = lane.past_buckets.length ? TOP_PX : record.state ? MIDDLE_PX : BELOW_PX;
  const lengthMs = record.state === "running" ? now() - startMs(record) : record.duration_ms;
  return { key: record.id, name: record.schedule, href: at`#/run/${record.id}`, kind, atMs: startMs(record), lengthMs, y, isUrgent, text: summary(record) };
}

function comingMark({ schedule, at_ms, expected_ms, fate, reason, start_ms, behind = [] }) {
  const others = behind.map((name) => (name === schedule ? "its own last run" : name)).join(", ");
  const why = { coalesced: ", as a newer one takes its place", missed: ", having waited too long" }[reason] ?? "";
  const waits = `would wait${start_ms ? ` ${duration(start_ms - at_ms)}` : ""}${others && ` for ${others}`}`;
  const words = !fate ? "due" : fate === "waits" ? waits : `would be ${fate}${others && ` behind ${others}`}${why}`;
  const text = `${exact(at_ms)}: ${words}${expected_ms == null ? "" : `; usually takes ${duration(expected_ms)}`}`;
  const runs = !fate || start_ms;
  const mark = { key: `${schedule} ${at_ms}`, name: schedule, href: scheduleUrl(schedule), atMs: at_ms, barMs: start_ms, lengthMs: runs && expected_ms, text };
  return { ...mark, kind: fate ? "overlap" : "coming", y: fate ? BELOW_PX : MIDDLE_PX };
}

function bucketMark({ index, count: all, failed, dropped, waits }, isComing, lane, scale, zoomUrl) {
  const atMs = scale.from_ms + index * scale.bucket_ms;
  const most = Math.max(...(isComing ? lane.coming_buckets : lane.past_buckets).map((bucket) => bucket.count));
  const parts = isComing
    ? [`${number(all)} due`, dropped && `${number(dropped)} would be dropped`, waits && `${number(waits)} would wait`]
    : [count(all, "record"), failed && `${number(failed)} failed`, dropped && `${number(dropped)} missed or refused`];
  return {
    key: `${isComing} ${index}`,
    href: zoomUrl(atMs, scale.bucket_ms, lane),
    kind: isComing ? "coming" : failed ? "failed" : dropped ? "missed" : "completed",
    sign: isComing ? (dropped || waits) && "overlap" : dropped && "missed",
    atMs,
    height: 5 + (12 * all) / most,
    text: `${duration(scale.bucket_ms)} from ${exact(atMs)}: ${parts.filter(Boolean).join(", ")}. Zoom in`,
  };
}

function link(mark, isTabStop, scale) {
  const attributes = { key: mark.key, href: mark.href, tabindex: isTabStop ? 0 : -1, "aria-label": mark.name ? `${mark.name}, ${mark.text}` : mark.text };
  return svg("a", attributes, mark.height ? bucketShapes(mark, scale) : markShapes(mark, scale));
}

function markShapes({ kind, atMs, barMs = atMs, lengthMs, y }, scale) {
  const barY = y === TOP_PX ? y : MIDDLE_PX;
  return [
    barMs > atMs && svg("line", { class: "waiting", x1: scale.x(atMs), x2: scale.x(barMs), y1: y, y2: barY + 5 }),
    lengthMs > 0 && svg("rect", { class: `bar ${kind}`, ...scale.box(barMs, barMs + lengthMs), y: barY - 5, height: 10, rx: 2 }),
    svg("svg", { x: scale.x(atMs), y }, svg("circle", { class: "target", r: 7 }), shape(kind)),
  ];
}

function bucketShapes({ kind, sign, atMs, height }, scale) {
  const { bucket_ms } = scale;
  return [
    svg("rect", { class: "target", ...scale.box(atMs, atMs + bucket_ms), y: 19, height: 31 }),
    svg("rect", { class: `bucket ${kind}`, ...scale.box(atMs + bucket_ms * 0.1, atMs + bucket_ms * 0.9), y: FLOOR_PX - height, height, rx: 1 }),
    sign && svg("svg", { class: "small", x: scale.x(atMs + bucket_ms / 2), y: BELOW_PX }, shape(sign)),
  ].filter(Boolean);
}

/** Names above the marks, wherever one fits over its own marks alone and is not the one before. */
function labels(marks, scale) {
  let [freePx, last] = [0, null];
  const fitting = marks.filter(({ name, atMs, barMs = atMs, lengthMs, y }) => {
    const [leftPx, widthPx] = [scale.px(barMs) - 4, name?.length * LETTER_PX];
    if (!name || (y !== MIDDLE_PX && !lengthMs) || name === last || leftPx + 4 < freePx || leftPx + widthPx > scale.widthPx) return false;
    const isUnder = (other) => scale.px(other.atMs) >= leftPx && scale.px(other.atMs) < leftPx + widthPx;
    if (marks.some((other) => isUnder(other) && (other.y === TOP_PX || (other.y === MIDDLE_PX && other.name !== name)))) return false;
    [freePx, last] = [leftPx + widthPx + 12, name];
    return true;
  });
  return svg("g", { key: "labels", "aria-hidden": "true" }, fitting.map(({ name, atMs, barMs = atMs }) => svg("text", { x: scale.x(barMs), dx: scale.px(barMs) > 8 ? -3 : 3, y: TOP_PX + 4 }, name)));
}

function backdrop(lane, scale) {
  const rule = (ms, kind) => svg("line", { class: kind, x1: scale.x(ms), x2: scale.x(ms), y2: "100%" });
  const unknown = (from, until) => until > from && svg("line", { class: "unknown-span", x1: scale.x(from), x2: scale.x(until), y1: "50%", y2: "50%" });
  return svg("g", { key: "backdrop" },
    svg("rect", { class: "future", ...scale.box(now(), scale.until_ms), height: "100%" }),
    unknown(scale.from_ms, Math.min(lane.from_ms, scale.until_ms)),
    lane.coverage.left_out > 0 && unknown(Math.max(now(), scale.from_ms), scale.until_ms),
    scale.ticks.map((ms) => rule(ms, "grid")),
    scale.hasNow && rule(now(), "now"),
  );
}

/** Who failed, and who would collide with whom. */
function troubles(lane, past, isListed) {
  const failures = past.filter((mark) => FAILURES.includes(mark.kind));
  const failed = Math.max(failures.length, lane.past_buckets.reduce((sum, bucket) => sum + (bucket.failed ?? 0), 0));
  const latest = [...new Map(failures.map((mark) => [mark.name, mark])).values()];
  const most = isListed ? Infinity : NAMED;
  const names = latest.slice(0, most).map(({ name, href }, n) => [n > 0 && ", ", h("a", { href }, name)]);
  const isSample = latest.length > most || (lane.schedules > latest.length && failed > failures.length);
  return [
    failed > 0 && h("li", {}, h("span.failed", {}, count(failed, "failure")), isSample ? ", among them " : ": ", names),
    ...lane.collisions.slice(0, most).map(({ words, fate, times, first_ms }) =>
      h("li", {}, h(fate === "waits" ? "span" : "span.missed", {}, words), h("span.quiet", {}, times > 1 ? ` · ${number(times)} times, from ` : " · ", moment(first_ms)))),
    lane.collisions.length > most && h("li.quiet", {}, "The list has more collisions."),
  ].filter(Boolean);
}

/** What the lane cannot show. */
function limits({ from_ms, schedules, coverage }, scale) {
  const { until_ms, idle_at_ms, left_out, unmeasured, steps } = coverage;
  return [
    from_ms > scale.from_ms && `History is not complete before ${moment(from_ms)}: older records are deleted.`,
    until_ms && (until_ms < scale.from_ms ? "There is too much to check for collisions: zoom in." : `Checked for collisions only until ${moment(until_ms)}: zoom in for more.`),
    idle_at_ms && "The forecast starts near this window, with the session idle.",
    left_out && `More may be due: ${count(left_out, "schedule")} could not be forecast. Of a stored entry among them, only the next occurrence is counted.`,
    unmeasured && schedules > 1 && `The forecast has no duration for ${count(unmeasured, "schedule")} that ${unmeasured === 1 ? "has" : "have"} not run yet.`,
    steps && `The forecast leaves out ${count(steps, "pipeline step")}.`,
  ].filter(Boolean);
}

function list(lane, marks) {
  const isPart = lane.past_buckets.length > 0 || lane.coming_buckets.length > 0;
  return h("ul.marks", { key: "marks" },
    marks.toSorted((a, b) => a.atMs - b.atMs).map(({ key, name, href, kind, text }) =>
      h("li", { key }, svg("svg", { class: "glyph", viewBox: "-6 -6 12 12", "aria-hidden": "true" }, shape(kind)), h("span", {}, h("a", { href }, name), " ", text))),
    (isPart || !marks.length) && h("li.quiet", { key: "end" }, isPart ? "These are only some: zoom in for the rest." : "Nothing to list in this window."),
  );
}
