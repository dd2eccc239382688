// Creates a stored entry, and edits or deletes a stored entry or a resource.

import { act, actionButton, explain } from "./action.js";
import { ApiError, at, get } from "./api.js";
import { deleteSchedule, unless } from "./deletion.js";
import { h, patch } from "./dom.js";
import { PRIVATE, theirChanges } from "./draft.js";
import { faultsIn } from "./faults.js";
import { formFields } from "./form.js";
import { localZone } from "./format.js";
import { KINDS } from "./kinds.js";
import { conflict, deleted, laterTyping, refusal } from "./notices.js";
import { empty, scheduleUrl, waiting } from "./parts.js";
import { poll } from "./poll.js";
import { previewPanel } from "./preview.js";

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export function editor(root, { signal, name }) {
  const loaded = new AbortController();

  async function view() {
    const [schedule, { sessions }, { zones }] = await Promise.all([name && get(at`timetable/${name}`), get("sessions"), get("zones")]);
    const [source, runnable] = [schedule?.source ?? "stored", sessions.filter((session) => session.runner)];
    if (!KINDS[source] || schedule?.imported_from) return [readOnly(schedule)];
    if (!name && !runnable.length) return [noSessions()];
    return editing(source, name ? await KINDS[source].read(name) : null, formFields(source, runnable, zones), signal);
  }

  async function load() {
    root.replaceChildren(...(await view()));
    loaded.abort();
    root.querySelector("input:enabled:not([type=checkbox])")?.focus();
  }

  poll(AbortSignal.any([signal, loaded.signal]), load, (failure) => patch(root, waiting(failure)));
  patch(root, waiting());
}

const noSessions = () => empty("A schedule needs a session to run in", "Declare one in the config file, then open this page again.",
  h("code.block", {}, '[sessions.repo]\nagent = "claude"'));

const readOnly = ({ name, imported_from }) => empty(`${name} cannot be edited here`,
  imported_from ? ["It is imported from ", h("code", {}, imported_from), ". Edit that file: a reload would undo a change made here."] : "Only stored entries and resources can.",
  h("a", { href: scheduleUrl(name) }, "Back to the schedule"));

