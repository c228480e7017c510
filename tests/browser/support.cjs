// Chromium, a reverse proxy, and traffic. Set CHROMIUM if the browser is not on PATH, and RINGWAY_SCREENSHOTS to a
// directory to get pictures of what the tests see.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const Redis = require("ioredis");
const { chromium } = require("playwright-core");

const DESKTOP = { width: 1280, height: 800 };
const PHONE = { width: 360, height: 740 };

function findChromium() {
  const inDirectory = (directory) => ["chromium", "chromium-browser"].map((name) => path.join(directory, name));
  const found = process.env.CHROMIUM ?? process.env.PATH.split(path.delimiter).flatMap(inDirectory).find(fs.existsSync);
  return found ?? assert.fail("chromium is missing; scripts/test installs it");
}

/** Opens `dashboard`, runs each step with the page and a client of `proxy`, and fails if the page misbehaved. */
async function drive(dashboard, proxy, steps) {
  const browser = await chromium.launch({ executablePath: findChromium(), args: ["--disable-gpu", "--disable-quic"] });
  const redis = new Redis(proxy);
  try {
    const permissions = ["clipboard-read", "clipboard-write"];
    const page = await browser.newPage({ colorScheme: "light", viewport: DESKTOP, hasTouch: true, permissions });
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => new URL(request.url()).host !== new URL(dashboard).host && faults.push(request.url()));
    await page.goto(dashboard);
    for (const step of steps) {
      await step(page, redis).catch(async (error) => {
        console.error(`${step.name} failed at:\n${await page.locator("body").innerText()}`, faults);
        throw error;
      });
    }
    assert.deepEqual(faults, []);
  } finally {
    redis.disconnect();
    await browser.close();
  }
}

/** Serves `target` under /ops/ringway/ and nowhere else, for as long as the process runs. Returns that URL. */
async function behindReverseProxy(target) {
  const prefix = "/ops/ringway/";
  const server = http.createServer((request, response) => {
    if (!request.url.startsWith(prefix)) return response.writeHead(404).end();
    const options = { headers: request.headers, agent: false };
    const relay = (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers));
    http.get(target + request.url.slice(prefix.length), options, relay).on("error", () => response.writeHead(502).end());
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${server.address().port}${prefix}`;
}

/** Sends `commands` ten times a second for as long as `work` takes. */
async function whileSending(redis, commands, work) {
  let isDone = false;
  const traffic = (async () => {
    for (; !isDone; await sleep(100)) await redis.pipeline(commands).exec();
  })();
  try {
    await work();
  } finally {
    isDone = true;
    await traffic;
  }
}

async function screenshot(page, name) {
  const directory = process.env.RINGWAY_SCREENSHOTS;
  if (directory) await page.screenshot({ path: path.join(directory, `${name}.png`), fullPage: true });
}

/** Asserts that all of an element's text is laid out inside the page, with none of it clipped. */
async function assertWhole(locator) {
  const isWhole = await locator.evaluate((element) => {
    const range = document.createRange();
    range.selectNodeContents(element);
    const text = range.getBoundingClientRect();
    for (let box = element; box; box = box.parentElement) {
      const { left, right, top, bottom } = box.getBoundingClientRect();
      if (text.left < left - 1 || text.right > right + 1 || text.top < top - 3 || text.bottom > bottom + 3) return false;
    }
    return text.width > 0;
  });
  assert.ok(isWhole, `${await locator.textContent()} is cut or hidden`);
}

/** The texts among `selector` whose contrast with what is behind them is below 4.5:1, by WCAG's formula. */
function faintTexts(page, selector) {
  return page.locator(selector).evaluateAll((elements) => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const paint = (colour) => {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
      const channels = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => value / 255);
      const [red, green, blue] = channels.map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
      return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const behind = (element) => (element ? (behind(element.parentElement), paint(getComputedStyle(element).backgroundColor)) : 0);
    const isFaint = (element) => {
      const ratio = behind(element) / paint(getComputedStyle(element).color);
      return Math.max(ratio, 1 / ratio) < 4.5;
    };
    return elements.filter((element) => element.checkVisibility() && isFaint(element)).map((element) => element.textContent);
  });
}

module.exports = { DESKTOP, PHONE, assertWhole, behindReverseProxy, drive, faintTexts, screenshot, sleep, whileSending };
