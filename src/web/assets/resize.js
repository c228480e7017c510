// A change of the topology: its progress while it runs, and how it ended.

import { byId, fill, part, write } from "./dom.js";
import { bytes, count, duration, latency, several } from "./format.js";

const STATES = ["copying", "cutover", "cleaning"];
/** @type {Map<string | null, string>} */
const TITLES = new Map([["repair", "Moving stray keys to their owners"], ["backup", "Backing up"]]);
/** For this long, a change that went well is shown at the top. One that did not stays until it is dismissed. */
const NEWS_MS = 10 * 60_000;

/** @param {import("./api.js").Overview} overview */
export function showResize(overview) {
  const [{ resize }, card] = [overview, byId("resize")];
  card.hidden = resize.state === "idle";
  write(byId("last-change"), card.hidden && resize.change ? `Last change: ${ending(overview).join(". ")}` : "");
  if (card.hidden) return;

  const isUndoing = resize.outcome === "undone";
  const title = isUndoing ? `Undoing: ${resize.change}` : (TITLES.get(resize.change) ?? `Resizing: ${resize.change}`);
  fill(card, { title, detail: details(resize).filter(Boolean).join(" · "), error: resize.error ?? "" });
  card.dataset.tone = isUndoing ? "warn" : "plain";
  part(card, "steps").hidden = isUndoing;
  const present = STATES.indexOf(resize.state);
  [...part(card, "steps").children].forEach((step, index) => {
    step.className = index < present ? "done" : "";
    step.setAttribute("aria-current", index === present ? "step" : "false");
  });
  part(card, "bar").setAttribute("value", String(moved(resize)));
}

/** @type {import("./attention.js").Finder} */
export const lastChange = (overview) => {
  const { state, change, error, id, started_at, conflicts } = overview.resize;
  if (state !== "idle" || !change || (!error && !conflicts && age(overview) > NEWS_MS)) return [];
  const [title, detail] = ending(overview);
  const tone = error ? "bad" : conflicts ? "warn" : "good";
  return [{ id: `change ${id} ${started_at}`, tone, title, detail, brief: error ? "A change failed" : "Stray keys are left", isOver: true }];
};

/** The part of the keys that is on the new owners, so it runs back while a change is undone. */
function moved(/** @type {import("./api.js").Resize} */ { state, outcome, keys_copied, keys_cleaned, keys_total }) {
  if (state !== "copying" && outcome !== "undone") return 1;
  // The total is an estimate, which the count may pass.
  return Math.min(Math.max(keys_copied - keys_cleaned, 0) / Math.max(keys_total, 1), 0.95);
}

/** @param {import("./api.js").Resize} resize */
function details({ state, outcome, keys_copied, keys_total, keys_cleaned, bytes_copied, elapsed_ms, eta_ms, brake_ms }) {
  return [
    `${count(keys_copied)} of about ${several(keys_total, "key")} copied`,
    bytes(bytes_copied),
    state === "cleaning" && `${count(keys_cleaned)} ${outcome === "undone" ? "copies" : "originals"} deleted`,
    `${duration(Math.round(elapsed_ms / 1000))} so far`,
    state === "copying" && eta_ms !== null && `about ${duration(Math.ceil(eta_ms / 1000))} left`,
    brake_ms > 0 && `writes to moving keys wait ${brake_ms} ms`,
  ];
}

/** A title and its detail. @param {import("./api.js").Overview} overview */
function ending(overview) {
  const { change, outcome, error, keys_copied, elapsed_ms, hold_us, conflicts } = overview.resize;
  const when = `${duration(Math.round(age(overview) / 1000))} ago`;
  if (outcome === "undone") return [`“${change}” was undone`, `${when}: ${error}`];
  if (error) return [`“${change}” was committed with an error`, `${when}: ${error}`];
  if (conflicts) return [`“${change}” left ${several(conflicts, "stray key")}`, `${when}: their owners have those keys too.`];
  const work = `copied ${several(keys_copied, "key")} in ${duration(elapsed_ms / 1000)}`;
  return [`“${change}” is done`, `${when}: it ${work}, and held clients for ${latency(hold_us)}`];
}

/** The time since the last change ended. @param {import("./api.js").Overview} overview */
function age({ time_ms, resize }) {
  return Math.max(time_ms - resize.started_at - resize.elapsed_ms, 0);
}
