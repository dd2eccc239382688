// Pausing and resuming: one schedule, or all that a search finds.

import { actionButton, toast } from "./action.js";
import { send } from "./api.js";
import { now } from "./clock.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { count, localZone, moment, number } from "./format.js";
import { options } from "./parts.js";

const ENDS = { "1h": "In 1 hour", "4h": "In 4 hours", "1d": "In 1 day", "7d": "In 7 days", at: "At a time…", never: "When it is resumed" };
// With a reason, a resource is paused and not edited, so the pause outlasts a reload of its file.
const NO_REASON = "from the dashboard";

/** The `enabled = false` of a config, an imported file or a program can be changed only there. */
const canResume = ({ paused, source, disabled_in_import }) => !disabled_in_import && (paused || ["resource", "stored"].includes(source));

/** [what and until when, why], of a schedule that is not enabled. */
export function pauseWords({ paused, disabled_until, disabled_reason, source }) {
  const what = paused || disabled_reason ? "Paused" : "Disabled";
  const byDefinition = source === "self" ? "as its creator is" : "in its definition";
  return [disabled_until ? `${what} until ${moment(disabled_until)}` : what, disabled_reason ?? (paused ? "until it is resumed" : byDefinition)];
}

/** Pause or Resume, whichever applies; nothing if neither does. */
export function pauseButton(schedule, refresh, attributes = {}) {
  const { name, enabled } = schedule;
  if (!enabled && !canResume(schedule)) return null;
  const label = enabled ? "Pause" : "Resume";

  async function perform() {
    const terms = enabled ? await askToPause(name) : {};
    if (!terms) return;
    await send("POST", enabled ? "disable" : "enable", { names: name, ...terms });
    refresh();
    return `${label}d ${name}`;
  }

  return actionButton(label, perform, { key: "pause", ...attributes });
}

/** For the `matched` schedules that the board's `filters` find. */
export function pauseAllButtons(filters, matched, refresh) {
  const what = count(matched, "schedule");
  const found_by = Object.fromEntries(Object.entries(filters).filter(([, value]) => value));

  const perform = (verb, done, question) => async () => {
    const terms = await question();
    if (!terms) return;
    try {
      const { changed, matched: seen } = await switchAll(verb, done, { names: "*", found_by, ...terms });
      return `${done} ${changed === seen ? "" : `${number(changed)} of `}${count(seen, "schedule")}`;
    } finally {
      refresh();
    }
  };

  return [
    actionButton("Pause all", perform("disable", "Paused", () => askToPause(what))),
    actionButton("Resume all", perform("enable", "Resumed", () => askToResume(what))),
  ];
}

// The server looks at a thousand names for each request.
async function switchAll(verb, done, request) {
  const total = { matched: 0, changed: 0 };
  for (;;) {
    const page = await send("POST", verb, request);
    total.matched += page.matched;
    total.changed += page.changed;
    if (!page.next) return total;
    toast(`${done} ${number(total.changed)} so far. Keep this tab open.`);
    request = { ...request, after: page.next, until: page.until };
  }
}

/** Null if the user declines, or else {reason, until}. */
async function askToPause(what) {
  const time = h("input", { type: "datetime-local", name: "time", required: true, disabled: true });
  time.oninput = () => time.setCustomValidity(new Date(time.value) <= now() ? "Choose a time that is still to come." : "");
  const timeField = Object.assign(field("Time", time, `In ${localZone}`), { hidden: true });
  const onchange = ({ target }) => (time.disabled = timeField.hidden = target.value !== "at");
  const answer = await ask({
    title: `Pause ${what}?`,
    body: [
      "A run in progress goes on. What falls due meanwhile does not count as missed.",
      field("Reason", h("input", { name: "reason", maxlength: 200, autocomplete: "off" }), "Shown to whoever finds it paused"),
      field("Ends", h("select", { name: "end", onchange }, options(ENDS, "1h"))),
      timeField,
    ],
    choices: [["pause", "Pause"]],
  });
  if (!answer) return null;
  const until = answer.end === "at" ? new Date(answer.time).toISOString() : answer.end;
  return { reason: answer.reason.trim() || NO_REASON, until: until === "never" ? undefined : until };
}

async function askToResume(what) {
  const body = "This lifts every pause among them, whoever made it, and enables the resources and stored entries that are disabled.";
  return (await ask({ title: `Resume ${what}?`, body, choices: [["resume", "Resume"]] })) && {};
}
