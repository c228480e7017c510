// Each node's health and load.

import { peak, sparkline } from "./chart.js";
import { byId, fill, part, repeat, tint } from "./dom.js";
import { count, latency, percent } from "./format.js";

/** A node stands out once it takes this many times its share, of enough requests for that not to be chance. */
const OVERLOAD = 1.5;
const ENOUGH_REQUESTS = 200;
/** Keeps the pings on an idle link from looking like traffic. */
const LEAST_SCALE = 30;

/** @param {import("./api.js").Overview} overview */
export function showNodes({ nodes }) {
  const total = nodes.reduce((sum, node) => sum + (node.traffic.requests.at(-1) ?? 0), 0);
  // One scale for all, so that the busiest node looks it.
  const top = Math.max(LEAST_SCALE, ...nodes.map((node) => peak(node.traffic.requests)));

  /** @param {HTMLElement} item @param {import("./api.js").RedisNode} node */
  const show = (item, { name, address, server, weight, share, up, error, traffic }) => {
    const [rate, errors] = [traffic.requests.at(-1), traffic.errors.at(-1)];
    fill(item, {
      name,
      address: [address === name ? "" : address, server, weight > 1 ? `weight ${weight}` : ""].filter(Boolean).join(" · "),
      status: up ? "up" : "down",
      error: error ?? (errors ? `${count(errors)}/s answered with an error` : ""),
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
  repeat(byId("nodes"), "node", nodes, (node) => node.name, show);
}
