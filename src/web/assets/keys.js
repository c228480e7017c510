// The table of the hottest keys.

import { peak, seconds, sparkline } from "./chart.js";
import { byId, fill, part, repeat, tint, write } from "./dom.js";
import { bytes, count, percent } from "./format.js";

/** Only a hot key's trend reaches the top of its chart. */
const HEADROOM = 1.8;

/** @param {import("./api.js").Overview} overview */
export function showKeys({ keys, nodes, tracking, traffic }) {
  const empty = byId("no-keys");
  byId("key-table").hidden = keys.length === 0;
  empty.hidden = keys.length > 0;
  part(empty, "idle").hidden = !tracking.on;
  part(empty, "off").hidden = tracking.on;
  write(byId("window"), `over ${tracking.window_s} s · hot from ${count(tracking.threshold)}/s`);
  const longest = Math.max(4, ...nodes.map((node) => node.name.length));
  byId("key-table").style.setProperty("--longest-name", String(Math.min(longest, 22)));
  write(byId("span"), `Last ${seconds(traffic.requests)} s`);
  repeat(byId("keys"), "key", keys, (key) => key.id, showKey);
}

/** @param {HTMLElement} row @param {import("./api.js").Key} key */
function showKey(row, key) {
  const commands = key.reads + key.writes;
  const clamp = key.limit === null ? "" : `clamp ${count(key.limit)}/s`;
  const cache = key.cacheable ? "cacheable" : "";
  fill(row, {
    name: key.name,
    db: key.db === 0 ? "" : `db ${key.db}`,
    hot: key.hot ? "hot" : "",
    clamp: key.clamped > 0 ? `${percent(key.clamped, commands)} throttled` : clamp,
    cache: key.cached > 0 ? `${percent(key.cached, commands)} cached` : cache,
    node: key.node ?? "–",
    rate: count(key.per_second),
    writes: percent(key.writes, commands),
    bytes: bytes(key.bytes_per_second),
  });
  part(row, "name").title = key.name;
  part(row, "node").title = key.node ?? "The key is too long for the report to place";
  part(row, "clamp").title = clamp;
  part(row, "clamp").classList.toggle("warn", key.clamped > 0);
  part(row, "cache").classList.toggle("good", key.cached > 0);
  row.classList.toggle("is-hot", key.hot);
  tint(row, key.node);
  sparkline(part(row, "chart"), key.history, { top: key.hot ? 1 : HEADROOM * peak(key.history) + 1, limit: key.limit });
}
