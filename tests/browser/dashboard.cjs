// Drives the dashboard in Chromium. Arguments: its URL, the proxy's URL, and the address of a spare node.
// Set CHROMIUM if the browser is not on PATH.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const Redis = require("ioredis");
const { chromium } = require("playwright-core");

const [dashboard, proxy, spare] = process.argv.slice(2);

function findChromium() {
  const inDirectory = (directory) => ["chromium", "chromium-browser"].map((name) => path.join(directory, name));
  const found = process.env.CHROMIUM ?? process.env.PATH.split(path.delimiter).flatMap(inDirectory).find(fs.existsSync);
  return found ?? assert.fail("chromium is missing; scripts/test installs it");
}

async function aHotKeyAppears(page, redis) {
  await page.getByText("No keys in use").waitFor();
  await redis.call("PROXY", "CLAMP", "product:*", "5");
  await redis.pipeline(Array(200).fill(["get", "product:42"])).exec();
  await page.locator("#keys tr.is-hot", { hasText: /product:42.*hot.*% throttled/s }).waitFor();
  assert.equal(await page.locator("#no-keys").isVisible(), false);
}

async function aHostileNameStaysText(page, redis) {
  const markup = `<img src=x onerror="document.title='ran'"></bdi><script>document.title='ran'</script>`;
  await redis.get(Buffer.concat([Buffer.from(`${markup}\n\x1b[2J\u202e`), Buffer.from([0xff])]));
  const name = page.locator("#keys bdi", { hasText: "<img" });
  assert.equal(await name.textContent(), String.raw`${markup}\n\x1b[2J\u{202e}\xff`);
  assert.equal(await page.locator("main img, main script").count(), 0);
  assert.equal(await page.title(), "ringway");
}

async function itFitsAPhoneInEitherTheme(page) {
  await page.setViewportSize({ width: 360, height: 740 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
}

async function aResizeShowsItsProgress(page, redis) {
  assert.equal(await page.locator("#ring [data-part=arcs] path").count(), 2);
  await redis.mset(Array.from({ length: 2000 }, (_, index) => `filler:${index}`));
  await redis.call("PROXY", "ADD", spare, "NAME", "newcomer");
  await page.getByText("Resizing: add newcomer").waitFor();
  await page.locator("#ring [data-part=moving] [data-node=newcomer]").waitFor({ state: "attached" });
  await redis.call("PROXY", "ABORT");
  await page.getByText("Last change: add newcomer, was undone").waitFor();
}

async function anOutageIsAnnouncedUntilItEnds(page) {
  await page.context().setOffline(true);
  await page.getByText("The proxy is not answering").waitFor();
  await page.context().setOffline(false);
  await page.getByText("2 nodes up").waitFor();
  assert.equal(await page.locator("#notice").isVisible(), false);
}

async function main() {
  const browser = await chromium.launch({ executablePath: findChromium(), args: ["--disable-gpu", "--disable-quic"] });
  const redis = new Redis(proxy);
  try {
    const page = await browser.newPage({ colorScheme: "light" });
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => new URL(request.url()).host !== new URL(dashboard).host && faults.push(request.url()));
    await page.goto(dashboard);

    await aHotKeyAppears(page, redis);
    await aHostileNameStaysText(page, redis);
    await itFitsAPhoneInEitherTheme(page);
    await aResizeShowsItsProgress(page, redis);
    await anOutageIsAnnouncedUntilItEnds(page);
    assert.deepEqual(faults, []);
  } finally {
    redis.disconnect();
    await browser.close();
  }
}

main();
