// What one run printed, as a terminal would show it.

import { h } from "./dom.js";
import { count, number } from "./format.js";
import { keptPanel } from "./kept.js";
import { Terminal } from "./terminal.js";

const MAX_LINES = 10_000; // in the page; a download has them all

const span = ([text, classes]) => (classes ? h("span", { class: classes }, text) : text);

function drawLine({ spans }) {
  const line = h("div");
  for (const each of spans) line.append(span(each));
  return line;
}

export function outputOf(record) {
  let terminal = new Terminal();
  let [first, hiddenLines, dropped] = [0, 0, 0]; // `first` is the terminal's first line that is in the page

  function append(log, chunk) {
    if (chunk.dropped) {
      // What is on the page no longer joins up with what follows.
      [terminal, first, hiddenLines, dropped] = [new Terminal(), 0, 0, chunk.offset - new Blob([chunk.text]).size];
      log.replaceChildren();
    }
    const changed = terminal.write(chunk.text);
    const { lines } = terminal;
    const start = Math.max(0, lines.length - MAX_LINES);
    while (log.firstChild && first + log.childElementCount > changed) log.lastChild.remove();
    for (; first < start; first++) log.firstChild?.remove();
    log.append(...lines.slice(Math.max(changed, start)).map(drawLine));
    lines.fill(null, hiddenLines, start);
    hiddenLines = start;
  }

  const notices = (chunk) => [
    dropped > 0 && `The first ${count(dropped, "byte")} were dropped: only the last \`output_per_run\` of a run is kept.`,
    chunk.notice,
    hiddenLines > 0 && `These are the last ${number(MAX_LINES)} lines. The download has the ${number(hiddenLines)} before them too.`,
  ];
  const file = ({ text }) => ["log", text];
  return keptPanel(record, { label: "Output", route: "output", command: "schedsup logs", none: "It printed nothing.", append, notices, file });
}