/** `stored` is the `{data, etag}` that the edit starts from, or null for a new entry. */
function editing(source, stored, fields, signal) {
  const kind = KINDS[source];
  let exists = Boolean(stored);
  let pristine; // the fields as they would be with nothing to save
  let unanswered = null; // the fields of a save that may have landed
  let needsChoice = false;
  let isSaving = false;
  let isFinished = false;

  const [title, about, preview] = [h("h1"), h("p.quiet"), previewPanel(source)];
  const problem = h("div.problem", { role: "alert", tabindex: -1 });
  const submit = h("button.primary");
  const cancel = h("a.button", { onclick: () => (isFinished = true) }, "Cancel");
  const remover = actionButton("Delete", () => explained(remove), { look: ".plain.failed" });
  const onsubmit = (event) => act(event, () => (needsChoice ? problem.focus() : attemptSave()));
  const form = h("form.card", { oninput: showPreview, onsubmit }, fields.element, problem, h("div.actions", {}, submit, cancel, remover));
  const nameOf = () => fields.values().name.trim();

  function showPreview() {
    preview.show(fields.values(), exists ? stored.data : null);
  }

  function draw() {
    fields.adapt(exists ? stored.data : null);
    fields.controls.name.readOnly = isSaving;
    title.textContent = stored ? `Edit ${nameOf()}` : "New schedule";
    about.textContent = aboutText(source, stored?.data);
    submit.textContent = isSaving ? "Saving…" : stored ? "Save" : "Create";
    cancel.href = stored ? scheduleUrl(nameOf()) : "#/";
    submit.disabled = needsChoice;
    remover.hidden = !exists || needsChoice;
    showPreview();
  }

  /** With `isQuestion`, nothing is saved until one of the notice's own buttons is pressed. */
  function say(notice, isQuestion = false) {
    needsChoice = isQuestion;
    problem.replaceChildren(notice ?? "");
    draw();
    if (isQuestion) problem.focus({ preventScroll: true });
    if (notice) problem.scrollIntoView({ block: "nearest" });
  }

  async function attemptSave() {
    if (isSaving || !form.reportValidity()) return null;
    isSaving = true;
    fields.showFaults([]);
    say(null);
    try {
      return await explained(save);
    } finally {
      isSaving = false;
      draw();
    }
  }

  async function save() {
    // If an earlier save has landed, its repeat is only answered, and gives this one its basis.
    if (unanswered && !same(unanswered, fields.values()) && (await hasChangedSince(unanswered))) {
      if (!(await goOnFrom(unanswered, await write(unanswered)))) return null;
    }
    const sent = fields.values();
    const answer = await write(sent);
    if (signal.aborted || same(sent, fields.values())) {
      finish(scheduleUrl(sent.name.trim()));
      return `Saved ${sent.name.trim()}`;
    }
    if (await goOnFrom(sent, answer)) say(laterTyping());
    return null;
  }

  async function write(sent) {
    const earlier = unanswered;
    unanswered = sent;
    const answer = await kind.save(sent, stored, exists).catch((error) => {
      if (!error.isUnanswered) unanswered = error.status === 401 ? earlier : null;
      throw error;
    });
    unanswered = null;
    return answer;
  }

  async function hasChangedSince(sent) {
    if (sent.name.trim() !== nameOf()) return false;
    const latest = await kind.read(nameOf()).catch(unless(404));
    return Boolean(latest) && (!exists || kind.versionOf(latest.data) !== kind.versionOf(stored.data));
  }

  /** Make a save the basis of what has been typed since. False if another edit has come after it. */
  async function goOnFrom(sent, answer) {
    if (!stored) history.replaceState(history.state, "", at`#/edit/${nameOf()}`);
    [exists, stored, pristine] = [true, { data: answer, etag: answer.etag }, sent];
    for (const name of privateFields(sent)) if (fields.values()[name] === sent[name]) fields.set(name, "");
    const latest = await kind.read(nameOf());
    const isOwn = kind.versionOf(latest.data) === kind.versionOf(answer);
    if (isOwn) rebase(latest);
    else askAbout(latest);
    return isOwn;
  }

  /** Take the values of `latest`, but for the fields that have been changed here too. */
  function rebase(latest) {
    const theirs = kind.fieldsOf(latest.data);
    const changes = theirChanges(pristine, theirs, fields.values());
    for (const { name, value, clashes } of changes) if (!clashes) fields.set(name, value);
    stored = latest;
    pristine = { ...pristine, ...theirs, ...Object.fromEntries(privateFields(pristine).map((name) => [name, ""])) };
    return changes;
  }

  function askAbout(latest, wasDeleting = false) {
    const isNew = kind.createdAt(latest.data) !== kind.createdAt(stored.data);
    const [changes, mine] = [rebase(latest), fields.values()];
    say(conflict({
      isNew,
      changes: changes.map((change) => ({ ...change, shown: fields.shown(change.name, change.value) })),
      replaced: PRIVATE.filter((name) => mine[name]?.trim() || mine[`drop_${name}`]),
      saveMine: wasDeleting ? null : attemptSave,
      takeTheirs() {
        for (const { name, value, clashes } of changes) if (clashes) fields.set(name, value);
        say(null);
        fields.controls.when.focus();
      },
    }), true);
  }

  function remove() {
    return deleteSchedule({ name: nameOf(), source }, stored, finish);
  }

  function finish(hash) {
    isFinished = true;
    if (!signal.aborted) location.hash = hash;
  }

  /** A failure is shown in the form, while that is there to show it. */
  async function explained(step) {
    try {
      return await step();
    } catch (error) {
      if (!(error instanceof ApiError) || signal.aborted) throw error;
      if (exists && error.status === 412) return explained(async () => askAbout(await kind.read(nameOf()), step === remove));
      if (exists && error.status === 404) {
        exists = false;
        return say(deleted(stored.data.locked ? null : attemptSave), true);
      }
      const rest = fields.showFaults(faultsOf(error));
      return say(rest.length ? refusal(rest) : null);
    }
  }

  const blank = { session: fields.controls.session.value, timezone: localZone, dst: "once" };
  for (const [name, value] of Object.entries(kind.fieldsOf(stored?.data ?? blank))) fields.set(name, value);
  pristine = fields.values();
  guard(() => !isFinished && !same(fields.values(), pristine), signal);
  draw();
  // With no room beside the form, the preview follows the fields that it depends on.
  const [page, narrow] = [h("div.editor", {}, form), matchMedia("(max-width: 1000px)")];
  const placePreview = () => (narrow.matches ? fields.controls.when.closest("fieldset") : page).append(preview.element);
  narrow.addEventListener("change", placePreview, { signal });
  placePreview();
  return [h("div.title", {}, h("div", {}, title, about)), page];
}

const privateFields = (fields) => PRIVATE.flatMap((name) => [name, `drop_${name}`]).filter((name) => name in fields);

function aboutText(source, stored) {
  if (!stored) return "A stored entry: a prompt or a payload, sent to a session at the times that you choose.";
  const kind = `${source === "stored" ? "A stored entry" : "A resource"}. Changes apply from the next run.`;
  return stored.locked ? `${kind} What it runs, and with what authority, was set by the command line or the library, and is kept.` : kind;
}

function faultsOf(error) {
  if (error.status === 412 || error.code === "schedule_exists") return [["name", "Another schedule has this name."]];
  if (error.status === 401 || error.isUnanswered) return [[undefined, `${explain(error)} The form is as you left it.`]];
  return faultsIn(error.message);
}

/** Ask before an edit is left behind, whether for another site or for another view. */
function guard(isUnsaved, signal) {
  addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault(), { signal });
  window.navigation?.addEventListener("navigate", (event) => {
    if (event.hashChange && event.cancelable && isUnsaved() && !confirm("Leave without saving your changes?")) event.preventDefault();
  }, { signal });
}
