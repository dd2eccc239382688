// A pipeline's results: a row for each step, and a column for each occurrence, the newest on the right.

import { h, svg } from "./dom.js";
import { day, exact, time } from "./format.js";
import { noteOn } from "./graph.js";
import { kindOf, shape, summary } from "./outcomes.js";
import { scheduleUrl } from "./parts.js";

const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

/** How many occurrences fit into a card of this width. */
export const columnsFor = (width) => Math.max(3, Math.min(30, Math.floor(width < 600 ? (width - 116) / 46 : (width - 230) / 54)));

// The grid is one stop for Tab, which would otherwise have hundreds.
function move(event) {
  const [by, cell] = [MOVES[event.key], event.target.closest("td, th")];
  if (!by || !cell) return;
  event.preventDefault();
  event.stopPropagation();
  const { rows } = event.currentTarget;
  let [row, column] = [cell.parentNode.rowIndex, cell.cellIndex];
  for (;;) {
    const next = rows[(row += by[0])]?.cells[(column += by[1])];
    const control = next?.querySelector("a, button");
    if (!next || control) return control?.focus();
  }
}

function heading({ scheduled_for: instant }, index, { occurrences, chosen, choose }) {
  const inMinute = occurrences.filter((other) => other.scheduled_for.slice(0, 16) === instant.slice(0, 16));
  const isNewDay = !index || day(instant) !== day(occurrences[index - 1].scheduled_for);
  const [isChosen, date] = [instant === chosen, day(instant).split(" ").slice(1, 3).join(" ")];
  return h("th", { key: instant, scope: "col" },
    h("button", { type: "button", title: exact(instant), "aria-pressed": String(isChosen), tabindex: isChosen ? 0 : -1, onclick: () => choose(instant) },
      h("b", {}, isNewDay && date), " ", time(instant), inMinute.length > 1 && h("small", {}, exact(instant).slice(-3))));
}

function result(step, occurrence, { chosen, open }) {
  const cell = occurrence.cells.get(step.name);
  const kind = cell && kindOf(cell.record);
  const words = `${step.name}, ${summary({ words: "no record", ...cell?.record, scheduled_for: occurrence.scheduled_for })}`;
  return h(occurrence.scheduled_for === chosen ? "td.chosen" : "td", { key: occurrence.scheduled_for },
    h(`button.${kind ?? "coming"}`, { type: "button", tabindex: -1, title: words, "aria-label": words, onclick: (event) => open(event, step, occurrence) },
      cell && svg("svg", { viewBox: "-6 -6 12 12", "aria-hidden": "true" }, shape(kind)),
      cell?.runs > 1 && h("small", {}, cell.runs)));
}

/** `choose` is given an occurrence's instant, and `open` a click with its step and occurrence. */
export function grid(steps, newestFirst, chosen, choose, open) {
  const view = { occurrences: newestFirst.toReversed(), chosen, choose, open };
  return h("table.results", { "aria-label": "Results by step and occurrence", onkeydown: move },
    h("thead", {}, h("tr", {}, h("th.caption", { scope: "col" }, "Step"), view.occurrences.map((each, index) => heading(each, index, view)))),
    h("tbody", {}, steps.map((step) => h("tr", { key: step.name },
      h("th", { scope: "row" }, h("a", { href: scheduleUrl(step.name), tabindex: -1 }, step.name), noteOn(step) && h("span.quiet", {}, ` ${noteOn(step)}`)),
      view.occurrences.map((occurrence) => result(step, occurrence, view))))));
}
