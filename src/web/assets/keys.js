// The table of the hottest keys.

import { peak, seconds, sparkline } from "./chart.js";
import { tint } from "./colours.js";
import { byId, fill, part, repeat, write } from "./dom.js";
import { bytes, count, percent } from "./format.js";

/** Only a hot key's trend reaches the top of its chart. */
const HEADROOM = 1.8;

/** @param {import("./api.js").Overview} overview */
export function showKeys({ keys, nodes, tracking, traffic }) {
  const down = new Set(nodes.filter((node) => !node.up).map((node) => node.name));
  /** @type {(row: HTMLElement, key: import("./api.js").Key) => void} */
  const show = (row, key) => showKey(row, key, down.has(key.node));
  repeat(byId("keys"), "key", keys, (key) => key.id, show);

  const empty = byId("no-keys");
  byId("key-table").hidden = byId("keys").childElementCount === 0;
  empty.hidden = !byId("key-table").hidden;
  part(empty, "idle").hidden = !tracking.on;
  part(empty, "off").hidden = tracking.on;
  write(byId("window"), `over ${tracking.window_s} s · hot from ${count(tracking.threshold)}/s`);
  const longest = Math.max(4, ...nodes.map((node) => node.name.length));
  byId("key-table").style.setProperty("--longest-node", String(longest));
  write(byId("span"), `Last ${seconds(traffic.requests)} s`);
}

/** @param {HTMLElement} row @param {import("./api.js").Key} key @param {boolean} isDown */
function showKey(row, key, isDown) {
  const commands = key.reads + key.writes;
  const { all, reads, writes } = key.limits;
  const limit = (/** @type {number | null} */ rate, /** @type {string} */ unit) => (rate === null ? "" : count(rate) + unit);
  const limits = [limit(all, "/s"), limit(reads, " reads/s"), limit(writes, " writes/s")].filter(Boolean);
  const isCached = key.cacheable && key.cached > 0;
  fill(row, {
    name: key.name,
    db: key.db === 0 ? "" : `db ${key.db}`,
    down: isDown ? "node down" : "",
    hot: key.hot ? "hot" : "",
    shield: key.under_shield ? `shielded${key.shared > 0 ? `, ${percent(key.shared, commands)} shared` : ""}` : "",
    throttled: key.throttled > 0 ? `${percent(key.throttled, 1)} throttled` : "",
    clamp: limits.length > 0 ? `clamp ${limits.join(", ")}` : "",
    cache: isCached ? `${percent(key.cached, commands)} cached` : key.cacheable ? "cacheable" : "",
    node: key.node,
    rate: count(key.per_second),
    writes: percent(key.writes, commands),
    bytes: bytes(key.bytes_per_second),
  });
  part(row, "cache").classList.toggle("good", isCached);
  row.classList.toggle("is-hot", key.hot);
  tint(row, key.node);
  // The trend is of all the key's commands, so only a limit that covers them all is ruled on it.
  const ruled = [all, key.writes === 0 ? reads : null, key.reads === 0 ? writes : null].filter((rate) => rate !== null);
  const top = key.hot ? 1 : HEADROOM * peak(key.history) + 1;
  sparkline(part(row, "chart"), key.history, { top, limit: ruled.length > 0 ? Math.min(...ruled) : null });
}
