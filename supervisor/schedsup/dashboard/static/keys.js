// Keyboard shortcuts, and the dialog that lists them.

import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { link } from "./link.js";

const go = (hash) => () => (location.hash = hash);

function step(by) {
  const links = [...document.querySelectorAll("main a.name")];
  const index = links.indexOf(document.activeElement);
  const target = index < 0 ? links.find((each) => each.getBoundingClientRect().top > 90) : links[index + by];
  target?.focus({ preventScroll: true });
  target?.scrollIntoView({ block: "nearest" });
}

const KEYS = new Map([
  ["/", ["Search", () => document.querySelector("main .search")?.focus()]],
  ["j", ["Next row", () => step(1)]],
  ["k", ["Previous row", () => step(-1)]],
  ["s", ["Schedules", go("#/")]],
  ["t", ["Timeline", go("#/timeline")]],
  ["n", ["New schedule", go("#/new")]],
  ["?", ["This list", showKeys]],
]);

// Speech input presses single letters by accident, so they can be turned off (WCAG 2.1.4).
const areOff = () => localStorage.getItem("shortcuts") === "off";

export function showKeys() {
  const onchange = ({ target }) => localStorage.setItem("shortcuts", target.checked ? "on" : "off");
  const list = h("dl.keys", {}, [...KEYS].map(([key, [does]]) => [h("dt", {}, h("kbd", {}, key)), h("dd", {}, does)]));
  const toggle = h("label.check", {}, h("input", { type: "checkbox", checked: !areOff(), onchange }), "Use these shortcuts");
  ask({ title: "Keyboard shortcuts", body: [list, toggle], choices: [], decline: "Close" });
}

function shortcut({ key, target }) {
  if (key === "ArrowDown" && target.matches(".search, a.name")) return "j";
  if (key === "ArrowUp" && target.matches("a.name")) return "k";
  // Beside the editor, a stray letter must not leave the page and lose the edit.
  const isTyping = target.matches("input, select, textarea") || document.querySelector(".editor, dialog");
  return !isTyping && !areOff() && key;
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented || !link.signedIn) return;
  const [, action] = KEYS.get(shortcut(event)) ?? [];
  if (!action) return;
  event.preventDefault();
  action();
}
