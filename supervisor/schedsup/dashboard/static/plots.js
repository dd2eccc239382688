// One figure of each run, as a stem that ends in its outcome's shape.

import { h, svg } from "./dom.js";
import { DAY_MS, HOUR_MS, MINUTE_MS, count, day, duration, moment, time, usd } from "./format.js";
import { kindOf, shape, summary } from "./outcomes.js";

const [TOP_PX, BASE_PX] = [8, 84];
const sum = (values) => values.reduce((total, value) => total + value, 0);
const median = (values) => {
  const [sorted, middle] = [values.toSorted((a, b) => a - b), (values.length - 1) / 2];
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
};

function roundUp(value, unit = 1) {
  const power = unit * 10 ** Math.floor(Math.log10(value / unit));
  return power * [1, 2, 4, 6, 10].find((step) => step * power >= value * 0.9999);
}

const timeCeiling = (ms) => roundUp(Math.max(ms, 2), [DAY_MS, HOUR_MS, MINUTE_MS].find((unit) => ms >= unit));
const TIMES = { format: duration, ceiling: timeCeiling, digest: median, caption: "median of" };
const FIGURES = [
  { title: "Duration", field: "duration_ms", ...TIMES },
  { title: "Lateness", field: "late_ms", ...TIMES },
  { title: "Cost", field: "cost_usd", format: usd, ceiling: (most) => roundUp(Math.max(most, 0.02)), digest: sum, caption: "in total, over" },
];

/** `records` are newest first. A figure that no run has gets no plot. */
export function plots(records) {
  return FIGURES.map((figure) => {
    const runs = records.filter((record) => record[figure.field] != null).reverse();
    return runs.length > 0 && plot(figure, runs);
  });
}

function plot({ title, field, format, ceiling, digest, caption }, runs) {
  const values = runs.map((run) => run[field]);
  const top = ceiling(Math.max(...values));
  const y = (value) => (BASE_PX - (Math.max(0, value) / top) * (BASE_PX - TOP_PX)).toFixed(1);
  const [first, last] = [runs[0].scheduled_for, runs.at(-1).scheduled_for];
  const label = day(first) === day(last) ? time : moment;
  return h("figure.card.plot", { key: title },
    h("figcaption", {}, h("h2", {}, title), h("strong", {}, format(digest(values))), h("span.quiet", {}, `${caption} ${count(runs.length, "run")}`)),
    svg("svg", { role: "img", "aria-label": `${title}, from ${format(Math.min(...values))} to ${format(Math.max(...values))}` },
      [0, top / 2, top].map((value) => [
        svg("line", { class: "grid", x2: "100%", y1: y(value), y2: y(value) }),
        svg("text", { x: -8, y: y(value), dy: 4, "text-anchor": "end" }, value ? format(value) : "0"),
      ]),
      runs.map((run, n) => svg("svg", { x: `${((100 * (n + 0.5)) / runs.length).toFixed(2)}%` },
        svg("title", {}, `${format(run[field])}\n${summary(run)}`),
        svg("line", { class: `stem ${kindOf(run)}`, y1: BASE_PX, y2: y(run[field]) }),
        shape(kindOf(run), { transform: `translate(0 ${y(run[field])}) scale(.8)` }),
      )),
      svg("text", { y: BASE_PX + 18 }, label(first)),
      runs.length > 1 && svg("text", { x: "100%", y: BASE_PX + 18, "text-anchor": "end" }, label(last)),
    ),
  );
}
