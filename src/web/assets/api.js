// What the proxy answers. A series has a value for each second, oldest first, and null where there is none.

/** @typedef {(number | null)[]} Series */
/** @typedef {Record<"requests" | "errors" | "p50_us" | "p99_us", Series>} Traffic */

/**
 * @typedef {object} Key
 * @property {string} id
 * @property {string} name
 * @property {number} db
 * @property {string} node
 * @property {number} position On the ring, from 0 to 1.
 * @property {number} per_second
 * @property {number} bytes_per_second
 * @property {number} reads This count and the next three cover the report's window.
 * @property {number} writes
 * @property {number} cached
 * @property {number} shared The reads that joined another in the shield.
 * @property {boolean} under_shield
 * @property {number} throttled The part of its commands that is being refused, from 0 to 1.
 * @property {Record<"all" | "reads" | "writes", number | null>} limits
 * @property {boolean} hot
 * @property {boolean} cacheable
 * @property {Series} history
 */

/** @typedef {Record<"used_memory" | "max_memory", number>} Usage */
/** @typedef {{address: string, online: boolean, lag_ms: number}} Replica */

/**
 * @typedef {object} RedisNode
 * @property {string} name
 * @property {string} address
 * @property {number} weight
 * @property {number} share
 * @property {boolean} up
 * @property {string | null} error
 * @property {string | null} server
 * @property {Usage | null} usage
 * @property {Replica[]} replicas
 * @property {Traffic} traffic
 */

/**
 * @typedef {object} Resize
 * @property {"idle" | "copying" | "cutover" | "cleaning"} state
 * @property {number} id
 * @property {string | null} change
 * @property {"committed" | "undone" | null} outcome
 * @property {string | null} error
 * @property {string | null} store_error
 * @property {number} started_at In milliseconds since 1970.
 * @property {number} keys_total
 * @property {number} keys_copied
 * @property {number} keys_cleaned
 * @property {number} conflicts The strays that a repair left, since their owners have those keys too.
 * @property {number} bytes_copied
 * @property {number} elapsed_ms
 * @property {number | null} eta_ms
 * @property {number} brake_ms
 * @property {number} hold_us
 */

/** @typedef {{name: string, db: number, way: string, calls: number, advice: string}} Script */
/** @typedef {{id: string, started_at: number, keys: string[], waiting_for: string}} Doubt */

/**
 * @typedef {object} Overview
 * @property {string} version
 * @property {number} time_ms By the proxy's clock, since 1970.
 * @property {number} uptime_s
 * @property {boolean} draining
 * @property {number} epoch
 * @property {{address: string, epoch: number, coordinator: boolean, self: boolean, silent: boolean}[]} peers
 * @property {Traffic} traffic
 * @property {Series} failed The errors that are a node's fault.
 * @property {Record<string, number>} failing Those of the last five seconds, by their codes.
 * @property {Series} throttled
 * @property {Series} cached
 * @property {Series} transactions Those across nodes.
 * @property {{count: number, oldest: Doubt[]}} in_doubt
 * @property {Series} clients
 * @property {RedisNode[]} nodes
 * @property {{on: boolean, window_s: number, threshold: number}} tracking
 * @property {Key[]} keys
 * @property {Script[]} scripts
 * @property {Resize} resize
 */

/** @typedef {{node: string, from: number, to: number}} Stretch */
/** @typedef {{slices: number, arcs: Stretch[], moving: Stretch[]}} Ring */

const PATIENCE_MS = 4000;

/** The proxy answered, and said no. */
export class Refusal extends Error {}

/** @type {(query: URLSearchParams) => Promise<Overview>} */
export const fetchOverview = (query) => get(`api/overview?${query}`);

/** @type {() => Promise<Ring>} */
export const fetchRing = () => get("api/ring");

/** @param {string} path */
async function get(path) {
  // fetch refuses a URL with a login in it, which the page's own may have.
  const url = new URL(path, location.origin + location.pathname);
  // With this header a refusal comes at once. Without it, the request would hang on the browser's login prompt.
  const response = await fetch(url, { headers: { "X-Requested-With": "ringway" }, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401 || response.status === 403) throw new Refusal(await response.text());
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}
