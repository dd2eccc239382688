// What agents have cost, by schedule and by day, and how much of each budget is used.

import { addressState } from "./address.js";
import { get } from "./api.js";
import { h, patch, svg } from "./dom.js";
import { count, day, localZone, moment, number, usd } from "./format.js";
import { empty, scheduleUrl, waiting } from "./parts.js";
import { poll } from "./poll.js";

const SPANS = ["14", "7", "30"];
const FRESH_MS = 10_000; // a report sums many records, so it is not asked for at every poll
const MAX_FIGURES = 14; // bars that each have room for their figure
const NEARLY_SPENT = 0.8;

let isListed = false; // whether the table under the chart is open

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const dollars = (amount) => (amount == null ? "–" : usd(amount));
const dateText = (date) => day(`${date}T12:00Z`, "UTC");
const inWords = ({ cost_usd, runs, tokens }) =>
  [cost_usd != null && usd(cost_usd), count(runs, "run"), tokens != null && `${compact(tokens)} tokens`].filter(Boolean).join(" · ");

/** A function that gives the report for a query: the last one, while it is fresh and of that `version`. */
function reports() {
  let last;
  return async (query, version) => {
    const key = JSON.stringify([query, version]);
    if (last?.key !== key || performance.now() - last.at > FRESH_MS) {
      last = { key, at: performance.now(), report: await get("cost/days", { ...query, timezone: localZone }) };
    }
    return last.report;
  };
}

/** A bar for each day: of dollars or, where no run reports them, of runs. */
function bars(dates, days, { height, budget = 0, look = "", hasFigures }) {
  const isPriced = days.some((each) => each.cost_usd != null);
  const values = days.map((each) => (isPriced ? each.cost_usd ?? 0 : each.runs));
  const top = Math.max(...values, isPriced ? budget : 0) || 1;
  const [slot, y] = [100 / days.length, (value) => height * (1 - value / top)];
  return svg("svg", { class: `bars ${look} ${isPriced ? "" : "unpriced"}`, height, "aria-hidden": "true" },
    values.map((value, index) => {
      const tall = Math.max(height - y(value), value ? 2 : 1);
      return svg("rect", { class: value ? null : "none", x: `${(index + 0.12) * slot}%`, width: `${slot * 0.76}%`, y: height - tall, height: tall, rx: 1.5 },
        svg("title", {}, `${dateText(dates[index])}: ${inWords(days[index])}`));
    }),
    isPriced && budget > 0 && svg("line", { class: "limit", x2: "100%", y1: y(budget), y2: y(budget) }),
    hasFigures && values.map((value, index) => value > 0 && svg("text", { x: `${(index + 0.5) * slot}%`, y: y(value) - 5 }, isPriced ? usd(value) : number(value))));
}

function chart({ dates, days, total }, budget) {
  const dearest = Math.max(...days.map((each) => each.cost_usd ?? 0));
  return h("div.chart", {},
    h("p", {}, h("strong", {}, total.cost_usd == null ? count(total.runs, "run") : usd(total.cost_usd)),
      h("span.quiet", {}, `in ${dates.length} days`, total.cost_usd != null && ` · ${count(total.runs, "run")} · today ${usd(days.at(-1).cost_usd ?? 0)} · dearest day ${usd(dearest)}`)),
    bars(dates, days, { height: 110, budget, hasFigures: days.length <= MAX_FIGURES }),
    h("p.ends.quiet", {}, h("span", {}, dateText(dates[0])), budget && total.cost_usd != null && h("span", {}, `Dashed: the budget of ${usd(budget)}`), h("span", {}, "Today")),
    h("details", { ontoggle: ({ target }) => (isListed = target.open), open: isListed }, h("summary.quiet", {}, "Each day"),
      table(["Day", "Cost", "Runs", "Tokens"], days.map((each, index) => h("tr", {}, h("th", { scope: "row" }, dateText(dates[index])), figures(each))).toReversed())));
}

const table = (headings, rows) =>
  h("table.costs", {}, h("thead", {}, h("tr", {}, headings.map((text) => h("th.caption", { scope: "col" }, text)))), h("tbody", {}, rows));

const figures = ({ cost_usd, runs, tokens }) =>
  [dollars(cost_usd), number(runs), tokens == null ? "–" : compact(tokens)].map((text) => h("td", {}, text));

function gauge(label, used, limit, words) {
  const look = used >= limit ? ".failed" : used >= limit * NEARLY_SPENT ? ".missed" : ".running";
  return h("div", {}, h("p", {}, words), h(`progress${look}`, { max: limit, value: used, "aria-label": label }));
}

