// A schedule's records: what is open, and the rest a page at a time, with each streak of skips as one row.

import { actionButton } from "./action.js";
import { addressState } from "./address.js";
import { at, get, queryString, send } from "./api.js";
import { h } from "./dom.js";
import { count, duration, exact, since, usd } from "./format.js";
import { isOpen, outcome, startMs } from "./outcomes.js";
import { button, empty, options, runUrl, scheduleUrl } from "./parts.js";

const PAGE = 30;
const RESULTS = { "": "All results", failed: "Failed", completed: "Completed", indeterminate: "End not seen", skipped: "Skipped or missed", rejected: "Refused" };

export function cancelButton({ id, ticket }, refresh, look) {
  const cancel = () => send("POST", at`runs/${ticket ?? id}/cancel`).then(() => "Cancelling the run").finally(refresh);
  return actionButton("Cancel", cancel, { look });
}

function endOfDay(date) {
  const end = new Date(`${date}T00:00`);
  end.setDate(end.getDate() + 1);
  return end.toISOString();
}

/** The browser's last day before an instant, as a date input takes it. */
function dayBefore(until) {
  const last = new Date(Date.parse(until) - 1);
  return Number.isNaN(Number(last)) ? null : new Date(last - last.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
}

export function historyOf(schedule, refresh) {
  const [state, setState] = addressState({ result: Object.keys(RESULTS), until: "", before: "" });
  let page = { open: [], rows: [] };
  let plotted = [];
  let refusal; // of what the address asks for

  async function load() {
    const { result, until, before } = state;
    try {
      [page, refusal] = [await get("history", { schedule, limit: PAGE, state: result, until, before }), null];
      // A filter leaves the plots above it as they are, and so stays where it is.
      if (!result && page.rows.length) plotted = page.rows.map(({ record }) => record);
    } catch (error) {
      if (error.code !== "invalid_query") throw error;
      [page, refusal] = [{ open: [], rows: [] }, error];
    }
  }

  function show(change, how) {
    setState({ before: "", ...change }, how);
    refresh();
  }

  function turn(change) {
    show(change, { push: true });
    const section = document.querySelector("#history");
    if (!state.until) section.querySelector("input").value = "";
    section.querySelector("h2").focus(); // the button that was pressed may go
  }

  function entry({ record, oldest }, hasCost) {
    const { id, ticket, duration_ms, late_ms, cost_usd, attempts } = record;
    const figure = (kind, value, format) => h(`td.number.${kind}`, {}, value == null || oldest ? "" : format(value));
    const notes = [record.source === "manual" && !oldest && "by hand", attempts > 1 && count(attempts, "attempt")];
    const each = () => scheduleUrl(schedule) + queryString({ result: record.disposition, until: new Date(Date.parse(record.observed_at) + 1).toISOString() });
    // A streak grows at its newest end, so its oldest record is what it is known by.
    return h("tr", { key: oldest?.id ?? id },
      h("td.due", {}, h("a", { href: runUrl(record) }, exact(record.scheduled_for)), oldest && h("div.quiet", {}, `from ${exact(oldest.scheduled_for)}`)),
      h("td.what", {}, outcome(record), notes.map((note) => note && h("span.tag", {}, note))),
      record.state === "running" ? figure("took", startMs(record), since) : figure("took", duration_ms, duration),
      figure("extra", late_ms, duration),
      hasCost && figure("extra", cost_usd, usd),
      h("td.number.does", {},
        isOpen(record) && cancelButton(record, refresh, ".plain"),
        (oldest || ticket) && h("a.button.plain", { key: "more", href: oldest ? each() : runUrl(record) }, oldest ? "Show each" : "Output")),
    );
  }

  function table(label, rows) {
    const hasCost = rows.some(({ record }) => record.cost_usd != null);
    return h("table.history", { key: "table", "aria-label": label },
      h("thead", {}, h("tr", {}, h("th", {}, "Due"), h("th", {}, "Outcome"), h("th.number", {}, "Took"), h("th.number", {}, "Late by"),
        hasCost && h("th.number", {}, "Cost"), h("td"))),
      h("tbody", {}, rows.map((row) => entry(row, hasCost))),
    );
  }

  const drawOpen = () => page.open.length > 0 && h("div.card.open-runs", { key: "open" }, table("Running and waiting", page.open.map((record) => ({ record }))));

  function jump({ target }) {
    // A year that is being typed is a valid date at each digit.
    if (!target.value || (target.validity.valid && target.value >= "2000")) show({ until: target.value && endOfDay(target.value) });
  }

  function nothing() {
    if (refusal) return empty("This could not be loaded", refusal.message);
    if (state.result || state.until || state.before) return empty("No record matches", "Older records are removed after history_age, or past history_records.");
    return empty(page.open.length ? "No run has ended yet" : "No runs yet", "Each run, skip and miss will be listed here.");
  }

  function draw() {
    const rows = page.rows.filter(({ record }) => !page.open.some(({ id }) => id === record.id));
    const isPast = state.until || state.before;
    return h("section", { key: "history", id: "history" },
      h("div.toolbar", {},
        h("h2", { tabindex: -1 }, "History"),
        h("select", { "aria-label": "Result", onchange: ({ target }) => show({ result: target.value }) }, options(RESULTS, state.result)),
        h("label", {}, h("span.quiet", {}, "Up to"), h("input", { type: "date", "aria-label": "Up to this date", max: "9998-12-31", value: dayBefore(state.until), onchange: jump })),
      ),
      h("div.card", {},
        rows.length ? table("History", rows) : nothing(),
        (page.older || isPast) && h("div.pager", {}, h("span"),
          isPast && button("Latest", () => turn({ until: "" })),
          page.older && button("Older", () => turn({ before: page.older })),
        ),
      ),
    );
  }

  return { load, draw, drawOpen, records: () => plotted };
}
