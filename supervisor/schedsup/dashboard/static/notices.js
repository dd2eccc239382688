// What the form says when a save did not simply succeed.

import { actionButton } from "./action.js";
import { h } from "./dom.js";
import { LABELS } from "./draft.js";
import { button } from "./parts.js";

const notice = (headline, ...rest) => h("div.notice", {}, h("p", {}, h("strong", {}, headline)), rest);

export const refusal = (texts) => h("div.notice.bad", {}, texts.map((text) => h("p", {}, text)));

export const laterTyping = () => notice("What you typed while it was saving is not saved yet.", h("p", {}, "The rest is. Save again to add it."));

/**
 * `changes` are theirs, each with its value as `shown`. `replaced` are the private fields that this edit replaces.
 * There is no `saveMine` if what was refused is a deletion.
 */
export function conflict({ changes, replaced, isNew, takeTheirs, saveMine }) {
  const [clashing, taken] = [true, false].map((clashes) => changes.filter((change) => change.clashes === clashes));
  const list = (some, verb) => h("ul", {}, some.map(({ name, shown }) => h("li", {}, LABELS[name], verb, h("strong", {}, shown))));
  const overwrites = clashing.length + replaced.length > 0;
  return notice(`This schedule was ${isNew ? "deleted and created again" : "changed"} while you were editing it.`,
    clashing.length > 0 && [h("p", {}, "You changed these too:"), list(clashing, " is now ")],
    taken.length > 0 && [h("p", {}, "The form has taken these changes:"), list(taken, ": ")],
    !changes.length && h("p", {}, "The change is to something that this form does not show, such as its prompt."),
    replaced.length > 0 && h("p", {}, `Your edit replaces its ${replaced.join(" and ")}, which may have changed too.`),
    h("p", {}, saveMine ? "Your edit is not saved. Choose how to go on." : "It has not been deleted."),
    h("div.choices", {},
      button(clashing.length ? "Take their values" : "Go on editing", takeTheirs),
      saveMine && actionButton(overwrites ? "Save mine over theirs" : "Save both changes", saveMine, { look: overwrites ? ".danger" : "" })),
  );
}

/** `createAgain` is absent if the form does not hold all that it would take. */
export const deleted = (createAgain) => notice("This schedule was deleted while you were editing it.",
  h("p", {}, "One that runs once is deleted when that run is over."),
  createAgain
    ? [h("p", {}, "It can be created again from this form. Its old prompt and payload are gone, so type in any that it needs."),
      h("div.choices", {}, actionButton("Create it again", createAgain))]
    : h("p", {}, "It was stored by the command line or the library, and only they can create it again."));
