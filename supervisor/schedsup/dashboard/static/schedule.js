// One schedule: what it is, how it has gone, and what can be done to it.

import { actionButton } from "./action.js";
import { at, get, send } from "./api.js";
import { costOf } from "./cost.js";
import { deleteSchedule } from "./deletion.js";
import { h, patch } from "./dom.js";
import { capital, countdown, duration, exact, moment, noNextTime } from "./format.js";
import { historyOf } from "./history.js";
import { SOURCES, factList, waiting } from "./parts.js";
import { pauseButton, pauseWords } from "./pause.js";
import { pipelineLink } from "./pipeline.js";
import { plots } from "./plots.js";
import { poll } from "./poll.js";

const OVERLAPS = { skip: "Skip", "queue-one": "Wait, one at most", reject: "Refuse" };
const JOB_TERMS = {
  command: "Command", python: "Function", url: "POST to", agent: "Agent", model: "Model",
  precheck: "Precheck", input: "Input", verify: "Verify", cwd: "Folder", user: "User",
};
const CATCH_UPS = { skip: "Skip", once: "Run once", all: "Run them all" };

export function schedulePage(root, { signal, name }) {
  let schedule, status; // `schedule` is null once it is removed
  const runs = historyOf(name, () => refresh());
  const cost = costOf(name);

  async function load() {
    const find = get(at`timetable/${name}`).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
    [schedule, status] = await Promise.all([find, status ?? get("status"), runs.load()]);
    if (schedule) await cost.load(schedule);
  }

  function drawRemoved() {
    patch(root,
      h("div.title", {}, h("div", {}, h("h1", {}, name, h("span.tag", {}, "Removed")), h("p.quiet", {}, "It is no longer scheduled. Its runs are kept until they age out."))),
      runs.drawOpen(),
      h("div.plots", { key: "plots" }, plots(runs.records())),
      runs.draw(),
    );
  }

  function draw(failure) {
    if (schedule === undefined || failure?.status === 404) return patch(root, waiting(failure));
    if (!schedule) return drawRemoved();
    const isEditable = ["resource", "stored"].includes(schedule.source) && !schedule.imported_from;
    const action = (label, perform, look) => actionButton(label, () => perform(schedule).finally(refresh), { look });
    const [off, why] = schedule.enabled ? [] : pauseWords(schedule);
    patch(root,
      h("div.title", {},
        h("div", {}, h("h1", {}, name, off && h("span.tag", {}, off.split(" ")[0])),
          schedule.about && h("p", {}, schedule.about),
          h("p.quiet", {}, capital(schedule.description), " · ", h("code", {}, schedule.when), ` · ${schedule.timezone}`)),
        h("div.actions", {},
          pipelineLink(schedule),
          isEditable && h("a.button", { key: "edit", href: at`#/edit/${name}` }, "Edit"),
          (isEditable || schedule.source === "self") && action("Delete", deleteSchedule),
          !schedule.disabled_in_import && pauseButton(schedule, refresh),
          action("Run now", runNow, ".primary")),
      ),
      off && h("p.notice", { key: "off" }, h("strong", {}, off), ` · ${why}`),
      schedule.attention && schedule.attention.cause !== "paused" && h("p.notice.bad", { key: "attention" }, capital(schedule.attention.words)),
      runs.drawOpen(),
      h("div.card", { key: "facts" }, facts(schedule), jobFacts(schedule.job), h("p.origin.quiet", {}, origin(schedule, status))),
      h("div.plots", { key: "plots" }, plots(runs.records())),
      runs.draw(),
      cost.draw(),
    );
  }

  const refresh = poll(signal, load, draw);
  draw();
}

async function runNow({ name }) {
  const record = await send("POST", at`timetable/${name}/run`);
  return record.disposition === "admitted" ? "Started" : capital(record.words);
}

function facts(schedule) {
  const { enabled, next_at, session, runner, catch_up, timeout_ms, retries, jitter_ms, max_delay_ms } = schedule;
  return factList({
    Next: enabled && next_at ? [countdown(next_at), h("div.quiet", {}, (jitter_ms ? exact : moment)(next_at))] : noNextTime(schedule),
    Source: SOURCES[schedule.source],
    Session: [h("a", { href: `#/timeline?${new URLSearchParams({ search: session })}` }, session), h("div.quiet", {}, runner)],
    Mode: schedule.has_prompt && capital(schedule.mode),
    "If busy": OVERLAPS[schedule.overlap],
    "If missed": [CATCH_UPS[catch_up] ?? `Run up to ${catch_up}`, h("div.quiet", {}, `when over ${duration(max_delay_ms)} late`)],
    Timeout: timeout_ms && duration(timeout_ms),
    Retries: retries,
    "Stale after": schedule.expect_within_ms && duration(schedule.expect_within_ms),
    "Slow after": schedule.warn_after_ms && duration(schedule.warn_after_ms),
    Jitter: jitter_ms && [`Up to ${duration(Math.min(jitter_ms, max_delay_ms))}`, jitter_ms > max_delay_ms && h("div.quiet", {}, `${duration(jitter_ms)}, capped by Missed after`)],
  });
}

function jobFacts(job = {}) {
  const shown = Object.entries(JOB_TERMS).map(([key, term]) => [term, job[key] && h("code", {}, job[key])]);
  return factList({ ...Object.fromEntries(shown), "Set, but not shown": job.withheld?.join(", ") }, ".job");
}

function origin({ source, session, enabled, paused, imported_from, disabled_in_import }, { config }) {
  if (imported_from) return [`Imported, so a reload would undo an edit made here. To ${disabled_in_import ? "enable or change" : "change"} it, edit `, h("code", {}, imported_from), "."];
  if (source === "resource") return "Its prompt is private: it can be replaced here, but not read.";
  if (source === "self") return `A run in the session ${session} scheduled this for itself.`;
  if (source === "stored") return "A stored entry. Its prompt and payload are private: they are never shown here.";
  if (source === "code") return "Read-only here. It is defined by the program that runs schedsup.";
  return [`Read-only here. To ${enabled || paused ? "change" : "enable or change"} it, edit `, config ? h("code", {}, config) : "the config file", "."];
}
