// A pipeline: its graph, its results by occurrence, and its backfills.

import { act, actionButton } from "./action.js";
import { addressState } from "./address.js";
import { at, get } from "./api.js";
import { askAboutCell, progress, runRange } from "./backfills.js";
import { h, patch } from "./dom.js";
import { capital, count, countdown, exact } from "./format.js";
import { graph } from "./graph.js";
import { columnsFor, grid } from "./grid.js";
import { PAST_KINDS, legend } from "./outcomes.js";
import { button, empty, waiting } from "./parts.js";
import { poll } from "./poll.js";

/** For the page of a root or a step. */
export const pipelineLink = ({ pipeline }) => pipeline && h("a.button", { key: "pipeline", href: at`#/pipeline/${pipeline}` }, "Pipeline");

export function pipelinePage(root, { signal, name }) {
  const [state, setState] = addressState({ before: "", at: "" });
  let pipeline;

  async function load() {
    pipeline = await get(at`pipelines/${name}`, { before: state.before, limit: columnsFor(root.clientWidth) });
    // A Map, since a step may be named "constructor".
    for (const occurrence of pipeline.occurrences) occurrence.cells = new Map(Object.entries(occurrence.cells));
  }

  function turnTo(before) {
    setState({ before, at: "" }, { push: true });
    refresh();
  }

  function choose(instant) {
    setState({ at: instant });
    draw();
  }

  const open = (event, step, occurrence) => act(event, () => askAboutCell(step, occurrence, pipeline.steps).finally(refresh));

  function pager({ occurrences, has_older }) {
    const throughDay = ({ target }) => target.value >= "1970" && turnTo(new Date(`${target.value}T24:00`).toISOString());
    const turn = (label, before) => button(label, () => {
      root.querySelector("input").value = "";
      turnTo(before);
    });
    return h("div.pager", {},
      h("label.quiet", {}, "Up to ", h("input", { type: "date", max: "9998-12-31", onchange: throughDay })),
      has_older && turn("Older", occurrences.at(-1).scheduled_for),
      state.before && turn("Latest", ""));
  }

  function draw(failure) {
    if (!pipeline || [400, 404].includes(failure?.status)) return patch(root, waiting(failure));
    const { root: first, steps, occurrences } = pipeline;
    const chosen = occurrences.find((each) => each.scheduled_for === state.at) ?? occurrences[0];
    patch(root,
      h("div.title", { key: "title" },
        h("div", {},
          h("h1", {}, `Pipeline of ${first.name}`, !first.enabled && h("span.tag", {}, "Disabled")),
          h("p.quiet", {}, `${capital(first.description)} · ${first.timezone} · ${count(steps.length, "step")}`, first.enabled && first.next_at && ` · next ${countdown(first.next_at)}`)),
        h("div.actions", {}, actionButton("Run a range again", () => runRange(pipeline).finally(refresh)))),
      progress(pipeline, refresh),
      h("section.card.graph", { key: "graph" },
        h("h2.caption", {}, chosen ? `The occurrence of ${exact(chosen.scheduled_for)}` : "Steps"),
        h("div", { role: "group", "aria-label": "Graph", tabindex: 0 }, graph(steps, chosen?.cells ?? new Map(), root.clientWidth - 2))),
      h("div.card.occurrences", { key: "grid" },
        pager(pipeline),
        chosen ? grid(steps, occurrences, chosen.scheduled_for, choose, open) : empty(state.before ? "No occurrences before then" : "No occurrences yet")),
      legend(PAST_KINDS),
    );
  }

  const refresh = poll(signal, load, draw);
  draw();
}
