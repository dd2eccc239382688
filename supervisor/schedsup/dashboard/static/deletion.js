// Deletes a schedule, and if the user wishes cancels the run that would outlive it.

import { at, get, send } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { KINDS } from "./kinds.js";
import { scheduleUrl } from "./parts.js";

/** A handler for `catch` that lets these statuses pass. */
export const unless = (...statuses) => (error) => {
  if (!statuses.includes(error.status)) throw error;
};

const openRuns = async (name) => (await get("runs", { schedule: name, state: "running" }).catch(unless(404)))?.runs ?? [];

/**
 * Ask, and delete. Resolves to what happened, in words, or to null if the user keeps it.
 * It is refused if the schedule is no longer `stored`, which by default is as it was when asked.
 * It then goes to the list, or while a run is open to the removed schedule's page.
 */
export async function deleteSchedule({ name, source }, stored, goTo = (hash) => (location.hash = hash)) {
  const kind = KINDS[source];
  const [[running], read] = await Promise.all([openRuns(name), stored ?? kind?.read(name).catch(unless(404))]);
  const answer = await question(name, running);
  if (!answer) return null;
  if (!kind) await send("DELETE", at`timetable/${name}`).catch(unless(404));
  else if (read) await kind.remove(name, read).catch(unless(404));
  // Only now, so that nothing can start in a cancelled run's place.
  const left = await openRuns(name);
  goTo(left.length ? scheduleUrl(name) : "#/");
  if (!left.length) return `Deleted ${name}`;
  if (answer.choice !== "cancel") return `Deleted ${name}. Its run goes on.`;
  for (const run of left) await send("POST", at`runs/${run.ticket}/cancel`).catch(unless(404, 409));
  return `Deleted ${name}, and cancelled its run`;
}

const question = (name, running) => ask({
  title: `Delete ${name}?`,
  body: [
    "It will not run again, and its prompt or payload cannot be recovered. Its history is kept.",
    running && h("p.notice", {}, h("strong", {}, "A run is in progress."), " Deleting alone does not stop it."),
  ],
  choices: running ? [["delete", "Delete, let it finish", ""], ["cancel", "Delete and cancel the run", ".danger"]] : [["delete", "Delete schedule", ".danger"]],
  decline: "Keep it",
});
