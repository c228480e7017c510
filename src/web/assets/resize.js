// A change of the topology: its progress while it runs, and a line about it afterwards.

import { byId, fill, part, write } from "./dom.js";
import { bytes, count, duration, latency, several } from "./format.js";

const STATES = ["copying", "cutover", "cleaning"];

/** @param {import("./api.js").Overview} overview */
export function showResize({ resize }) {
  const card = byId("resize");
  card.hidden = resize.state === "idle";
  write(byId("last-change"), card.hidden && resize.change ? `Last change: ${resize.change}, ${ending(resize)}` : "");
  if (card.hidden) return;

  const isUndoing = resize.outcome === "undone";
  const title = `${isUndoing ? "Undoing" : "Resizing"}: ${resize.change}`;
  fill(card, { title, detail: details(resize).filter(Boolean).join(" · "), error: resize.error ?? "" });
  const present = STATES.indexOf(resize.state);
  [...part(card, "steps").children].forEach((step, index) => {
    step.className = index < present && !isUndoing ? "done" : "";
    step.setAttribute("aria-current", index === present ? "step" : "false");
  });
  // The total is an estimate, which the count may pass.
  const copied = Math.min(resize.keys_copied / Math.max(resize.keys_total, 1), 0.99);
  part(card, "bar").setAttribute("value", String(resize.state === "copying" ? copied : 1));
}

/** @param {import("./api.js").Resize} resize */
function details({ state, keys_copied, keys_total, keys_cleaned, bytes_copied, elapsed_ms, eta_ms, brake_ms }) {
  return [
    `${count(keys_copied)} of about ${several(keys_total, "key")} copied`,
    bytes(bytes_copied),
    state === "cleaning" && `${count(keys_cleaned)} cleaned up`,
    `${duration(Math.round(elapsed_ms / 1000))} so far`,
    state === "copying" && eta_ms !== null && `about ${duration(Math.ceil(eta_ms / 1000))} left`,
    brake_ms > 0 && `writes to moving keys wait ${brake_ms} ms`,
  ];
}

/** @param {import("./api.js").Resize} resize */
function ending({ outcome, error, keys_copied, elapsed_ms, hold_us }) {
  if (outcome === "undone") return `was undone: ${error}`;
  return `moved ${several(keys_copied, "key")} in ${duration(elapsed_ms / 1000)} and held clients for ${latency(hold_us)}`;
}