function budgetRow({ name, shared, runs, usd: spent, daily_runs, daily_usd, spent_until }) {
  return h("div.budget", { key: `${shared} ${name}` },
    h("div", {},
      shared ? h("strong", {}, name) : h("a.name", { href: scheduleUrl(name) }, name), shared && h("span.tag", {}, "Shared session"),
      spent_until && h("p.failed", {}, `Spent: runs are skipped until ${moment(spent_until)}`)),
    daily_usd && gauge(`Dollars of ${name}`, spent, daily_usd, `${usd(spent)} of ${usd(daily_usd)}`),
    daily_runs && gauge(`Runs of ${name}`, runs, daily_runs, `${number(runs)} of ${count(daily_runs, "run")}`));
}

const budgets = (all) => all.length > 0 && h("div.budgets", {},
  h("h2.caption", {}, `${all.length > 1 ? "Budgets" : "Budget"}, over the last 24 hours`),
  all.map(budgetRow),
  h("p.quiet", {}, "A budget holds for any 24 hours. It does not start again at midnight: each run stops counting a day after it was due."));

const dearestRun = ({ total, max_usd }) => [dollars(total.dearest_usd), max_usd && h("span.quiet", {}, ` of ${usd(max_usd)}`)];
const SWEPT = "has had more records than history_records keeps, so earlier days may be too low";

function scheduleRow(row, dates) {
  return h("tr", { key: row.schedule },
    h("th", { scope: "row" }, h("a.name", { href: scheduleUrl(row.schedule) }, row.schedule), row.swept && " *",
      row.budget && row.budget !== row.schedule && h("span.quiet", {}, ` in ${row.budget}`)),
    figures(row.total),
    h("td", {}, dollars(row.days.at(-1).cost_usd)),
    h("td", {}, dearestRun(row)),
    h("td", {}, bars(dates, row.days, { height: 22, look: "small" })));
}

export function costPage(root, { signal }) {
  const [state, setState] = addressState({ days: SPANS });
  const reportFor = reports();
  let report;

  function span(days) {
    const onclick = () => {
      setState({ days });
      refresh();
    };
    return h("button", { type: "button", "aria-pressed": String(days === state.days), onclick }, `${days} days`);
  }

  function bySchedule({ schedules, dates, omitted }) {
    return h("section.card.cost", { key: "schedules", "aria-label": "By schedule" },
      table(["Schedule", "Cost", "Runs", "Tokens", "Today", "Dearest run", "By day"], schedules.map((row) => scheduleRow(row, dates))),
      omitted > 0 && h("p.note.quiet", {}, `And ${count(omitted, "cheaper schedule")}, which the sums above include.`),
      schedules.some((row) => row.swept) && h("p.note.quiet", {}, `* It ${SWEPT}.`));
  }

  function draw(failure) {
    patch(root,
      h("div.title", { key: "title" },
        h("div", {}, h("h1", {}, "Cost"), h("p.quiet", {}, "Of runs with a prompt, as their agents report it")),
        h("div.segments", { role: "group", "aria-label": "Span" }, SPANS.toSorted((a, b) => a - b).map(span))),
      !report ? waiting(failure) : [
        report.budgets.length > 0 && h("section.card.cost", { key: "budgets" }, budgets(report.budgets)),
        report.total.runs
          ? [h("section.card.cost", { key: "chart", "aria-label": "By day" }, chart(report)), bySchedule(report)]
          : empty(`No run with a prompt in ${report.dates.length} days`),
      ]);
  }

  const refresh = poll(signal, async () => (report = await reportFor({ days: state.days })), draw);
  draw();
}

/** A section for a schedule's page. `load` is given the schedule; `draw` gives nothing unless it has a prompt. */
export function costOf(name) {
  const reportFor = reports();
  let report;

  async function load({ has_prompt, last }) {
    report = has_prompt && (await reportFor({ schedule: name }, [last?.id, last?.state, last?.cost_usd]));
  }

  function draw() {
    if (!report || !(report.total.runs || report.budgets.length)) return null;
    const [[row], [budget]] = [report.schedules, report.budgets];
    return h("section.card.cost", { key: "cost", "aria-label": "Cost" },
      h("h2.caption", {}, "Cost by day", h("a", { href: "#/cost" }, "All schedules")),
      chart(report, budget?.daily_usd),
      row.total.dearest_usd != null && h("p.note.quiet", {}, `The dearest run cost ${usd(row.total.dearest_usd)}.`, row.max_usd && ` A run is stopped at ${usd(row.max_usd)}.`),
      row.swept && h("p.note.quiet", {}, `It ${SWEPT}.`),
      budgets(report.budgets));
  }

  return { load, draw };
}
