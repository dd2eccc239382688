// Every schedule, with what needs attention first.

import { actionButton } from "./action.js";
import { addressState } from "./address.js";
import { at, get, send } from "./api.js";
import { ask } from "./dialog.js";
import { h, patch } from "./dom.js";
import { ago, capital, count, countdown, duration, localZone, moment, noNextTime, number, since, usd } from "./format.js";
import { PAST_KINDS, concern, legend, outcome, startMs, strip } from "./outcomes.js";
import { SOURCES, button, empty, options, runUrl, scheduleUrl, searchBox, waiting } from "./parts.js";
import { pauseAllButtons, pauseButton, pauseWords } from "./pause.js";
import { poll } from "./poll.js";
import { virtualList } from "./virtual.js";

const SHOWS = [["", "All", "total"], ["attention", "Attention", "attention"], ["active", "Active", "active"], ["disabled", "Disabled", "disabled"]];
const COLUMNS = ["Schedule", "When", "Next", "Latest", "Recent", "Action"];

export function overview(root, { signal }) {
  const [filters, setFilters] = addressState({ search: "", show: SHOWS.map(([show]) => show), source: ["", ...Object.keys(SOURCES)], session: "" });
  let board, status, found; // `found` has the filters that `board` answers

  const fetchPage = (offset, limit) => get("board", { ...filters, offset, limit });
  const list = virtualList({ signal, fetchPage, build: (each) => row(each, () => refresh()), needsRows: () => refresh() });
  const [head, summary, end, shows, notice] = [h("div"), h("div.found"), h("div"), h("div.segments", { role: "group", "aria-label": "Show" }), h("div")];
  const select = (name, labels) =>
    h("select", { "aria-label": capital(name), onchange: (event) => filter({ [name]: event.target.value }) }, options(labels, filters[name]));
  const search = searchBox(filters.search, (text) => filter({ search: text }));
  search.placeholder = "Search schedules";
  const [sources, sessions] = [select("source", { "": "Any source", ...SOURCES }), select("session", { "": "Any session" })];
  const table = h("div.board", { role: "table", "aria-label": "Schedules", hidden: true },
    h("div.row.heading", { role: "row" }, COLUMNS.map((name) => h("div", { role: "columnheader" }, name))),
    list.element,
  );
  const key = legend(PAST_KINDS);
  root.append(head, h("div.toolbar", {}, shows, search, sources, sessions), summary, h("div.card", {}, table, end, notice), key);

  function filter(change) {
    setFilters(change);
    scrollTo(0, 0);
    refresh();
  }

  function clear() {
    search.value = sources.value = sessions.value = "";
    filter({ search: "", show: "", source: "", session: "" });
  }

  async function load() {
    // The rows do not wait for the status.
    const statusLoaded = get("status").then((answer) => (status = answer));
    const asked = { ...filters };
    const rowsLoaded = list.load().then((answer) => {
      [board, found] = [answer, asked];
      draw();
    });
    await Promise.all([statusLoaded, rowsLoaded]);
  }

  function draw(failure) {
    if (signal.aborted) return;
    patch(head, headline(board, status));
    patch(shows, SHOWS.map(([show, label, figure]) =>
      h("button", { "aria-pressed": String(filters.show === show), onclick: () => filter({ show }) },
        label, h(`span.figure.${figure}`, { "data-any": board?.[figure] > 0 }, board && number(board[figure]))),
    ));
    patch(summary, board && Object.values(found).some(Boolean) && whatWasFound(board, found, refresh));
    patch(end, board?.scrollable < board?.matched &&
      h("p.pager.quiet", {}, `These are the first ${number(board.scrollable)} of ${number(board.matched)}. Search by the start of a name for the rest.`));
    patch(notice, board ? !board.matched && nothing(board, clear) : waiting(failure));
    table.hidden = key.hidden = !board?.matched;
    table.ariaRowCount = (board?.matched ?? 0) + 1;
    document.title = `${board?.attention ? `(${number(board.attention)}) ` : ""}Schedules · schedsup`;
    list.draw();
  }

  const refresh = poll(signal, load, draw);
  draw();
  get("sessions").then(
    (answer) => sessions.append(...options(Object.fromEntries(answer.sessions.map(({ id, name }) => [id, name])), filters.session)),
    () => (sessions.hidden = true),
  );
}

