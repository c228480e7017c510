// Whatever needs a person now, worst first, and the header's word for it.

import { byId, fill, part, repeat } from "./dom.js";
import { count, duration, several } from "./format.js";
import { recall, remember } from "./preferences.js";
import { lastChange } from "./resize.js";

/**
 * @typedef {object} Concern
 * @property {string} id
 * @property {"good" | "warn" | "bad"} tone
 * @property {string} title
 * @property {string} detail
 * @property {string} [brief] For the header, in place of the title.
 * @property {boolean} [isOver] It is about the past, so it can be dismissed.
 */

const TONES = ["bad", "warn", "good"];
/** More nodes or keys than this share one entry, or they would push all else off a phone's screen. */
const MAX_SEPARATE = 3;

/**
 * Returns the header's text and tone.
 * @param {import("./api.js").Overview} overview
 * @returns {[string, Concern["tone"]]}
 */
export function showAttention(overview) {
  const concerns = [nodesDown, inDoubt, lastChange, store, silentPeers, failures, shielded, draining]
    .flatMap((find) => find(overview))
    .filter((concern) => concern.id !== recall("dismissed"))
    .sort((one, other) => TONES.indexOf(one.tone) - TONES.indexOf(other.tone));
  repeat(byId("attention"), "concern", concerns, (concern) => concern.id, showConcern);
  const worst = concerns.find((concern) => concern.tone !== "good");
  return worst ? [worst.brief ?? worst.title, worst.tone] : [`${several(overview.nodes.length, "node")} up`, "good"];
}

/** @param {HTMLElement} item @param {Concern} concern */
function showConcern(item, { id, tone, title, detail, isOver }) {
  item.dataset.tone = tone;
  fill(item, { title, detail });
  part(item, "dismiss").hidden = !isOver;
  part(item, "dismiss").onclick = () => {
    remember("dismissed", id);
    item.remove();
  };
}

/** @typedef {(overview: import("./api.js").Overview) => Concern[]} Finder */

/** @type {Finder} */
const nodesDown = ({ nodes }) => {
  const down = nodes.filter((node) => !node.up);
  const names = down.map((node) => node.name).join(", ");
  const summary = `${count(down.length)} of ${several(nodes.length, "node")} are down`;
  if (down.length > MAX_SEPARATE) return [{ id: "nodes", tone: "bad", title: summary, detail: names }];
  return down.map(({ name, error }) => ({
    id: `node ${name}`,
    tone: "bad",
    title: `Node ${name} is down`,
    detail: `Commands for its keys fail: ${error}`,
    brief: down.length > 1 ? `${names} are down` : `${name} is down`,
  }));
};

/** @type {Finder} */
const inDoubt = ({ in_doubt, time_ms }) => {
  const brief = `${several(in_doubt.count, "transaction")} in doubt`;
  /** @type {Concern[]} */
  const listed = in_doubt.oldest.map(({ id, started_at, keys, waiting_for }) => ({
    id: `transaction ${id}`,
    tone: "bad",
    title: `Transaction ${id} is in doubt`,
    detail:
      `It began ${duration(Math.round(Math.max(time_ms - started_at, 0) / 1000))} ago, and ${keys.join(", ")} cannot ` +
      `be used until node ${waiting_for} answers. If it never will, run PROXY RESOLVE ${id} with COMMIT or ABORT.`,
    brief,
  }));
  if (in_doubt.count === listed.length) return listed;
  return [...listed, { id: "transactions", tone: "bad", title: brief, detail: "PROXY TRANSACTIONS lists them all." }];
};

/** @type {Finder} */
const store = ({ resize: { store_error } }) => {
  const effect = "Changes to the nodes and the clamps must wait, and the other proxies' figures are left out";
  if (!store_error) return [];
  return [{ id: "store", tone: "bad", title: "The state store cannot be reached", detail: `${effect}: ${store_error}` }];
};

/** @type {Finder} */
const silentPeers = ({ peers, resize }) =>
  peers
    .filter((peer) => peer.silent && !resize.store_error)
    .map(({ address }) => ({
      id: `peer ${address}`,
      tone: "warn",
      title: `Proxy ${address} has gone silent`,
      detail: "Its keys are left out of the sums over all proxies.",
    }));

/** A node that is down has an entry of its own. @type {Finder} */
const failures = ({ failing }) => {
  const codes = Object.entries(failing).filter(([code]) => code !== "NODEDOWN");
  const detail = `In the last 5 s: ${codes.map(([code, total]) => `${count(total)} ${code}`).join(", ")}.`;
  return codes.length > 0 ? [{ id: "failures", tone: "bad", title: "Nodes are failing commands", detail }] : [];
};

/** @type {Finder} */
const shielded = ({ keys }) => {
  const all = keys.filter((key) => key.under_shield);
  const brief = `${several(all.length, "key")} under the shield`;
  const effect = "commands wait in the proxy, so that other keys can pass. None is refused.";
  if (all.length > MAX_SEPARATE) return [{ id: "shield", tone: "warn", title: brief, detail: `Their ${effect}` }];
  return all.map(({ id, name, node }) => ({
    id: `shield ${id}`,
    tone: "warn",
    title: `Key ${name} is under the shield`,
    detail: `It crowds node ${node}. Its ${effect}`,
    brief,
  }));
};

/** @type {Finder} */
const draining = ({ draining }) => {
  const detail = "It takes no new clients, and stops when the work in flight has ended.";
  return draining ? [{ id: "draining", tone: "warn", title: "This proxy is draining", detail, brief: "Draining" }] : [];
};
