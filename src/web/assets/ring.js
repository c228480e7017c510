// The ring: who owns each arc, which arcs are moving, and where the hottest keys fall. Zero is at the top.

import { tint } from "./colours.js";
import { byId, fill, part, shape, write } from "./dom.js";
import { count } from "./format.js";

const [RADIUS, MOVING_RADIUS, SPIKE_BASE, SPIKE_LENGTH] = [96, 76, 112, 30];

/** @param {import("./api.js").Ring} ring */
export function showArcs({ slices, arcs, moving }) {
  part(byId("ring"), "arcs").replaceChildren(...paths(arcs, slices, RADIUS));
  part(byId("ring"), "moving").replaceChildren(...paths(moving, slices, MOVING_RADIUS));
  write(byId("legend"), moving.length > 0 ? "inner arcs are moving" : "spikes are the hottest keys");
}

/** @param {import("./api.js").Overview} overview */
export function showRing({ nodes, keys, epoch }) {
  const ring = byId("ring");
  fill(ring, { count: count(nodes.length), caption: `${nodes.length === 1 ? "node" : "nodes"} · epoch ${epoch}` });
  for (const path of part(ring, "arcs").children) {
    path.classList.toggle("down", nodes.some((node) => !node.up && node.name === path.getAttribute("data-node")));
  }

  const highest = Math.max(1, ...keys.map((key) => key.per_second));
  const spikes = keys.map(({ position, per_second, hot, node, name }) => {
    const [x, y] = point(position, SPIKE_BASE + 3 + SPIKE_LENGTH * Math.sqrt(per_second / highest));
    const spike = shape("g", { class: hot ? "is-hot" : "" });
    const title = shape("title", {});
    write(title, `${name}: ${count(per_second)}/s`);
    const stem = shape("path", { d: `M${point(position, SPIKE_BASE)}L${x},${y}` });
    spike.append(title, stem, shape("circle", { cx: x, cy: y, r: hot ? 4.5 : 2.5 }));
    tint(spike, node);
    return spike;
  });
  part(ring, "spikes").replaceChildren(...spikes.reverse());
}

/** One path for each node. @param {import("./api.js").Stretch[]} stretches @param {number} slices @param {number} radius */
function paths(stretches, slices, radius) {
  /** @type {Map<string, string>} */
  const outlines = new Map();
  for (const { node, from, to } of stretches) {
    // In two halves, since an SVG arc cannot be a whole circle.
    const [start, middle, end] = [from, (from + to) / 2, to].map((slice) => point(slice / slices, radius));
    const arc = `A${radius} ${radius} 0 0 1`;
    outlines.set(node, `${outlines.get(node) ?? ""}M${start}${arc} ${middle}${arc} ${end}`);
  }
  return [...outlines].map(([node, d]) => {
    const path = shape("path", { d, "data-node": node });
    tint(path, node);
    return path;
  });
}

/** @param {number} turn @param {number} radius */
function point(turn, radius) {
  const angle = 2 * Math.PI * turn;
  return [Math.sin(angle), -Math.cos(angle)].map((unit) => (unit * radius).toFixed(2));
}
