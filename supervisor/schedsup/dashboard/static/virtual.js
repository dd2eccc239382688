// A list of any length, of which only the rows near the screen are fetched and built.

import { h, patch } from "./dom.js";

const PAGE = 50;
const MARGIN = 6; // rows built beyond each edge of the screen
const LOOKAHEAD = 20; // rows fetched beyond it

/** Rows are `--row` high. `fetchPage(offset, limit)` gives {scrollable, rows}; `build(row)` a keyed element. */
export function virtualList({ signal, fetchPage, build, needsRows }) {
  const rows = h("div.rows", { role: "rowgroup" });
  const element = h("div.virtual", {}, rows);
  let pages = new Map();
  let length = 0;
  let built = new Map();

  const rowPx = () => parseFloat(getComputedStyle(element).getPropertyValue("--row"));

  function range(margin) {
    const [top, height] = [-element.getBoundingClientRect().top, rowPx()];
    const first = Math.max(0, Math.floor(top / height) - margin);
    return [first, Math.max(first + 1, Math.min(length, Math.ceil((top + innerHeight) / height) + margin))];
  }

  function wantedPages() {
    const [first, end] = range(LOOKAHEAD);
    const from = Math.floor(first / PAGE);
    return Array.from({ length: Math.ceil(end / PAGE) - from }, (_, n) => from + n);
  }

  async function load() {
    const wanted = wantedPages();
    const answers = await Promise.all(wanted.map((page) => fetchPage(page * PAGE, PAGE)));
    pages = new Map(wanted.map((page, n) => [page, answers[n].rows]));
    length = answers[0].scrollable;
    return answers[0];
  }

  // While scrolling, the rows that are there already are left as they are.
  function draw(scrolling = false) {
    const [[first, end], height] = [range(MARGIN), rowPx()];
    const shown = new Map();
    for (let index = first; index < Math.min(end, length); index++) {
      const row = pages.get(Math.floor(index / PAGE))?.[index % PAGE];
      const node = (scrolling && built.get(index)) || (row ? build(row) : h("div.row.blank", { role: "row", key: `blank ${index}` }));
      node.ariaRowIndex = index + 2;
      shown.set(index, node);
    }
    patch(rows, [...shown.values()]);
    built = new Map([...shown.keys()].map((index, n) => [index, rows.children[n]]));
    rows.style.transform = `translateY(${first * height}px)`;
    element.style.height = `${length * height}px`;
  }

  function moved() {
    draw(true);
    if (!wantedPages().every((page) => pages.has(page))) needsRows();
  }

  addEventListener("scroll", moved, { signal, passive: true });
  addEventListener("resize", moved, { signal });
  return { element, load, draw };
}
