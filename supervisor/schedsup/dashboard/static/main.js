// The frame: which view is shown, and whether there is a session and a server.

import { act } from "./action.js";
import { readAddress, restoreScroll } from "./address.js";
import { forgetUnanswered, get, resume, signOut } from "./api.js";
import { drawBanner } from "./banner.js";
import { h } from "./dom.js";
import { localZone } from "./format.js";
import { onKey, showKeys } from "./keys.js";
import { link } from "./link.js";
import { loginForm } from "./login.js";
import { empty } from "./parts.js";
import { POLL_MS } from "./poll.js";

// Each is a module, its export, and a title. The first page waits only for its own.
const VIEWS = new Map([
  ["", ["./overview.js", "overview", "Schedules"]],
  ["timeline", ["./timeline.js", "timeline", "Timeline"]],
  ["schedule", ["./schedule.js", "schedulePage"]],
  ["run", ["./run.js", "runPage", "Run"]],
  ["edit", ["./editor.js", "editor"]],
  ["new", ["./editor.js", "editor", "New schedule"]],
  ["pipeline", ["./pipeline.js", "pipelinePage"]],
  ["cost", ["./cost.js", "costPage", "Cost"]],
]);
const LOAD_THE_REST_MS = 1000;
const $ = (selector) => document.querySelector(selector);
const [main, gate] = [$("main"), $("#gate")];
let current;
let isRouted = false;
let knowsSession = false;
let suspended; // the title and the focus of a view whose session has ended

const nowhere = (root) => root.append(empty("There is no such page", h("a", { href: "#/" }, "Back to all schedules")));

const unloaded = (root) => root.append(empty("This page could not be loaded", "Reload it once the supervisor answers."));

async function viewOf(section) {
  const [module, name] = VIEWS.get(section) ?? [];
  return module ? import(module).then((loaded) => loaded[name], () => unloaded) : nowhere;
}

async function route() {
  isRouted = link.signedIn;
  if (!isRouted) return;
  const { section, name, query } = readAddress();
  const [, , title = name ?? section] = VIEWS.get(section) ?? ["", "", "Not found"];
  const isFirst = !current;
  current?.abort();
  const { signal } = (current = new AbortController());
  document.title = `${title} · schedsup`;
  const tabs = [...document.querySelectorAll("header nav a")];
  const own = tabs.find((tab) => tab.hash === `#/${section}`);
  for (const tab of tabs) tab.ariaCurrent = tab === own ? "page" : tab === tabs[0] && !own ? "true" : null;
  const root = document.createElement("div");
  main.replaceChildren(root);
  main.ariaLabel = title;
  $("dialog")?.close();
  forgetUnanswered();
  restoreScroll(root, signal);
  if (!isFirst) main.focus({ preventScroll: true });
  const view = await viewOf(section);
  if (!signal.aborted) view(root, { signal, name, query });
  // So that they are there during an outage.
  if (isFirst) setTimeout(() => [...VIEWS.keys()].forEach(viewOf), LOAD_THE_REST_MS);
  // The answers that the other views get do not tell the server's time.
  if (isFirst && section) get("board", { limit: 1 }).catch(() => {});
}

// When a session ends its view is hidden, not removed, so that an edit survives.
function suspend() {
  $("dialog")?.close();
  suspended = { title: document.title, focus: document.activeElement };
  document.title = "Sign in · schedsup";
  main.hidden = true;
  gate.append(loginForm(Boolean(current)));
  $("#credential").focus();
}

function show() {
  gate.replaceChildren();
  main.hidden = false;
  if (!isRouted) return route();
  document.title = suspended.title;
  restoreScroll(main.firstChild, current.signal);
  suspended.focus.focus({ preventScroll: true });
}

function drawFrame() {
  document.body.classList.toggle("signed-in", link.signedIn);
  drawBanner();
  if (link.signedIn && main.hidden) show();
  if (!link.signedIn && knowsSession && !gate.firstChild) suspend();
}

// A form asks the server for nothing by itself, so it would not notice an outage or the end of one,
// nor a login or a logout in another tab.
async function keepInTouch() {
  const isQuiet = !link.online || performance.now() - link.askedAt > 2 * POLL_MS;
  if (!knowsSession || (isQuiet && !document.hidden)) {
    await (link.signedIn ? get("schedules/capabilities") : resume()).then(() => (knowsSession = true), () => {});
    drawFrame();
  }
  setTimeout(keepInTouch, POLL_MS);
}

$("#zone").textContent = `Times are in ${localZone}`;
$("#skip").onclick = () => main.focus();
$("#keys").onclick = showKeys;
// A reload leaves nothing of the session in the page.
$("#sign-out").onclick = (event) => act(event, () => signOut().then(() => location.reload()));
link.addEventListener("change", drawFrame);
addEventListener("hashchange", route);
addEventListener("keydown", onKey);
keepInTouch();
viewOf(readAddress().section);