function headline(board, status) {
  const { attention, total } = board ?? {};
  const verdict = attention ? `${count(attention, "schedule")} ${attention === 1 ? "needs" : "need"} attention` : "Nothing needs attention";
  const facts = status && [
    status.supervisor !== "running" && `Supervisor: ${status.supervisor}`,
    `${number(status.running)} running`,
    `${number(status.queued)} waiting`,
    status.next_wake_at && `next ${countdown(status.next_wake_at)}`,
  ];
  return [
    h("div.title", {},
      h("div", {}, h("h1", {}, total ? verdict : "Schedules"), h("p.quiet", {}, facts?.filter(Boolean).join(" · ") ?? "\u00a0")),
      h("a.button.primary", { href: "#/new" }, "New schedule"),
    ),
    status?.problems.map((problem) => h("p.notice.bad", {}, problem)),
  ];
}

function whatWasFound({ matched, stored }, filters, refresh) {
  const limit = filters.search && stored > 0 && " Stored entries are found only by the start of their name, in its own case; others by any word in their row.";
  return [
    h("p.quiet", {}, h("strong", {}, `${number(matched)} found.`), limit),
    matched > 0 && h("div.actions", {}, pauseAllButtons(filters, matched, refresh)),
  ];
}

function nothing(board, clear) {
  if (board.total) return empty("No schedule matches", button("Clear the filters", clear));
  return empty("No schedules yet", ["Add an entry to the config file, or ", h("a", { href: "#/new" }, "create a schedule here"), "."]);
}

function cell(kind, first, second) {
  const below = second instanceof Node ? second : second && h("div.quiet", {}, second);
  return h(`div.${kind}`, { role: "cell" }, h("div", {}, first), below);
}

// Unlike a quiet line, it is shown on a phone too.
const note = (content, title) => h("div.note", { title }, content);

function row({ schedule, standing, recent, open, gone }, refresh) {
  const { name, source, session, runner, when, description, timezone } = schedule;
  return h(`div.row.is-${standing}`, { role: "row", key: name, "data-off": !schedule.enabled },
    cell("who", h("a.name", { href: scheduleUrl(name), title: name }, name), [SOURCES[source], runner, session !== name && session].filter(Boolean).join(" · ")),
    cell("when", h("span", { title: description }, capital(description)), [h("code", {}, when), timezone !== localZone && ` · ${timezone}`]),
    cell("next", ...next(schedule, gone)),
    cell("latest", ...latest(schedule.attention, open, recent[0])),
    cell("recent", strip(recent)),
    h("div.does", { role: "cell" }, open ? cancelButton(open, refresh) : !gone && pauseButton(schedule, refresh, { look: ".plain" })),
  );
}

function next(schedule, gone) {
  const { enabled, next_at, when } = schedule;
  if (gone) return [h("span.quiet", {}, when.startsWith("at ") ? "Over" : "Removed")];
  if (enabled) return next_at ? [countdown(next_at), moment(next_at)] : [h("span.quiet", {}, noNextTime(schedule))];
  const [what, why] = pauseWords(schedule);
  return [h("span", { title: what }, what), note(capital(why), why)];
}

/** An open run comes first, and then what needs attention, whatever has been skipped since. */
function latest(attention, open, newest) {
  const linked = (record, ...content) => (record ? h("a.run", { href: runUrl(record) }, content) : content);
  if (open) return [linked(open, outcome(open), ` for ${since(startMs(open))}`), attention && note(concern(attention))];
  if (attention) return [linked(attention.record, concern(attention)), attention.record && particulars(attention.record)];
  return newest ? [linked(newest, outcome(newest)), particulars(newest)] : [h("span.quiet", {}, "No runs yet")];
}

function particulars(record) {
  const { duration_ms, cost_usd } = record;
  return [ago(startMs(record) + (duration_ms ?? 0)), duration_ms != null && `took ${duration(duration_ms)}`, cost_usd != null && usd(cost_usd)]
    .filter(Boolean)
    .join(" · ");
}

// It asks first, since rows move under the pointer as runs start and end.
function cancelButton({ id, schedule, state }, refresh) {
  async function perform() {
    const body = state ? "Its processes are ended, and it is not tried again." : "It is waiting, and will not start.";
    if (!(await ask({ title: `Cancel this run of ${schedule}?`, body, choices: [["cancel", "Cancel the run", ".danger"]], decline: "Leave it" }))) return;
    await send("POST", at`runs/${id}/cancel`);
    refresh();
    return `Cancelled the run of ${schedule}`;
  }
  return actionButton("Cancel", perform, { look: ".plain" });
}
