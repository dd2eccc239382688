// What a run's output and its transcript share: a panel that reads on from an offset, and follows the end.

import { actionButton } from "./action.js";
import { ApiError, at, get } from "./api.js";
import { h, patch } from "./dom.js";

const NEAR_END_PX = 24;

/** Text in which `this` is code. */
const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", {}, part) : part));

const WITHHELD = "This run had a prompt, which it may quote. Read it with `COMMAND`, or set `dashboard_shows_output = true` under `[server]`.";

/**
 * `kind` has the panel's `label`, its `route`, the `command` that prints it, and these functions:
 * `append(log, chunk)`, `notices(chunk)` and `file(chunk)`, which gives [suffix, text].
 * The panel is never patched as a whole, so its scroll position and a selection in it stay.
 */
export function keptPanel(record, kind) {
  const reference = record.ticket ?? record.id;
  const path = at`runs/${reference}/` + kind.route;
  const log = h(`div.log.${kind.route}`, { role: "log", "aria-live": "off", "aria-label": kind.label, tabindex: 0, hidden: true });
  const [notes, tools] = [h("div.notes"), h("div.actions")];
  const isAtEnd = () => log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PX;
  const toEnd = () => (log.scrollTop = log.scrollHeight);
  let last, failure;
  let notices = [];

  async function load({ state }) {
    if (last?.done || last?.withheld) return;
    try {
      const chunk = await get(path, { offset: last?.offset });
      // Only a run that is known to have gone well is read from its start.
      const follows = last ? isAtEnd() : state !== "completed";
      const hasNews = chunk.offset > (last?.offset ?? 0);
      [last, failure] = [chunk, null];
      if (hasNews) kind.append(log, chunk);
      log.hidden = !log.firstChild;
      notices = kind.notices(chunk).filter(Boolean);
      draw();
      if (follows) toEnd();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      failure = error;
    }
  }

  function absence() {
    if (failure) return failure.message;
    if (!last) return "Loading…";
    if (last.withheld) return WITHHELD.replace("COMMAND", `${kind.command} ${reference}`);
    if (!log.hidden || notices.length) return null;
    return last.done ? kind.none : `No ${kind.route} yet.`;
  }

  async function download() {
    const [suffix, text] = kind.file(await get(path));
    const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
    h("a", { href, download: `${record.schedule}-${reference}.${suffix}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  function draw() {
    const said = absence();
    patch(notes, notices.map((notice) => h("p.notice", {}, withCode(notice))), said && h("p.absence", {}, withCode(said)));
    patch(tools, !log.hidden && [
      !last.done && (isAtEnd() ? h("span.quiet", {}, "Following") : h("button", { type: "button", onclick: toEnd }, "Follow")),
      actionButton("Download", download),
    ]);
  }

  log.onscroll = draw;
  return { body: h("div", {}, notes, log), tools, load, draw };
}
