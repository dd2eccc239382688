// Keyboard shortcuts. The footer lists them.

const go = (hash) => () => (location.hash = hash);

function step(by) {
  const links = [...document.querySelectorAll("main a.name")];
  const index = links.indexOf(document.activeElement);
  const target = index < 0 ? links.find((link) => link.getBoundingClientRect().top > 90) : links[index + by];
  target?.focus({ preventScroll: true });
  target?.scrollIntoView({ block: "nearest" });
}

const KEYS = {
  "/": () => document.querySelector("main .search")?.focus(),
  j: () => step(1),
  k: () => step(-1),
  s: go("#/"),
  t: go("#/timeline"),
  n: go("#/new"),
};

export function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const intoList = key === "ArrowDown" && target.matches(".search, a.name");
  const arrow = intoList ? "j" : key === "ArrowUp" && target.matches("a.name") && "k";
  // Beside a form, a stray letter must not leave the page and lose the edit.
  const typing = target.matches("input, select") || document.querySelector("form");
  const action = KEYS[arrow || (!typing && key)];
  if (!action) return;
  event.preventDefault();
  action();
}
