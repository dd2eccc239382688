// The form's fields: which there are, what they hold, and the faults that are shown beside them.

import { h } from "./dom.js";
import { LABELS, PRIVATE, calendarItems } from "./draft.js";
import { options } from "./parts.js";

const DEFAULT = { "": "The default" };
const MODES = { "read-only": "Read-only", ask: "Ask", auto: "Auto", yolo: "Yolo" };
const OVERLAPS = { skip: "Skip this run", "queue-one": "Wait, one run at most", reject: "Refuse this run" };
const MISSES = { skip: "Skip it", once: "Run once", some: "Catch up on some" };
const SHIFTS = { none: "Skip the run", earlier: "Run on the nearest day before", later: "Run on the nearest day after" };
const DSTS = { once: "Run once", literal: "Follow the clock: no run, or two" };
const TYPED = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

function field(name, tag, attributes, hint, ...children) {
  return h(`div.field.for-${name}`, {},
    h("label", { for: name }, LABELS[name]),
    h(tag, { id: name, name, "aria-describedby": `${name}-fault ${name}-hint`, ...attributes }, children),
    h("p.fault", { id: `${name}-fault` }),
    h("p.quiet", { id: `${name}-hint` }, hint),
  );
}

const input = (name, attributes, hint) => field(name, "input", { ...TYPED, ...attributes }, hint);
const select = (name, labels, hint) => field(name, "select", {}, hint, options(labels));
const group = (title, ...fields) => h("fieldset", {}, h("legend", {}, title), h("div.fields", {}, fields));

function privateField(name, tag, attributes, hint, canDrop) {
  const element = field(name, tag, attributes, hint);
  if (canDrop) element.append(h("label.drop", {}, h("input", { type: "checkbox", name: `drop_${name}` }), `Remove the stored ${name}`));
  return element;
}

function layout(isEntry, sessions, zones) {
  const choices = sessions.map(({ id, name, runner, mode }) => [isEntry ? name : id, `${name} (${runner}, ${mode})`]);
  const whens = isEntry ? "Cron, or every 15m, in 2h, at 2027-03-01 09:00, manual" : "Minute, hour, day, month, weekday";
  const bound = { placeholder: "YYYY-MM-DD, or with a time" };
  return [
    group("What",
      input("name", { required: true }, "Letters, digits and . _ : -"),
      select("session", Object.fromEntries(choices)),
      isEntry && field("description", "input", { autocomplete: "off" }),
      privateField("prompt", "textarea", { rows: 4, autocomplete: "off" }, "Once saved, it is never sent back to a browser.", isEntry),
      isEntry && privateField("payload", "textarea.mono", { ...TYPED, rows: 2 }, "JSON for each run. It is never sent back either.", true),
    ),
    group("Timing",
      field("when", "input.mono", { ...TYPED, required: true, placeholder: "30 9 * * mon-fri" }, whens),
      input("timezone", { required: true, list: "zones" }),
      h("datalist", { id: "zones" }, zones.map((value) => h("option", { value }))),
      isEntry && [
        input("start", bound),
        input("end", bound),
        field("not_on", "textarea.mono", { ...TYPED, rows: 2 }, "One on each line: weekends, holidays:US, a date, a range as DATE..DATE, or cron"),
        h("div.stack", {}, select("shift", SHIFTS), select("dst", DSTS)),
      ],
    ),
    group("Rules",
      select("enabled", { true: "Enabled", false: "Disabled" }),
      isEntry && select("mode", { ...DEFAULT, ...MODES }),
      select("overlap", isEntry ? { ...DEFAULT, ...OVERLAPS } : OVERLAPS),
      select("catch_up", isEntry ? { ...DEFAULT, ...MISSES, all: "Catch up on all" } : MISSES),
      input("most_runs", { type: "number", min: 1, required: true }),
      input("max_delay", { placeholder: isEntry ? "The default" : "5m, plus the jitter" }, "A run that is later than this, such as 10m, is missed."),
      input("jitter", { placeholder: "None" }, "Each run is delayed by up to this, such as 30s."),
      isEntry && [input("timeout", { placeholder: "The default" }), input("retries", { type: "number", min: 0, placeholder: "The default" })],
    ),
  ];
}

/** `source` is "stored" or "resource". */
export function formFields(source, sessions, zones) {
  const isEntry = source === "stored";
  const element = h("div", {}, layout(isEntry, sessions, zones));
  const controls = Object.fromEntries([...element.querySelectorAll("[name]")].map((control) => [control.name, control]));
  const box = (name) => controls[name].closest(".field");
  const valueOf = (control) => (control.type === "checkbox" ? (control.checked ? "yes" : "") : control.value);
  const values = () => Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, valueOf(control)]));
  let locked = [];

  function set(name, value) {
    const control = controls[name];
    if (control.type === "checkbox") return void (control.checked = Boolean(value));
    // Such as a session that is no longer declared.
    if (control.options && ![...control.options].some((option) => option.value === value)) control.append(h("option", { value }, value));
    control.value = value;
  }

  /** Suit the fields to the schedule as it is `stored`, which is null while there is none. */
  function adapt(stored) {
    const fixed = isEntry ? ["jitter", ...(stored?.locked ?? [])] : ["session"];
    locked = stored || !isEntry ? ["name", ...fixed] : fixed;
    for (const [name, control] of Object.entries(controls)) control.disabled = locked.includes(name);
    for (const name of Object.keys(controls).filter((name) => name in LABELS)) box(name).hidden = locked.includes(name) && !controls[name].value;
    for (const name of PRIVATE.filter((name) => controls[name])) {
      const isKept = Boolean(stored && (!isEntry || stored[`has_${name}`]));
      const placeholder = isKept ? `Leave this empty to keep the current ${name}` : "";
      Object.assign(controls[name], { placeholder, required: !isEntry && !stored });
      if (!isEntry) continue;
      const drop = controls[`drop_${name}`];
      drop.parentNode.hidden = !isKept || locked.includes(name);
      if (drop.parentNode.hidden) drop.checked = false;
    }
    showRelevant();
  }

  function showRelevant() {
    const now = values();
    controls.most_runs.disabled = box("most_runs").hidden = now.catch_up !== "some";
    if (!isEntry) return;
    box("shift").hidden = !calendarItems(now.not_on).length;
    for (const name of PRIVATE) controls[name].disabled = locked.includes(name) || Boolean(now[`drop_${name}`]);
  }

  function mark(name, text) {
    box(name).querySelector(".fault").textContent = text;
    controls[name].ariaInvalid = text ? "true" : null;
  }

  /** Put each of `faults` beside its field, in place of any others. Returns the texts that have no field. */
  function showFaults(faults) {
    for (const name of Object.keys(controls)) mark(name, "");
    const isPlaced = ([name]) => controls[name] && !box(name).hidden;
    for (const [name, text] of faults.filter(isPlaced)) mark(name, text);
    element.querySelector("[aria-invalid]:enabled")?.focus();
    return faults.filter((fault) => !isPlaced(fault)).map(([, text]) => text);
  }

  /** A value as its field shows it. */
  const shown = (name, value) => [...(controls[name].options ?? [])].find((option) => option.value === value)?.text ?? (value || "Empty");

  element.addEventListener("input", ({ target }) => {
    mark(target.name, "");
    showRelevant();
  });
  return { element, controls, values, set, adapt, showFaults, shown };
}
