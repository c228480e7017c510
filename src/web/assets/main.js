// Asks the proxy for its figures every second, and says so when it gets none.

import { Refusal, fetchOverview, fetchRing } from "./api.js";
import { byId, write } from "./dom.js";
import { duration, several } from "./format.js";
import { showKeys } from "./keys.js";
import { showNodes } from "./nodes.js";
import { showResize } from "./resize.js";
import { showArcs, showRing } from "./ring.js";
import { showTiles } from "./tiles.js";

const PERIOD_MS = 1000;

const view = /** @type {HTMLFormElement} */ (byId("view"));
let isPaused = false;
let timer = 0;
/** Counts the refreshes begun, so that one which is overtaken shows nothing. */
let turn = 0;
/** What the ring's arcs were fetched for. */
let drawn = "";
/** @type {Date | null} */
let lastSeen = null;

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  if (isPaused || document.hidden) return;
  const news = await fetchNews().catch((/** @type {Error} */ error) => error);
  if (mine !== turn) return;
  // After a refusal, asking again would raise the browser's login prompt every second.
  if (!(news instanceof Refusal)) timer = setTimeout(refresh, PERIOD_MS);
  if (news instanceof Error) return showFailure(news);

  // The nodes come first, since they get their colours in the order in which they are met.
  for (const show of [showNodes, showSummary, showTiles, showKeys, showResize]) show(news.overview);
  if (news.ring) showArcs(news.ring);
  showRing(news.overview);
  [drawn, lastSeen] = [news.layout, new Date()];
  showNotice("");
}

async function fetchNews() {
  const query = new URLSearchParams([...new FormData(view)].map(([name, value]) => [name, String(value)]));
  const overview = await fetchOverview(query);
  const layout = [overview.epoch, overview.resize.id, overview.resize.state].join();
  return { overview, layout, ring: layout === drawn ? null : await fetchRing() };
}

/** @param {Error} error */
function showFailure(error) {
  drawn = "";
  const age = lastSeen ? ` These figures are from ${lastSeen.toLocaleTimeString()}.` : "";
  if (error instanceof Refusal) {
    showHealth("Logged out", "bad");
    showNotice(`${error.message.trim()} Reload the page to try again.${age}`);
  } else {
    showHealth("No answer", "bad");
    showNotice(`The proxy is not answering.${age} The page will carry on when it is back.`);
  }
}

/** @param {import("./api.js").Overview} overview */
function showSummary({ nodes, peers, draining, version, uptime_s }) {
  const down = nodes.filter((node) => !node.up).length;
  if (draining) showHealth("Draining", "warn");
  else if (down > 0) showHealth(`${down} of ${several(nodes.length, "node")} down`, "bad");
  else showHealth(`${several(nodes.length, "node")} up`, "good");

  const address = peers.find((peer) => peer.self)?.address;
  write(byId("about"), [address, `v${version}`, `up ${duration(uptime_s)}`].filter(Boolean).join(" · "));
  const names = peers.map((peer) => peer.address + (peer.coordinator ? " (coordinator)" : ""));
  write(byId("peers"), peers.length > 1 ? `Proxies: ${names.join(", ")}` : "");
  byId("reach").hidden = peers.length < 2;
}

/** @param {string} text @param {"good" | "warn" | "bad"} tone */
function showHealth(text, tone) {
  write(byId("health"), text);
  byId("health").className = `pill ${tone}`;
  document.title = tone === "good" ? "ringway" : `${text} · ringway`;
}

/** @param {string} text */
function showNotice(text) {
  write(byId("notice"), text);
  byId("notice").hidden = text === "";
  document.body.classList.toggle("stale", text !== "");
}

/** @param {boolean} paused */
function setPaused(paused) {
  isPaused = paused;
  byId("pause").setAttribute("aria-pressed", String(paused));
  if (paused) showHealth("Paused", "warn");
  refresh();
}

byId("pause").addEventListener("click", () => setPaused(!isPaused));
view.addEventListener("change", () => setPaused(false));
document.addEventListener("visibilitychange", refresh);
byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
});
refresh();
