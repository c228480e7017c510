// Sparklines. The newest second is at the right edge, and the scale starts at zero.

import { shape } from "./dom.js";

/** A proxy that has just started has less history than this, and its lines fill only the right of their charts. */
const FEWEST_SECONDS = 20;
const HEIGHT = 100;

/**
 * A line runs straight across the seconds that have no value.
 * @param {Element} svg
 * @param {import("./api.js").Series} series
 * @param {{top?: number, limit?: number | null}} [scale] The least value of the top edge, and a level to rule.
 */
export function sparkline(svg, series, { top = 1, limit = null } = {}) {
  const [width, highest] = [seconds(series) - 1, Math.max(top, peak(series))];
  const y = (/** @type {number} */ value) => (HEIGHT * (0.97 - (0.92 * value) / highest)).toFixed(1);
  const start = seconds(series) - series.length;
  const points = series.flatMap((value, index) => (value === null ? [] : [[start + index, y(value)]]));
  const [first, last] = [points.at(0)?.[0] ?? 0, points.at(-1)?.[0] ?? 0];

  svg.setAttribute("viewBox", `0 0 ${width} ${HEIGHT}`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("chart");
  svg.replaceChildren(
    shape("path", { class: "base", d: `M0 ${y(0)}H${width}` }),
    shape("polygon", { points: `${first},${HEIGHT} ${points.join(" ")} ${last},${HEIGHT}` }),
    shape("polyline", { points: points.join(" ") }),
  );
  if (limit !== null && limit <= highest) svg.append(shape("path", { class: "limit", d: `M0 ${y(limit)}H${width}` }));
}

/** The time that a series' chart covers. @param {import("./api.js").Series} series */
export function seconds(series) {
  return Math.max(series.length, FEWEST_SECONDS);
}

/** @param {import("./api.js").Series} series */
export function peak(series) {
  return Math.max(0, ...series.map((value) => value ?? 0));
}
