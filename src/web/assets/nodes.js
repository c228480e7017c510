// Each node's health and load.

import { peak, sparkline } from "./chart.js";
import { colourOf, tint } from "./colours.js";
import { byId, fill, part, repeat } from "./dom.js";
import { bytes, count, duration, latency, percent, several } from "./format.js";

/** A node stands out once it takes this many times its share, of enough requests for that not to be chance. */
const OVERLOAD = 1.5;
const ENOUGH_REQUESTS = 200;
/** Keeps the pings on an idle link from looking like traffic. */
const LEAST_SCALE = 30;
const MAX_NODES_BESIDE_KEYS = 5;
const NOTABLE_LAG_MS = 2000;

/** @param {import("./api.js").Overview} overview */
export function showNodes({ nodes }) {
  document.body.classList.toggle("large-fleet", nodes.length > MAX_NODES_BESIDE_KEYS);
  const total = nodes.reduce((sum, node) => sum + (node.traffic.requests.at(-1) ?? 0), 0);
  // One scale for all, so that the busiest node looks it.
  const top = Math.max(LEAST_SCALE, ...nodes.map((node) => peak(node.traffic.requests)));

  /** @param {HTMLElement} item @param {import("./api.js").RedisNode} node */
  const show = (item, { name, address, server, weight, share, up, error, usage, replicas, traffic }) => {
    const [rate, errors] = [traffic.requests.at(-1), traffic.errors.at(-1)];
    // Most error replies are the application's own, such as WRONGTYPE, and say nothing of the node's health.
    const notes = [usage && describeMemory(usage), usage && describeReplicas(replicas), errors && `${count(errors)} error replies/s`];
    fill(item, {
      name,
      address: [address === name ? "" : address, server, weight > 1 ? `weight ${weight}` : ""].filter(Boolean).join(" · "),
      status: up ? "up" : "down",
      error: error ?? "",
      usage: up ? notes.filter(Boolean).join(" · ") : "",
      share: percent(share, 1),
      load: percent(rate, total),
      rate: count(rate),
      latency: latency(traffic.p99_us.at(-1)),
    });
    part(item, "status").className = `tag ${up ? "good" : "bad"}`;
    part(item, "load").classList.toggle("hot", total >= ENOUGH_REQUESTS && (rate ?? 0) > OVERLOAD * share * total);
    part(item, "latency").title = `p50 ${latency(traffic.p50_us.at(-1))}`;
    tint(item, name);
    sparkline(part(item, "chart"), traffic.requests, { top });
  };
  // Colours go out in the order of first asking, which must not depend on who is down.
  nodes.forEach((node) => colourOf(node.name));
  const downFirst = nodes.toSorted((one, other) => Number(one.up) - Number(other.up));
  repeat(byId("nodes"), "node", downFirst, (node) => node.name, show);
}

/** @param {import("./api.js").Usage} usage */
function describeMemory({ used_memory, max_memory }) {
  const limit = max_memory > 0 ? `of ${bytes(max_memory)} (${percent(used_memory, max_memory)})` : "used";
  return `${bytes(used_memory)} ${limit}`;
}

/** @param {import("./api.js").Replica[]} replicas */
function describeReplicas(replicas) {
  const syncing = replicas.filter((replica) => !replica.online).length;
  const lag = Math.max(0, ...replicas.map((replica) => (replica.online ? replica.lag_ms : 0)));
  return [
    replicas.length === 0 ? "no replicas" : several(replicas.length, "replica"),
    syncing > 0 && `${count(syncing)} syncing`,
    lag >= NOTABLE_LAG_MS && `${duration(Math.round(lag / 1000))} behind`,
  ]
    .filter(Boolean)
    .join(", ");
}
