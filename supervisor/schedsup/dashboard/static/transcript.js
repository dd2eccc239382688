// What an agent said, did and spent in one run.

import { h } from "./dom.js";
import { count, exact, usd } from "./format.js";
import { keptPanel } from "./kept.js";

const FOLD_LINES = 8;
const FOLD_CHARACTERS = 800;
const LABELS = { message: "Message", thinking: "Thinking", tool_call: "Call", tool_result: "Result", usage: "Usage", error: "Error", failed: "Failed", denied: "Denied" };

/** A long text is folded behind its first line. */
function block(text) {
  const lines = text.trimEnd().split("\n");
  if (lines.length <= FOLD_LINES && text.length <= FOLD_CHARACTERS) return h("pre", {}, text.trimEnd());
  return h("details", {}, h("summary", {}, h("code", {}, lines[0].slice(0, 80)), h("span.quiet", {}, ` … ${count(lines.length, "line")}`)), h("pre", {}, text));
}

const argument = ([name, value]) =>
  h("div.argument", {}, h("span.quiet", {}, name), block(typeof value === "string" ? value : JSON.stringify(value, null, 2)));

function content({ type, text = "", tool, arguments: given = {}, tokens, cost_usd }) {
  if (type === "usage") return [tokens != null && count(tokens, "token"), cost_usd != null && usd(cost_usd)].filter(Boolean).join(" · ");
  if (type === "tool_call") return [h("strong", {}, tool), Object.entries(given).map(argument)];
  return type === "tool_result" ? [h("span.quiet", {}, tool), block(text)] : h("p", {}, text.trim());
}

function drawEvent(event) {
  const kind = ["failed", "denied"].includes(event.outcome) ? event.outcome : event.type;
  return h("div.event", { "data-kind": kind },
    h("time.quiet", { datetime: event.at }, event.at && exact(event.at).split(" ").at(-1)),
    h("span.label", {}, LABELS[kind] ?? kind),
    h("div.content", {}, content(event), event.truncated && h("span.tag", {}, "Shortened: its middle is not kept")),
  );
}

export function transcriptOf(record) {
  let isTruncated = false;

  function append(log, { events, truncated }) {
    if (truncated) log.replaceChildren();
    isTruncated ||= truncated;
    for (const event of events) log.append(drawEvent(event));
  }

  return keptPanel(record, {
    label: "Transcript",
    route: "transcript",
    command: "schedsup logs --transcript",
    none: "No transcript is kept. Only an agent's run has one, and it is cleaned up as output is.",
    append,
    notices: () => [isTruncated && "Earlier events were dropped: only the last `output_per_run` of a transcript is kept."],
    file: ({ events }) => ["jsonl", events.map((event) => `${JSON.stringify(event)}\n`).join("")],
  });
}
