// The frame: which view is shown, and whether there is a session and a server.

import { act } from "./action.js";
import { readAddress, restoreScroll } from "./address.js";
import { forgetUnanswered, get, link, resume, signOut } from "./api.js";
import { now } from "./clock.js";
import { editor } from "./editor.js";
import { localZone, time } from "./format.js";
import { onKey } from "./keys.js";
import { loginForm } from "./login.js";
import { overview } from "./overview.js";
import { POLL_MS } from "./poll.js";
import { schedulePage } from "./schedule.js";
import { timeline } from "./timeline.js";

const VIEWS = new Map([
  ["timeline", [timeline, "Timeline"]],
  ["schedule", [schedulePage]],
  ["edit", [editor]],
  ["new", [editor, "New schedule"]],
]);
const $ = (selector) => document.querySelector(selector);
const [main, gate] = [$("main"), $("#gate")];
let current;
let isRouted = false;
let knowsSession = false;

function route() {
  isRouted = link.signedIn;
  if (!isRouted) return;
  const { section, name, query } = readAddress();
  const [view, title = name] = VIEWS.get(section) ?? [overview, "Schedules"];
  const isFirst = !current;
  current?.abort();
  current = new AbortController();
  document.title = `${title} · schedsup`;
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = (tab.hash === "#/timeline") === (view === timeline) ? "page" : null;
  const root = document.createElement("div");
  main.replaceChildren(root);
  $("dialog")?.close();
  forgetUnanswered();
  restoreScroll(root, current.signal);
  if (!isFirst) main.focus({ preventScroll: true });
  view(root, { signal: current.signal, name, query });
  // The answers that the other views get do not tell the server's time.
  if (isFirst && view !== overview) get("board", { limit: 1 }).catch(() => {});
}

// When a session ends its view is hidden, not removed, so that an edit survives.
function drawFrame() {
  document.body.classList.toggle("signed-in", link.signedIn);
  document.body.classList.toggle("offline", !link.online);
  $("#offline").textContent = link.online ? "" : `The supervisor has not answered since ${time(now())}. What you see may be out of date. Trying again…`;
  $("#pulse").textContent = link.online ? "Live" : "Offline";
  main.hidden = !link.signedIn;
  if (link.signedIn) {
    gate.replaceChildren();
    if (!isRouted) route();
  } else if (knowsSession && !gate.firstChild) {
    $("dialog")?.close();
    gate.append(loginForm(Boolean(current)));
    $("#credential").focus();
  }
}

async function start() {
  try {
    await resume();
  } catch {
    return setTimeout(start, POLL_MS);
  }
  knowsSession = true;
  drawFrame();
}

// A form asks the server for nothing by itself, and so would never notice that it is back.
function knock() {
  if (!link.online && knowsSession && !document.hidden && $("form")) get("status").catch(() => {});
}

$("#zone").textContent = `Times are in ${localZone}`;
// A reload leaves nothing of the session in the page.
$("#sign-out").onclick = (event) => act(event, () => signOut().then(() => location.reload()));
link.addEventListener("change", drawFrame);
addEventListener("hashchange", route);
addEventListener("keydown", onKey);
setInterval(knock, POLL_MS);
start();
