// Running a pipeline's past occurrences again: one, or a range. And the backfills that result.

import { actionButton } from "./action.js";
import { at, send } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { MINUTE_MS, count, duration, exact, moment, number } from "./format.js";
import { isOpen, kindOf, outcome } from "./outcomes.js";
import { options } from "./parts.js";

const MAX_NAMED = 6;

const run = (name, request) => send("POST", at`timetable/${name}/run`, request);
const queued = (record) => (record.id ? `${count(record.occurrences.length, "occurrence")} of ${record.schedule} will run` : "Nothing was left to run");

function named(names) {
  const more = names.length - MAX_NAMED;
  return new Intl.ListFormat("en-GB").format(more > 1 ? [...names.slice(0, MAX_NAMED), `${more} more`] : names);
}

function stepsAfter(name, steps) {
  const found = new Set([name]);
  for (const step of steps) if (step.after?.some((upstream) => found.has(upstream))) found.add(step.name);
  return [...found].slice(1);
}

/** Show a cell of the grid. Run it again if the user asks for that. */
export async function askAboutCell({ name, after = [], after_on }, { scheduled_for, on_schedule, cells }, steps) {
  const { record, runs } = cells.get(name) ?? {};
  const later = stepsAfter(name, steps);
  const unmet = after_on === "success" ? after.filter((upstream) => cells.get(upstream)?.record.state !== "completed") : [];
  const verb = runs ? "Run again" : "Run";
  const [isBusy, choices] = [record && isOpen(record), later.length ? [["only", `${verb} alone`, ""], ["on", `${verb} and go on`]] : [["only", verb]]];
  const answer = await ask({
    title: name,
    body: [
      h("p.quiet", {}, exact(scheduled_for), record?.duration_ms != null && ` · took ${duration(record.duration_ms)}`, runs > 1 && ` · the latest of ${runs} runs`),
      h("p", {}, record ? outcome(record) : "It has no record of this occurrence."),
      record && h("p", {}, h("a", { href: at`#/run/${record.id}` }, record.ticket ? "Open the run" : "Open the record")),
      !isBusy && later.length > 0 && `Going on gives ${named(later)} their turn too.`,
      !isBusy && unmet.length > 0 && h("p.notice", {}, `This occurrence has no completed run of ${named(unmet)}, and the step would run without one.`),
      !isBusy && !on_schedule && h("p.notice", {}, "This is not one of the schedule's times, so the new run is for now, in a column of its own."),
    ],
    choices: isBusy ? [] : choices,
    decline: "Close",
  });
  if (!answer) return null;
  const only = answer.choice === "only";
  return on_schedule ? queued(await run(name, { at: scheduled_for, only })) : `${name}: ${(await run(name, { only })).words}`;
}

/** As a `datetime-local` input holds it. */
function localText(instant) {
  const date = new Date(instant);
  return new Date(date - date.getTimezoneOffset() * MINUTE_MS).toISOString().slice(0, 16);
}

/** The occurrences on screen, from the first step that failed in any of them. */
function proposal({ steps, occurrences }) {
  const hasFailed = ({ name }) => occurrences.some(({ cells }) => cells.has(name) && ["failed", "unknown", "missed"].includes(kindOf(cells.get(name).record)));
  const [until, since] = [0, -1].map((index) => occurrences.length && localText(occurrences.at(index).scheduled_for));
  return { step: (steps.find(hasFailed) ?? steps[0]).name, since, until, failed: "yes", only: "" };
}

function askForRange(steps, given, problem) {
  const select = (name, labels) => h("select", { name }, options(labels, given[name]));
  const instant = (name) => h("input", { name, type: "datetime-local", required: true, value: given[name] || null });
  return ask({
    title: "Run a range again",
    body: [
      problem && h("p.notice", { role: "alert" }, problem),
      field("Step", h("select", { name: "step" }, steps.map(({ name }) => h("option", { value: name, selected: name === given.step }, name)))),
      field("From", instant("since")),
      field("Through", instant("until")),
      field("Occurrences", select("failed", { yes: "Those in which this step did not complete", "": "All of them" })),
      field("Later steps", select("only", { "": "Run them too", yes: "Leave them as they are" })),
    ],
    choices: [["count", "Count them"]],
  });
}

/** Ask for a range until its dry run finds something, and that is confirmed. */
export async function runRange(pipeline) {
  let [given, problem] = [proposal(pipeline), null];
  while ((given = await askForRange(pipeline.steps, given, problem))) {
    const [since, until] = [new Date(given.since), new Date(Date.parse(given.until) + MINUTE_MS - 1)];
    const request = { since, until, failed: Boolean(given.failed), only: Boolean(given.only) };
    let occurrences, steps;
    try {
      ({ occurrences = [], steps = [] } = await run(given.step, { ...request, dry_run: true }));
      problem = occurrences.length ? null : `Every occurrence of ${given.step} in this range has completed, or runs or waits now. If a later step failed, choose that one.`;
    } catch (error) {
      if (![400, 404, 409, 410, 422].includes(error.status)) throw error;
      problem = error.message;
    }
    if (problem) continue;
    const [first, last] = [occurrences[0], occurrences.at(-1)];
    const isConfirmed = await ask({
      title: `Run ${count(occurrences.length, "occurrence")} of ${given.step}?`,
      body: [
        first === last ? `It is that of ${moment(first)}.` : `They are from ${moment(first)} through ${moment(last)}, and run one at a time, oldest first.`,
        steps.length ? `Each goes on to ${named(steps)}.` : "No later step runs.",
        given.step !== pipeline.root.name && "The steps before it do not run again, even where they did not complete.",
      ],
      choices: [["run", `Run ${count(occurrences.length, "occurrence")}`]],
    });
    // Bounded by what was counted, so that an occurrence which has come due since is not among them.
    return isConfirmed && queued(await run(given.step, { ...request, since: first, until: last }));
  }
  return null;
}

async function cancel(name, backfills) {
  const what = backfills.length > 1 ? `${backfills.length} backfills` : "the backfill";
  const isConfirmed = await ask({
    title: `Cancel ${what}?`,
    body: "What runs for it is ended, and what waits is dropped. Timed runs go on. A cleanup step may still follow a run that is ended.",
    choices: [["cancel", `Cancel ${what}`, ".danger"]],
    decline: "Keep going",
  });
  if (!isConfirmed) return null;
  await send("POST", at`pipelines/${name}/cancel`);
  return "Cancelled";
}

export function progress({ root, backfills }, refresh) {
  const bar = ({ id, total, left, next_for }) =>
    h("div", { key: id },
      h("p", {}, h("strong", {}, "Backfill"), ` ${number(total - left)} of ${count(total, "occurrence")} done`, h("span.quiet", {}, ` · now at ${moment(next_for)}`)),
      h("progress", { max: total, value: total - left, "aria-label": "Backfill" }));
  return backfills.length > 0 && h("div.card.backfills", { key: "backfills" },
    h("div", {}, backfills.map(bar)),
    actionButton(backfills.length > 1 ? "Cancel all" : "Cancel backfill", () => cancel(root.name, backfills).finally(refresh), { key: "cancel" }));
}
