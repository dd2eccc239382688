// Between a resource and the editor's fields, which all hold text.

export const LABELS = {
  scheduleId: "Name",
  sessionRef: "Session",
  cron: "Cron",
  timezone: "Time zone",
  enabled: "State",
  overlapPolicy: "If its session is busy",
  missed: "If its time is missed",
  maxRuns: "Most runs to catch up",
  jitter: "Jitter, in seconds",
  delay: "Missed after, in seconds",
};

export function fieldsOf(resource) {
  const { scheduleId = "", sessionRef = "", cron = "", timezone, enabled = true, overlapPolicy = "skip" } = resource;
  const { mode = "skip", maxRuns = 3 } = resource.missedWakePolicy ?? {};
  const seconds = (ms) => (ms === undefined ? "" : String(ms / 1000));
  return {
    scheduleId, sessionRef, cron, timezone, overlapPolicy,
    enabled: String(enabled),
    missed: mode,
    maxRuns: String(maxRuns),
    jitter: seconds(resource.jitterMs),
    delay: seconds(resource.maxAdmissionDelayMs),
  };
}

export const tidyCron = (text) => text.trim().replace(/\s+/g, " ");

/** What the form does not show comes from `base`. A key that is undefined is not sent. */
export function resourceOf(fields, base) {
  const ms = (seconds) => (seconds === "" ? undefined : Math.round(seconds * 1000));
  return {
    ...base,
    promptConfigured: undefined,
    scheduleId: fields.scheduleId.trim(),
    sessionRef: fields.sessionRef,
    cron: tidyCron(fields.cron),
    timezone: fields.timezone.trim(),
    prompt: fields.prompt.trim() ? fields.prompt : undefined,
    enabled: fields.enabled === "true",
    overlapPolicy: fields.overlapPolicy,
    missedWakePolicy: { mode: fields.missed, maxRuns: fields.missed === "bounded-catch-up" ? Number(fields.maxRuns) : undefined },
    jitterMs: ms(fields.jitter),
    maxAdmissionDelayMs: ms(fields.delay),
  };
}

/** The fields that somebody else changed. One `clashes` if this edit gives it yet another value. */
export function theirChanges(base, latest, mine) {
  const [before, theirs] = [fieldsOf(base), fieldsOf(latest)];
  return Object.keys(before)
    .filter((name) => theirs[name] !== before[name])
    .map((name) => ({ name, value: theirs[name], clashes: mine[name] !== before[name] && mine[name] !== theirs[name] }));
}
