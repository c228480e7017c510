// Asks the proxy for its figures every second, and says so when it gets none.

import { Refusal, fetchOverview, fetchRing } from "./api.js";
import { showAttention } from "./attention.js";
import { copyName } from "./copy.js";
import { byId, part, write } from "./dom.js";
import { duration } from "./format.js";
import { showKeys } from "./keys.js";
import { showNodes } from "./nodes.js";
import { recall, remember } from "./preferences.js";
import { showResize } from "./resize.js";
import { showArcs, showRing } from "./ring.js";
import { showScripts } from "./scripts.js";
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
  // After a refusal, asking again would be a failed login every second.
  if (!(news instanceof Refusal)) timer = setTimeout(refresh, PERIOD_MS);
  if (news instanceof Error) return showFailure(news);

  // The nodes come first, since they get their colours in the order in which they are met.
  for (const show of [showNodes, showSummary, showTiles, showKeys, showResize, showScripts]) show(news.overview);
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
  if (error instanceof Refusal) {
    showHealth("Logged out", "bad");
    showNotice(`${error.message.trim()}${age()}`, "refused");
  } else {
    showHealth("No answer", "bad");
    showNotice(`The proxy is not answering.${age()} The page will carry on when it is back.`, "lost");
  }
}

function age() {
  return lastSeen ? ` These figures are from ${lastSeen.toLocaleTimeString()}.` : "";
}

/** @param {import("./api.js").Overview} overview */
function showSummary(overview) {
  const { peers, version, uptime_s } = overview;
  showHealth(...showAttention(overview));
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

/** @param {string} text @param {"paused" | "refused" | "lost"} [cause] Why the figures are not live. */
function showNotice(text, cause) {
  const notice = byId("notice");
  write(part(notice, "text"), text);
  notice.hidden = text === "";
  notice.dataset.tone = cause === "paused" ? "warn" : "bad";
  part(notice, "login").hidden = cause !== "refused";
  document.body.classList.toggle("stale", cause === "refused" || cause === "lost");
}

/** @param {boolean} paused */
function setPaused(paused) {
  isPaused = paused;
  byId("pause").setAttribute("aria-pressed", String(paused));
  if (paused) {
    showHealth("Paused", "warn");
    showNotice(`Paused.${age()}`, "paused");
  }
  refresh();
}

/** @param {string} theme */
function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  remember("theme", theme);
}

for (const input of view.querySelectorAll("input")) {
  const name = /** @type {"by" | "proxies"} */ (input.name);
  if (recall(name) === input.value) input.checked = true;
  input.addEventListener("change", () => {
    remember(name, input.value);
    setPaused(false);
  });
}
setTheme(recall("theme") ?? "");
byId("theme").addEventListener("click", () => {
  const { theme } = document.documentElement.dataset;
  setTheme((theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches) ? "light" : "dark");
});
byId("pause").addEventListener("click", () => setPaused(!isPaused));
part(byId("notice"), "login").addEventListener("click", () => location.reload());
document.addEventListener("click", copyName);
document.addEventListener("visibilitychange", refresh);
refresh();
