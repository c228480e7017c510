// The row of headline figures.

import { peak, sparkline } from "./chart.js";
import { byId, fill, part, repeat } from "./dom.js";
import { count, latency, percent } from "./format.js";

/** @param {import("./api.js").Overview} overview */
export function showTiles({ traffic, failed, throttled, cached, transactions, clients }) {
  const requests = traffic.requests.at(-1) ?? 0;
  const others = (traffic.errors.at(-1) ?? 0) - (failed.at(-1) ?? 0);
  /** @type {(title: string, series: import("./api.js").Series, tone: string) => Tile} */
  const portion = (title, series, tone) => {
    const note = series.at(-1) ? `${percent(series.at(-1), requests)} of all` : "";
    return { title, series, note, tone: peak(series) > 0 ? tone : "quiet" };
  };
  /** @type {Tile[]} */
  const tiles = [
    { title: "Commands/s", series: traffic.requests, note: `peak ${count(peak(traffic.requests))}` },
    { title: "Latency, p99", series: traffic.p99_us, note: `p50 ${latency(traffic.p50_us.at(-1))}`, format: latency },
    { ...portion("Failed/s", failed, "bad"), ...(others > 0 && { note: `+ ${count(others)} app errors` }) },
    portion("Throttled/s", throttled, "warn"),
    portion("From cache/s", cached, "good"),
    { ...portion("Transactions/s", transactions, "plain"), note: "across nodes" },
    { title: "Clients", series: clients, note: "", top: 2 * peak(clients) },
  ];
  repeat(byId("tiles"), "tile", tiles, (tile) => tile.title, showTile);
}

/**
 * @typedef {object} Tile
 * @property {string} title
 * @property {import("./api.js").Series} series
 * @property {string} note
 * @property {string} [tone]
 * @property {number} [top]
 * @property {typeof count} [format]
 */

/** @param {HTMLElement} element @param {Tile} tile */
function showTile(element, { title, series, note, tone = "plain", top, format = count }) {
  element.dataset.tone = tone;
  fill(element, { title, value: format(series.at(-1)), note });
  sparkline(part(element, "chart"), series, { top: top || 1 });
}
