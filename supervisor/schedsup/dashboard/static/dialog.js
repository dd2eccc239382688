// Modal questions.

import { notePress } from "./action.js";
import { h } from "./dom.js";

/**
 * Ask, and resolve to null if the user declines, or else to the named controls' values with `choice`.
 *
 * `body` is texts and elements, such as `field(...)`s; the browser checks their `required` and the like.
 * `choices` are [value, label, look] for each button that goes ahead; Enter in a field takes the first.
 */
export function ask({ title, body = [], choices, decline = "Cancel" }) {
  const close = () => dialog.close();
  const form = h("form", { method: "dialog", onsubmit: notePress },
    h("h2", { id: "question" }, title),
    [body].flat().map((part) => (typeof part === "string" ? h("p", {}, part) : part)),
    h("div.actions", {},
      h("button", { type: "button", onclick: close }, decline),
      choices.map(([value, label, look = ".primary"]) => h(`button${look}`, { value }, label))),
  );
  const dialog = h("dialog", { "aria-labelledby": "question" }, form);
  document.body.append(dialog);
  dialog.showModal(); // it focuses the first field, or else the button that declines
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue ? { ...Object.fromEntries(new FormData(form)), choice: dialog.returnValue } : null);
    };
  });
}

/** A labelled control for a dialog: `field("Reason", h("input", {name: "reason"}), "Shown to others")`. */
export function field(label, control, hint) {
  control.id ||= `ask-${control.name}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h("div.field", {}, h("label", { for: control.id }, label), control, hint && h("p.quiet", { id: `${control.id}-hint` }, hint));
}
