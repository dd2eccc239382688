// What one run printed, followed while it runs.

import { at, get } from "./api.js";
import { h } from "./dom.js";

const STEP_CHARS = 256_000; // read without being asked for more
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export function outputOf(id) {
  // Chunks are separate text nodes, so that a new one leaves a selection alone.
  const chunks = [];
  let [offset, room] = [0, STEP_CHARS];
  let last, failure;

  async function load() {
    try {
      while (room > 0 && !last?.withheld && !(last?.done && !last.text)) {
        last = await get(at`runs/${id}/output`, { offset });
        if (!last.text) break;
        chunks.push(last.text.replace(TERMINAL_CODES, ""));
        [offset, room] = [last.offset, room - last.text.length];
      }
      failure = null;
    } catch (error) {
      failure = error;
    }
  }

  function note() {
    if (failure) return failure.message;
    if (!last) return "Loading…";
    if (last.withheld) {
      return ["This run had a prompt, which its output may quote. Read it with ", h("code", {}, "schedsup logs"),
        ", or set ", h("code", {}, "dashboard_shows_output = true"), " under ", h("code", {}, "[server]"), "."];
    }
    if (room <= 0) return h("button", { onclick: () => (room = STEP_CHARS) }, "Read more");
    return !chunks.length && (last.done ? "There is no output." : "No output yet.");
  }

  function draw() {
    const said = note();
    return h("div.output", {}, chunks.length > 0 && h("pre", { key: "text", tabindex: 0, "aria-label": "Output" }, chunks), said && h("p.quiet", {}, said));
  }

  return { id, load, draw };
}
