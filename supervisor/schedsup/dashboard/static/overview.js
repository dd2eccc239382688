// Every schedule, with what needs attention first.

import { addressState } from "./address.js";
import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { ago, capital, count, countdown, duration, localZone, moment, number, since, usd } from "./format.js";
import { PAST_KINDS, isOpen, legend, outcome, startMs, strip } from "./outcomes.js";
import { SOURCES, button, empty, options, scheduleUrl, searchBox, waiting } from "./parts.js";
import { poll } from "./poll.js";
import { virtualList } from "./virtual.js";

const SHOWS = [["", "All", "total"], ["attention", "Attention", "attention"], ["active", "Active", "active"], ["disabled", "Disabled", "disabled"]];
const COLUMNS = ["Schedule", "When", "Next", "Latest", "Recent"];

export function overview(root, { signal }) {
  const [filters, setFilters] = addressState({ search: "", show: SHOWS.map(([show]) => show), source: ["", ...Object.keys(SOURCES)], session: "" });
  let board, status;

  const fetchPage = (offset, limit) => get("board", { ...filters, offset, limit });
  const list = virtualList({ signal, fetchPage, build: row, needsRows: () => refresh() });
  const [head, shows, notice] = [h("div"), h("div.segments", { role: "group", "aria-label": "Show" }), h("div")];
  const select = (name, labels) =>
    h("select", { "aria-label": capital(name), onchange: (event) => filter({ [name]: event.target.value }) }, options(labels, filters[name]));
  const search = searchBox(filters.search, (text) => filter({ search: text }));
  const [sources, sessions] = [select("source", { "": "Any source", ...SOURCES }), select("session", { "": "Any session" })];
  const table = h("div.board", { role: "table", "aria-label": "Schedules", hidden: true },
    h("div.row.heading", { role: "row" }, COLUMNS.map((name) => h("div", { role: "columnheader" }, name))),
    list.element,
  );
  const key = legend(PAST_KINDS);
  root.append(head, h("div.toolbar", {}, shows, search, sources, sessions), h("div.card", {}, table, notice), key);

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
    await Promise.all([statusLoaded, list.load().then((answer) => draw(null, (board = answer)))]);
  }

  function draw(failure) {
    if (signal.aborted) return;
    patch(head, headline(board, status));
    patch(shows, SHOWS.map(([show, label, figure]) =>
      h("button", { "aria-pressed": String(filters.show === show), onclick: () => filter({ show }) },
        label, h(`span.figure.${figure}`, { "data-any": board?.[figure] > 0 }, board && number(board[figure]))),
    ));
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

function nothing(board, clear) {
  if (board.total) return empty("No schedule matches", button("Clear the filters", clear));
  return empty("No schedules yet", ["Add an entry to the config file, or ", h("a", { href: "#/new" }, "create a schedule here"), "."]);
}

function row({ schedule, standing, recent }) {
  const { name, source, session, runner, when, description, timezone } = schedule;
  const cell = (kind, first, second) => h(`div.${kind}`, { role: "cell" }, h("div", {}, first), second && h("div.quiet", {}, second));
  const latest = recent.find(isOpen) ?? recent[0];
  return h(`div.row.is-${standing}`, { role: "row", key: name, "data-off": !schedule.enabled },
    cell("who", h("a.name", { href: scheduleUrl(name), title: name }, name), [SOURCES[source], runner, session !== name && session].filter(Boolean).join(" · ")),
    cell("when", h("span", { title: description }, capital(description)), [h("code", {}, when), timezone !== localZone && ` · ${timezone}`]),
    cell("next", ...next(schedule)),
    cell("latest", latest ? outcome(latest) : h("span.quiet", {}, "No runs yet"), latest && particulars(latest)),
    cell("recent", strip(recent)),
  );
}

function next({ enabled, next_at }) {
  if (enabled && next_at) return [countdown(next_at), moment(next_at)];
  return [h("span.quiet", {}, enabled ? "None due" : "Disabled")];
}

function particulars(record) {
  if (isOpen(record)) return `for ${since(startMs(record))}`;
  const { duration_ms, cost_usd } = record;
  return [ago(startMs(record) + (duration_ms ?? 0)), duration_ms != null && `took ${duration(duration_ms)}`, cost_usd != null && usd(cost_usd)]
    .filter(Boolean)
    .join(" · ");
}
