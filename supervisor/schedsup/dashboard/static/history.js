// A schedule's records, a page at a time.

import { actionButton } from "./action.js";
import { at, get, send } from "./api.js";
import { h } from "./dom.js";
import { count, duration, exact, since, usd } from "./format.js";
import { isOpen, outcome, startMs } from "./outcomes.js";
import { outputOf } from "./output.js";
import { button, empty } from "./parts.js";

const PAGE = 30;

export function historyOf(schedule, refresh) {
  const befores = []; // where each older page that was turned to begins
  let [records, hasOlder, output] = [[], false, null];

  async function load() {
    const [{ runs }] = await Promise.all([get("runs", { schedule, limit: PAGE + 1, before: befores.at(-1) }), output?.load()]);
    [records, hasOlder] = [runs.slice(0, PAGE), runs.length > PAGE];
  }

  const andRefresh = (action) => async () => {
    await action();
    refresh();
  };
  const cancel = ({ id }) => send("POST", at`runs/${id}/cancel`).then(() => "Cancelling the run").finally(refresh);

  function entry(record, hasCost) {
    const { id, state, duration_ms, late_ms, cost_usd, attempts } = record;
    const expanded = output?.id === id;
    const figure = (kind, value, format) => h(`td.number.${kind}`, {}, value == null ? "" : format(value));
    const toggle = andRefresh(() => (output = expanded ? null : outputOf(id)));
    const notes = [record.source === "manual" && "by hand", attempts > 1 && count(attempts, "attempt")];
    return [
      h("tr", { key: id },
        h("td.due", {}, exact(record.scheduled_for)),
        h("td.what", {}, outcome(record), notes.map((note) => note && h("span.tag", {}, note))),
        state === "running" ? figure("took", startMs(record), since) : figure("took", duration_ms, duration),
        figure("extra", late_ms, duration),
        hasCost && figure("extra", cost_usd, usd),
        h("td.number.does", {},
          isOpen(record) && actionButton("Cancel", () => cancel(record), { look: ".plain" }),
          state && h("button.plain", { key: "output", "aria-expanded": String(expanded), onclick: toggle }, "Output")),
      ),
      expanded && h("tr.expanded", { key: `${id} output` }, h("td", { colspan: hasCost ? 6 : 5 }, output.draw())),
    ];
  }

  function draw() {
    if (!records.length && !befores.length) return empty("No runs yet", "Each run, skip and miss will be listed here.");
    const hasCost = records.some((record) => record.cost_usd != null);
    return [
      h("table.history", { key: "table", "aria-label": "History" },
        h("thead", {}, h("tr", {}, h("th", {}, "Due"), h("th", {}, "Outcome"), h("th.number", {}, "Took"), h("th.number", {}, "Late by"),
          hasCost && h("th.number", {}, "Cost"), h("td"))),
        h("tbody", {}, records.map((record) => entry(record, hasCost))),
      ),
      (hasOlder || befores.length > 0) && h("div.pager", {},
        h("span.quiet", {}, `Page ${befores.length + 1}`),
        befores.length > 0 && button("Newer", andRefresh(() => befores.pop())),
        hasOlder && button("Older", andRefresh(older)),
      ),
    ];
  }

  function older() {
    if (befores.at(-1) !== records.at(-1).id) befores.push(records.at(-1).id);
  }

  return { load, draw, records: () => records };
}
