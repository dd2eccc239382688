// One record: how it went, and its output or transcript. It needs no schedule, so it outlives one.

import { addressState } from "./address.js";
import { at, get } from "./api.js";
import { h, patch } from "./dom.js";
import { capital, duration, exact, number, since, usd } from "./format.js";
import { cancelButton } from "./history.js";
import { isOpen, outcome, startMs } from "./outcomes.js";
import { outputOf } from "./output.js";
import { factList, runUrl, scheduleUrl, waiting } from "./parts.js";
import { poll } from "./poll.js";
import { transcriptOf } from "./transcript.js";

const PANELS = { transcript: transcriptOf, output: outputOf };
const TRIGGERS = { timer: "Its timer", tick: "A tick", manual: "By hand" };

export function runPage(root, { signal, name }) {
  const [state, setState] = addressState({ tab: ["", ...Object.keys(PANELS)] });
  const [head, tabs, tools, body] = [h("div"), h("div"), h("div"), h("div")];
  const card = h("section.card.kept", { hidden: true }, h("div.kept-bar", {}, tabs, tools), body);
  const panels = {};
  let record, isAgent;
  const tab = () => state.tab || (isAgent ? "transcript" : "output");

  // A run's record does not say what ran it. Its schedule may be gone, but an agent's has figures.
  async function findIsAgent() {
    if (record.tokens != null || record.cost_usd != null || record.conversation || state.tab === "transcript") return true;
    return (await get(at`timetable/${record.schedule}`).catch(() => null))?.runner === "agent";
  }

  async function load() {
    record = await get(at`runs/${record?.ticket ?? name}`);
    document.title = `${record.schedule}, ${exact(record.scheduled_for)} · schedsup`;
    if (!record.ticket) return;
    isAgent ??= await findIsAgent();
    const panel = (panels[tab()] ??= PANELS[tab()](record));
    if (!panel.body.isConnected) {
      tools.replaceChildren(panel.tools);
      body.replaceChildren(panel.body);
    }
    card.hidden = false;
    draw();
    await panel.load(record);
  }

  function choose(chosen) {
    if (chosen !== tab()) delete panels[chosen]; // taken out of the page, it lost its place
    setState({ tab: chosen });
    refresh();
  }

  function draw(failure) {
    if (!record) return patch(head, waiting(failure));
    patch(head,
      h("div.title", {},
        h("div", {}, h("h1", {}, h("a", { href: scheduleUrl(record.schedule) }, record.schedule), h("span.due-at", {}, ` ${exact(record.scheduled_for)}`)), h("p", {}, outcome(record))),
        h("div.actions", {}, isOpen(record) && cancelButton(record, refresh)),
      ),
      h("div.card", {}, facts(record)),
      !record.ticket && h("p.absence", {}, isOpen(record) ? "It has not started yet." : "It did not run, so it has no output."),
    );
    const choice = (key) => h("button", { type: "button", key, "aria-pressed": String(key === tab()), onclick: () => choose(key) }, capital(key));
    patch(tabs, isAgent ? h("div.segments", { role: "group", "aria-label": "Show" }, Object.keys(PANELS).map(choice)) : h("h2", {}, "Output"));
    panels[tab()]?.draw();
  }

  root.append(head, card);
  const refresh = poll(signal, load, draw);
  draw();
}

function facts(record) {
  const { state, duration_ms, late_ms, cost_usd, tokens, attempts, pass_id, ticket } = record;
  return factList({
    Took: state === "running" ? since(startMs(record)) : duration_ms != null && duration(duration_ms),
    "Late by": late_ms != null && duration(late_ms),
    Cost: cost_usd != null && usd(cost_usd),
    Tokens: tokens != null && number(tokens),
    Attempts: attempts > 1 && attempts,
    Conversation: record.conversation && capital(record.conversation),
    Trigger: pass_id && pass_id !== record.id ? h("a", { href: runUrl({ id: pass_id }) }, "Its pipeline") : record.backfill ? "A backfill" : TRIGGERS[record.source],
    Session: record.session !== record.schedule && record.session,
    Ticket: ticket && h("code", {}, ticket),
  });
}
