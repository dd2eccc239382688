// The editor's fields.

import { h } from "./dom.js";
import { LABELS } from "./draft.js";
import { options } from "./parts.js";

const OVERLAPS = { skip: "Skip this run", "queue-one": "Wait, one run at most", reject: "Refuse this run" };
const MISSES = { skip: "Skip it", "run-once": "Run once", "bounded-catch-up": "Catch up" };
const TYPED = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

function field(name, tag, attributes, hint, ...children) {
  return h(`div.field.for-${name}`, {},
    h("label", { for: name }, LABELS[name] ?? "Prompt"),
    h(tag, { id: name, name, "aria-describedby": hint && `${name}-hint`, ...attributes }, children),
    hint && h("p.quiet", { id: `${name}-hint` }, hint),
  );
}

const select = (name, labels, attributes = {}, hint = null) => field(name, "select", attributes, hint, options(labels));

/** `resource` is absent for a new one. */
export function formFields(resource, sessions, zones) {
  const fixed = { disabled: Boolean(resource), required: true };
  const choices = Object.fromEntries(sessions.map(({ id, name, runner, mode }) => [id, `${name} (${runner}, ${mode})`]));
  if (resource) choices[resource.sessionRef] ??= resource.sessionRef;
  const seconds = { type: "number", min: 0, step: "any" };
  const prompt = resource ? { placeholder: "Leave this empty to keep the current prompt" } : { required: true };
  return [
    h("div.fields", {},
      field("scheduleId", "input", { ...TYPED, ...fixed, maxlength: 256 }, !resource && "Letters, digits and . _ : -"),
      select("sessionRef", choices, fixed, !resource && "Neither it nor the name can change later."),
      field("cron", "input.mono", { ...TYPED, required: true, placeholder: "0 8 * * 1-5" }, "Minute, hour, day, month, weekday"),
      field("timezone", "input", { ...TYPED, required: true, list: "zones" }),
      h("datalist", { id: "zones" }, zones.map((value) => h("option", { value }))),
      field("prompt", "textarea", { rows: 6, autocomplete: "off", ...prompt }, "Once saved, a prompt is never sent back to a browser."),
    ),
    h("div.fields", {},
      select("enabled", { true: "Enabled", false: "Disabled" }),
      select("overlapPolicy", OVERLAPS),
      field("jitter", "input", { ...seconds, placeholder: 0 }),
      field("delay", "input", { ...seconds, placeholder: "300, plus the jitter" }),
      select("missed", MISSES),
      field("maxRuns", "input", { type: "number", min: 1, required: true }),
    ),
  ];
}
