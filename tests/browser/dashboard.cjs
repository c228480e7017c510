// Drives the dashboard in Chromium. Arguments: its URL, the proxy's URL, and the address of a spare node.

const assert = require("node:assert/strict");
const { PHONE, drive, screenshot, whileSending } = require("./support.cjs");

const [dashboard, proxy, spare] = process.argv.slice(2);
const authorization = `Basic ${btoa(`${new URL(dashboard).username}:${new URL(dashboard).password}`)}`;

async function aHotKeyAppears(page, redis) {
  await page.getByText("No keys in use").waitFor();
  await redis.call("PROXY", "CLAMP", "product:*", "5");
  const row = page.locator("#keys tr.is-hot", { hasText: /product:42.*hot.*% throttled/s });
  await whileSending(redis, Array(20).fill(["get", "product:42"]), () => row.waitFor());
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
  await page.setViewportSize(PHONE);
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
  await page.locator("#attention").getByText("“add newcomer” was undone").waitFor();
  await page.getByRole("button", { name: "Dismiss" }).click();
}

/** A real undoing of so few keys is over before the page asks, so its status is held half way. */
async function theBarRunsBackWhileAChangeIsUndone(page) {
  await page.route("**/api/overview*", async (route) => {
    const json = await (await fetch(`${new URL(dashboard).origin}/api/overview`, { headers: { authorization } })).json();
    Object.assign(json.resize, { state: "cleaning", keys_total: 100, keys_copied: 60, keys_cleaned: 35 });
    await route.fulfill({ json });
  });
  await page.getByText("Undoing: add newcomer").waitFor();
  assert.equal(await page.locator("#resize progress").getAttribute("value"), "0.25");
  await screenshot(page, "undoing");
  await page.unrouteAll({ behavior: "wait" });
}

async function anOutageIsAnnouncedUntilItEnds(page) {
  await page.context().setOffline(true);
  await page.getByText("The proxy is not answering").waitFor();
  await page.context().setOffline(false);
  await page.getByText("2 nodes up").waitFor();
  assert.equal(await page.locator("#notice").isVisible(), false);
}

drive(dashboard, proxy, [
  aHotKeyAppears,
  aHostileNameStaysText,
  itFitsAPhoneInEitherTheme,
  aResizeShowsItsProgress,
  theBarRunsBackWhileAChangeIsUndone,
  anOutageIsAnnouncedUntilItEnds,
]);
