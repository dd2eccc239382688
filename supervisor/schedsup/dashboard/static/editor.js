// Creates, edits and deletes a resource.

import { act } from "./action.js";
import { ApiError, at, get, getResource, send } from "./api.js";
import { confirmDeletion } from "./dialog.js";
import { h, patch } from "./dom.js";
import { LABELS, fieldsOf, resourceOf, theirChanges, tidyCron } from "./draft.js";
import { formFields } from "./form.js";
import { localZone } from "./format.js";
import { button, empty, scheduleUrl, waiting } from "./parts.js";
import { poll } from "./poll.js";
import { previewPanel } from "./preview.js";

export function editor(root, { signal, name }) {
  const loaded = new AbortController();

  async function load() {
    const [stored, { sessions }, { zones }] = await Promise.all([name && getResource(name), get("sessions"), get("zones")]);
    const runnable = sessions.filter((session) => session.runner);
    loaded.abort();
    root.replaceChildren(...(stored || runnable.length ? editing(stored, runnable, zones, signal) : [noSessions()]));
    root.querySelector("input:enabled")?.focus();
  }

  poll(AbortSignal.any([signal, loaded.signal]), load, (failure) => patch(root, waiting(failure)));
  patch(root, waiting());
}

const noSessions = () => empty("A schedule needs a session to send its prompt to", "Declare one in the config file, then open this page again.",
  h("code.block", {}, '[sessions.repo]\nagent = "claude"'));

function editing(stored, sessions, zones, signal) {
  const name = stored?.data.scheduleId;
  let exists = Boolean(stored);
  let isFinished = false;
  const preview = previewPanel();
  const problem = h("div.problem", { role: "alert" });
  const onsubmit = (event) => attempt(event, save);
  const form = h("form.card", { oninput: changed, onsubmit },
    formFields(stored?.data, sessions, zones),
    problem,
    h("div.actions", {},
      h("button.primary", {}, stored ? "Save" : "Create"),
      h("a.button", { href: stored ? scheduleUrl(name) : "#/", onclick: () => (isFinished = true) }, "Cancel"),
      stored && button("Delete", (event) => attempt(event, remove), ".plain.failed")),
  );
  const controls = [...form.querySelectorAll("[name]")];
  const values = () => Object.fromEntries(controls.map((control) => [control.name, control.value]));

  function changed() {
    const { cron, timezone, missed } = values();
    form.elements.maxRuns.disabled = form.elements.maxRuns.parentNode.hidden = missed !== "bounded-catch-up";
    preview.show(tidyCron(cron), timezone.trim());
  }

  async function save() {
    const schedule = resourceOf(values(), stored?.data);
    if (exists) await send("PUT", at`schedules/${name}`, { expectedRevision: stored.data.revision, schedule }, stored);
    else await send("POST", "schedules", { schedule });
    finish(scheduleUrl(schedule.scheduleId));
    return `Saved ${schedule.scheduleId}`;
  }

  async function remove() {
    if (!(await confirmDeletion(name))) return null;
    await send("DELETE", at`schedules/${name}`, { expectedRevision: stored.data.revision }, stored).catch((error) => {
      if (error.status !== 404) throw error;
    });
    finish("#/");
    return `Deleted ${name}`;
  }

  function finish(hash) {
    isFinished = true;
    location.hash = hash;
  }

  function attempt(event, change) {
    return act(event, () => {
      problem.replaceChildren();
      return change().catch(async (error) => {
        if (!(error instanceof ApiError)) throw error;
        problem.replaceChildren(await explain(error));
        problem.scrollIntoView({ block: "nearest" });
      });
    });
  }

  function explain({ status, message, isUnanswered }) {
    if (status === 412) return rebase();
    if (status !== 404 || !exists) return h("div.notice.bad", {}, h("p", {}, message), isUnanswered && h("p", {}, "The form is as you left it: try again."));
    exists = false;
    Object.assign(form.elements.prompt, { required: true, placeholder: "" });
    return deletion();
  }

  // Take the other edit's values, but for the fields that this one has changed too.
  async function rebase() {
    const latest = await getResource(name);
    const changes = theirChanges(stored.data, latest.data, values());
    for (const { name, value, clashes } of changes) if (!clashes) form.elements[name].value = value;
    const isNew = latest.data.createdAt !== stored.data.createdAt;
    stored = latest;
    changed();
    const shown = ({ name, value }) => [...(form.elements[name].options ?? [])].find((option) => option.value === value)?.text ?? value;
    return conflict(changes.map((change) => ({ ...change, shown: shown(change) })), values().prompt.trim() !== "", isNew);
  }

  const start = fieldsOf(stored?.data ?? { sessionRef: sessions[0].id, timezone: localZone });
  for (const control of controls) control.value = start[control.name] ?? "";
  const untouched = JSON.stringify(values());
  guard(() => !isFinished && JSON.stringify(values()) !== untouched, signal);
  changed();

  const about = stored ? "Changes apply from the next run." : "A prompt, sent to a session on a cron schedule.";
  return [
    h("div.title", {}, h("div", {}, h("h1", {}, stored ? `Edit ${name}` : "New schedule"), h("p.quiet", {}, about))),
    h("div.editor", {}, form, preview.element),
  ];
}

/** Ask before an edit is left behind, whether for another site or for another view. */
function guard(isUnsaved, signal) {
  addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault(), { signal });
  window.navigation?.addEventListener("navigate", (event) => {
    if (event.hashChange && event.cancelable && isUnsaved() && !confirm("Leave without saving your changes?")) event.preventDefault();
  }, { signal });
}

function conflict(changes, replacesPrompt, isNew) {
  const [clashing, taken] = [true, false].map((clashes) => changes.filter((change) => change.clashes === clashes));
  const list = (some, verb) => h("ul", {}, some.map(({ name, shown }) => h("li", {}, LABELS[name], verb, h("strong", {}, shown))));
  return h("div.notice", {},
    h("p", {}, h("strong", {}, `This schedule was ${isNew ? "deleted and created again" : "changed"} while you were editing it.`)),
    clashing.length > 0 && [h("p", {}, "Saving puts your values in place of these:"), list(clashing, " is now ")],
    taken.length > 0 && [h("p", {}, "The form has taken these changes:"), list(taken, ": ")],
    !changes.length && h("p", {}, "The change is to its prompt, or to something else that this form does not show."),
    replacesPrompt && h("p", {}, "Saving replaces its prompt, which may have changed too."),
    h("p", {}, "Nothing of yours was applied or lost. Check the form, then try again."),
  );
}

const deletion = () => h("div.notice", {},
  h("p", {}, h("strong", {}, "This schedule was deleted while you were editing it.")),
  h("p", {}, "To create it again from this form, give it a prompt and save."));
