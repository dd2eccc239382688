// A pipeline's graph, in layers from left to right.

import { svg } from "./dom.js";
import { kindOf, shape } from "./outcomes.js";
import { scheduleUrl } from "./parts.js";

const NODE = { height: 28, gap: 8, padding: 40, character: 7.2, characters: 28 };
const PASSING_HEIGHT = 4; // of an edge that crosses a layer
const [LAYER_GAP, MARGIN] = [40, 16];
const MIN_SCALE = 0.85; // a graph that would have to shrink further scrolls
const CONDITIONS = { failure: "on failure", done: "always" };

const shortName = ({ name }) => (name.length > NODE.characters ? `${name.slice(0, NODE.characters - 9)}…${name.slice(-8)}` : name);
export const noteOn = (step) => (step.enabled ? CONDITIONS[step.after_on] : "disabled");
const widthOf = (step) => NODE.padding + NODE.character * shortName(step).length + (noteOn(step) ? 6 * noteOn(step).length + 6 : 0);

/** Slots by layer. An edge has a slot in each layer that it crosses, so it never runs behind a step. */
function layersOf(steps) {
  const [layers, slots] = [[], new Map()];
  function slotAt(key, depth, step) {
    if (!slots.has(key)) {
      slots.set(key, { step, depth, height: step ? NODE.height : PASSING_HEIGHT, from: new Map(), own: [] });
      (layers[depth] ??= []).push(slots.get(key));
    }
    return slots.get(key);
  }
  const downstreams = Map.groupBy(steps.flatMap((step) => step.after ?? []), (name) => name);
  for (const step of steps) {
    const upstreams = (step.after ?? []).map((name) => slots.get(name)).filter(Boolean);
    const own = slotAt(step.name, Math.max(-1, ...upstreams.map(({ depth }) => depth)) + 1, step);
    for (const upstream of upstreams) {
      // Long edges travel together: into the end that has more of them, or out of it.
      const joins = upstreams.length >= downstreams.get(upstream.step.name).length;
      const bundle = joins ? `to ${step.name}` : `from ${upstream.step.name} ${step.after_on}`;
      let last = upstream;
      for (let depth = upstream.depth + 1; depth <= own.depth; depth++) {
        const next = depth === own.depth ? own : slotAt(`${bundle} ${depth}`, depth);
        next.from.set(last, step.after_on);
        for (const end of [upstream, own]) end.own.push([last, next, step.after_on]);
        last = next;
      }
    }
  }
  return layers;
}

/** Give each slot a `y` level with what leads to it. Those that would overlap move apart as a block. */
function stack(layer) {
  for (const slot of layer) slot.y = [...slot.from.keys()].reduce((sum, { y }) => sum + y / slot.from.size, 0);
  const blocks = [];
  for (const slot of layer.toSorted((a, b) => a.y - b.y)) {
    let block = { slots: [slot], middle: slot.y, height: slot.height + NODE.gap };
    while (blocks.length && blocks.at(-1).middle + blocks.at(-1).height / 2 > block.middle - block.height / 2) {
      const above = blocks.pop();
      const slots = [...above.slots, ...block.slots];
      block = { slots, middle: slots.reduce((sum, { y }) => sum + y / slots.length, 0), height: above.height + block.height };
    }
    blocks.push(block);
  }
  for (const { slots, middle, height } of blocks) {
    let top = middle - height / 2;
    for (const slot of slots) {
      slot.y = top + (slot.height + NODE.gap) / 2;
      top += slot.height + NODE.gap;
    }
  }
}

function layOut(steps) {
  const layers = layersOf(steps);
  let x = MARGIN;
  for (const layer of layers) {
    stack(layer);
    const width = Math.max(...layer.map(({ step }) => (step ? widthOf(step) : 0)));
    for (const slot of layer) Object.assign(slot, { x, width });
    x += width + LAYER_GAP;
  }
  const slots = layers.flat();
  const top = Math.min(...slots.map(({ y }) => y)) - NODE.height / 2 - MARGIN;
  for (const slot of slots) slot.y = Math.round(slot.y - top);
  return { slots, width: Math.ceil(x - LAYER_GAP + MARGIN), height: Math.max(...slots.map(({ y }) => y)) + NODE.height / 2 + MARGIN };
}

function edge(from, to, condition) {
  const [start, bend] = [from.x + from.width, to.x - LAYER_GAP / 2];
  const onward = to.step ? "" : `h${to.width}`;
  return svg("path", { class: `edge on-${condition}`, d: `M${start} ${from.y}C${bend} ${from.y} ${bend} ${to.y} ${to.x} ${to.y}${onward}` });
}

function node({ step, x, y, width }, record) {
  const words = [step.name, step.after && `after ${step.after.join(", ")}`, noteOn(step), record?.words].filter(Boolean).join("; ");
  // Speech input finds a link by what it shows, so its label starts with that.
  const shown = [shortName(step), noteOn(step)].filter(Boolean).join(" ");
  const label = shown === step.name ? words : `${shown}: ${words}`;
  return svg("a", { key: step.name, class: `node ${record ? kindOf(record) : "coming"}`, href: scheduleUrl(step.name), "aria-label": label, transform: `translate(${x} ${y})` },
    svg("title", {}, words),
    svg("rect", { y: -NODE.height / 2, width, height: NODE.height, rx: 6 }),
    shape(record ? kindOf(record) : "coming", { transform: "translate(14)" }),
    svg("text", { x: 26, y: 4.5 }, svg("tspan", { class: "step" }, shortName(step)), noteOn(step) && svg("tspan", { dx: 2 }, ` ${noteOn(step)}`)));
}

/** `steps` has each after its upstreams. `cells` are the results of one occurrence, by step. */
export function graph(steps, cells, room) {
  const { slots, width, height } = layOut(steps);
  const scale = Math.max(MIN_SCALE, Math.min(1, room / width));
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, width: Math.floor(width * scale), height: Math.ceil(height * scale) },
    slots.flatMap((to) => [...to.from].map(([from, condition]) => edge(from, to, condition))),
    slots.filter(({ step }) => step).map((slot) => [
      node(slot, cells.get(slot.step.name)?.record),
      svg("g", { class: "own-edges" }, slot.own.map((each) => edge(...each))),
    ]));
}
