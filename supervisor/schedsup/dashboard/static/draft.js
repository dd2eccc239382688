// Between a stored entry or a resource and the form's fields, which all hold text.

export const LABELS = {
  name: "Name",
  session: "Session",
  description: "Description",
  prompt: "Prompt",
  payload: "Payload",
  when: "When",
  timezone: "Time zone",
  start: "Start",
  end: "End",
  not_on: "Not on",
  shift: "On a day that is left out",
  dst: "If the clocks skip or repeat its time",
  enabled: "State",
  mode: "Mode",
  overlap: "If its session is busy",
  catch_up: "If its time is missed",
  most_runs: "Most runs to catch up",
  max_delay: "Missed after",
  jitter: "Jitter",
  timeout: "Timeout",
  retries: "Retries",
};

/** The server never sends these back, so in the form they are empty unless they are to be replaced. */
export const PRIVATE = ["prompt", "payload"];

const MAX_DELAY_MS = 300_000; // by default; the jitter is added
const UNITS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };
const MISSED_WAKE_MODES = { skip: "skip", once: "run-once", some: "bounded-catch-up" };
const AS_TYPED = ["session", "description", "when", "timezone", "start", "end", "max_delay", "timeout", "retries"];
const CHOSEN = ["dst", "mode", "overlap"];

/** Exactly, and as the server reads it: 5400000 is "1h30m". */
export function durationText(ms) {
  let rest = ms;
  const parts = Object.entries(UNITS).map(([unit, size]) => {
    const whole = Math.floor(rest / size);
    rest %= size;
    return whole ? whole + unit : "";
  });
  return parts.join("") || "0s";
}

/** A comma alone is left, as in the cron item `* * * * fri,sat`. */
export const calendarItems = (text) => text.split(/[\n;]|, /).map((item) => item.trim()).filter(Boolean);

export function fieldsOfEntry(entry) {
  const text = (key) => String(entry[key] ?? "").trim();
  const [catchUp, isCount] = [text("catch_up").toLowerCase(), /^\d+$/.test(text("catch_up"))];
  return {
    ...Object.fromEntries(["name", "jitter", ...AS_TYPED].map((key) => [key, text(key)])),
    ...Object.fromEntries(CHOSEN.map((key) => [key, text(key).toLowerCase()])),
    not_on: [entry.not_on ?? []].flat().join("\n"),
    shift: text("shift").toLowerCase() || "none",
    enabled: String(entry.enabled ?? true),
    catch_up: isCount ? "some" : catchUp,
    most_runs: isCount ? catchUp : "3",
  };
}

/** A key that is null is left out of a new entry, and removed from a stored one. */
function entryOf(fields) {
  const notOn = calendarItems(fields.not_on);
  return {
    ...Object.fromEntries([...AS_TYPED, ...CHOSEN].map((key) => [key, fields[key].trim() || null])),
    retries: fields.retries ? Number(fields.retries) : null,
    // Empty and not absent, or the config's [defaults] would add a calendar that the preview lacks.
    not_on: notOn,
    shift: notOn.length ? fields.shift : "none",
    enabled: fields.enabled === "true",
    catch_up: fields.catch_up === "some" ? Number(fields.most_runs) : fields.catch_up || null,
  };
}

/** The keys to send: those that differ from the fields `before`, or for a new entry all. */
export function entryChanges(fields, before) {
  const old = before && entryOf(before);
  const changes = Object.entries(entryOf(fields)).filter(([key, value]) => !old || JSON.stringify(value) !== JSON.stringify(old[key]));
  for (const key of PRIVATE) {
    if (fields[`drop_${key}`]) changes.push([key, null]);
    else if (fields[key].trim()) changes.push([key, fields[key]]);
  }
  return Object.fromEntries(changes);
}

export function fieldsOfResource(resource) {
  const { jitterMs, maxAdmissionDelayMs: delayMs, missedWakePolicy: { mode, maxRuns = 3 } } = resource;
  return {
    name: resource.scheduleId,
    session: resource.sessionRef,
    when: resource.cron,
    timezone: resource.timezone,
    enabled: String(resource.enabled),
    overlap: resource.overlapPolicy,
    catch_up: Object.keys(MISSED_WAKE_MODES).find((key) => MISSED_WAKE_MODES[key] === mode),
    most_runs: String(maxRuns),
    jitter: jitterMs ? durationText(jitterMs) : "",
    // The default is shown as none, so that it follows a new jitter and does not cap it.
    max_delay: delayMs === MAX_DELAY_MS + jitterMs ? "" : durationText(delayMs),
  };
}

/** What the form does not show comes from `base`. A key that is undefined is not sent. */
export const resourceOf = (fields, base) => ({
  ...base,
  cron: fields.when,
  timezone: fields.timezone.trim(),
  prompt: fields.prompt.trim() ? fields.prompt : undefined,
  enabled: fields.enabled === "true",
  overlapPolicy: fields.overlap,
  missedWakePolicy: { mode: MISSED_WAKE_MODES[fields.catch_up], maxRuns: fields.catch_up === "some" ? Number(fields.most_runs) : undefined },
  jitterMs: fields.jitter.trim() || undefined,
  maxAdmissionDelayMs: fields.max_delay.trim() || undefined,
});

/** The fields in which `theirs` differs from `before`. One `clashes` if `mine` has yet another value. */
export const theirChanges = (before, theirs, mine) => Object.keys(theirs)
  .filter((name) => theirs[name] !== before[name])
  .map((name) => ({ name, value: theirs[name], clashes: mine[name] !== before[name] && mine[name] !== theirs[name] }));
