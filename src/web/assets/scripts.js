// The scripts on the slow path, each with what would take it off.

import { byId, fill, repeat } from "./dom.js";
import { several } from "./format.js";

/** @param {import("./api.js").Overview} overview */
export function showScripts({ scripts }) {
  /** @type {(item: HTMLElement, script: import("./api.js").Script) => void} */
  const show = (item, { name, db, way, calls, advice }) =>
    fill(item, {
      name,
      db: db === 0 ? "" : `db ${db}`,
      way: way === "database" ? "holds its whole database" : "holds its keys",
      calls: several(calls, "call"),
      advice,
    });
  repeat(byId("script-list"), "script", scripts, ({ name, db }) => `${db} ${name}`, show);
  byId("scripts").hidden = byId("script-list").childElementCount === 0;
}
