// Sparklines. The newest second is at the right edge, and the scale starts at zero.

import { shape } from "./dom.js";

const SECONDS = 120;
const HEIGHT = 100;

/**
 * @param {Element} svg
 * @param {import("./api.js").Series} series
 * @param {{top?: number, limit?: number | null}} [scale] The least value of the top edge, and a level to rule.
 */
export function sparkline(svg, series, { top = 1, limit = null } = {}) {
  const highest = Math.max(top, peak(series));
  const y = (/** @type {number} */ value) => (HEIGHT * (1 - (0.94 * value) / highest) - 2).toFixed(1);
  const first = series.findIndex((value) => value !== null);
  const points = first < 0 ? [] : series.slice(first);
  const start = SECONDS - points.length;
  const line = points.map((value, index) => `${start + index},${y(value ?? 0)}`).join(" ");

  svg.setAttribute("viewBox", `0 0 ${SECONDS - 1} ${HEIGHT}`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("chart");
  svg.replaceChildren(
    shape("path", { class: "base", d: `M0 ${y(0)}H${SECONDS}` }),
    shape("polygon", { points: `${start},${HEIGHT} ${line} ${SECONDS - 1},${HEIGHT}` }),
    shape("polyline", { points: line }),
  );
  if (limit !== null && limit <= highest) svg.append(shape("path", { class: "limit", d: `M0 ${y(limit)}H${SECONDS}` }));
}

/** @param {import("./api.js").Series} series */
export function peak(series) {
  return Math.max(0, ...series.map((value) => value ?? 0));
}
