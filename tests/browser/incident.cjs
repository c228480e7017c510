// An incident on a fleet of twelve nodes with long names, seen through a reverse proxy. The argument is JSON: the
// dashboard's URL, the proxy's URL and configuration file, its directory of fail points, and the last node's name and pid.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const support = require("./support.cjs");

const { DESKTOP, PHONE, assertWhole, faintTexts, screenshot, sleep, whileSending } = support;
const { dashboard, proxy, config, failpoints, victim } = JSON.parse(process.argv[2]);

const PRODUCT = "myapp:cache:product:10042";
const times = (count, command) => Array(count).fill(command);
const row = (page, name) => page.locator("#keys tr", { has: page.getByText(name, { exact: true }) });
const part = (parent, name) => parent.locator(`[data-part=${name}]`);

async function eachLimitIsShownUntilItIsLifted(page, redis) {
  await redis.call("PROXY", "CLAMP", "myapp:*", "10", "WRITES");
  await redis.call("PROXY", "CLAMP", "myapp:*", "500", "READS");
  await whileSending(redis, [...times(30, ["get", PRODUCT]), ...times(10, ["set", PRODUCT, "v"])], async () => {
    await row(page, PRODUCT).getByText(/\d+% throttled/).waitFor();
    await assertWhole(row(page, PRODUCT).getByText("clamp 500 reads/s, 10 writes/s"));
    await assertWhole(page.getByText(PRODUCT, { exact: true }));
    await screenshot(page, "clamped");
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      assert.deepEqual(await faintTexts(page, ".tag, .pill, .muted, .hot, label, td"), [], colorScheme);
    }
    await redis.call("PROXY", "UNCLAMP", "myapp:*");
    await part(row(page, PRODUCT), "clamp").waitFor({ state: "hidden" });
    assert.equal(await part(row(page, PRODUCT), "throttled").isVisible(), false);
  });
}

async function keysThatDifferLookDifferent(page, redis) {
  const long = "session:".padEnd(299, "x");
  for (const key of [Buffer.from([0xff]), "\\xff", "sp", "sp ", `${long}1`, `${long}2`]) await redis.get(key);
  await page.locator("#keys tr").nth(6).waitFor();
  const names = await page.locator("#keys bdi").allTextContents();
  for (const name of ["\\xff", "\\\\xff", "sp", "sp\\x20"]) assert.ok(names.includes(name), `${name} in ${names}`);
  for (const end of ["x1 (300 bytes", "x2 (300 bytes"]) await assertWhole(page.locator("#keys bdi", { hasText: end }));
}

async function aNameIsCopiedAndStaysSelectedAsItsRowMoves(page, redis) {
  const clipboard = () => page.evaluate(() => navigator.clipboard.readText());
  await page.locator("#nodes li", { hasText: victim.name }).getByRole("button").tap();
  assert.equal(await clipboard(), victim.name);
  await row(page, "sp").getByRole("button").press("Enter");
  assert.equal(await clipboard(), "sp");
  await whileSending(redis, times(300, ["get", "sp"]), () => page.locator("#keys tr:first-child").getByText("sp", { exact: true }).waitFor());
  assert.deepEqual(await page.evaluate(() => [String(getSelection()), document.activeElement.className.split(" ")[0]]), ["sp", "copy"]);
}

async function theApplicationsErrorsAreNoAlarm(page, redis) {
  await whileSending(redis, times(5, ["lpush", PRODUCT, "v"]), async () => {
    await page.locator("#nodes .muted", { hasText: "error replies/s" }).waitFor();
    await page.getByText("app errors").waitFor();
    assert.equal(await page.locator(".bad:visible, [data-tone=bad]:visible").count(), 0);
  });
}

async function everyNodeHasItsOwnColourAndShowsItsMemory(page) {
  await page.locator("#nodes li", { hasText: "iB of 64.0 MiB" }).getByText("1 replica").waitFor();
  const colours = await page.locator("#nodes .dot").evaluateAll((dots) => dots.map((dot) => getComputedStyle(dot, "::before").backgroundColor));
  assert.equal(new Set(colours).size, 12);
}

async function choicesOutliveAReloadAndAPauseHasItsTime(page) {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await page.locator("#theme").click();
  await page.getByText("Bytes", { exact: true }).click();
  const dark = await background();
  await page.reload();
  await page.getByText("12 nodes up").waitFor();
  assert.deepEqual([await background(), await page.getByLabel("Bytes").isChecked()], [dark, true]);
  await page.locator("#theme").click();

  await page.locator("#pause").click();
  await page.getByText(/Paused. These figures are from \d+:\d\d:\d\d/).waitFor();
  await page.locator("#pause").click();
}

async function aDownNodeAndAFailedChangeComeFirstAtAnyWidth(page, redis) {
  const candidates = Array.from({ length: 400 }, (_, index) => `orders:eu-west-1:pending:${index}`);
  await redis.mset(candidates.flatMap((key) => [key, "v"]));

  // The node is killed when it has given up a part of its keys, and has yet to delete them.
  const point = path.join(failpoints, "released");
  fs.writeFileSync(point, "");
  await redis.call("PROXY", "WEIGHT", victim.name, "1");
  while (!fs.existsSync(`${point}.reached`)) await sleep(20);
  process.kill(victim.pid, "SIGKILL");
  fs.rmSync(point);

  const first = (text) => page.locator("#attention li", { hasText: text });
  await first("was committed with an error").waitFor();
  const status = await redis.call("PROXY", "STATUS");
  assert.ok((await first("committed").textContent()).includes(status[status.indexOf("error") + 1]));
  const places = await Promise.all(candidates.map((key) => redis.call("PROXY", "LOCATE", key)));
  const stranded = candidates.filter((_, index) => places[index].includes(victim.name)).slice(0, 3);
  await page.getByText("Rate", { exact: true }).click();
  await whileSending(redis, stranded.flatMap((key) => times(3, ["get", key])), async () => {
    await page.locator("#keys tr", { hasText: victim.name }).getByText("node down").first().waitFor();
    for (const [name, viewport] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
      await page.setViewportSize(viewport);
      await page.evaluate(() => scrollTo(0, 0));
      await screenshot(page, `incident-${name}`);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), viewport.width);
      await assertWhole(page.locator("#health", { hasText: `${victim.name} is down` }));
      for (const concern of [first(`Node ${victim.name} is down`), first("committed")]) {
        const { y, height } = await concern.boundingBox();
        assert.ok(y + height < Math.min(viewport.height, (await page.locator("#tiles").boundingBox()).y));
      }
      await assertWhole(page.locator("#nodes li:first-child b", { hasText: victim.name }));
      for (const name of ["name", "node", "rate", "writes", "bytes"]) await assertWhole(part(row(page, "sp"), name));
      assert.deepEqual(await faintTexts(page, ".tag, .pill, .notice strong, .bad"), []);
    }
  });
  await first("committed").getByRole("button", { name: "Dismiss" }).click();
  await page.reload();
  await first("is down").waitFor();
  assert.equal(await first("committed").count(), 0);
}

async function newUsersBringARequestToLogIn(page, redis) {
  fs.appendFileSync(config, "\nusers: [{name: ops, password: secret, admin: true}]\n");
  const refusal = page.waitForResponse((response) => response.status() === 401);
  await redis.call("PROXY", "RELOAD");
  // A browser with a window would keep a challenge from the page for as long as it prompts.
  assert.equal(await (await refusal).headerValue("www-authenticate"), null);
  await page.getByText("Log in as a user").waitFor();
  await screenshot(page, "logged-out");
  await page.context().setHTTPCredentials({ username: "ops", password: "secret" });
  await page.getByRole("button", { name: "Log in" }).click();
  await page.locator("#health", { hasText: "is down" }).waitFor();
}

support.behindReverseProxy(dashboard).then((url) =>
  support.drive(url, proxy, [
    eachLimitIsShownUntilItIsLifted,
    keysThatDifferLookDifferent,
    aNameIsCopiedAndStaysSelectedAsItsRowMoves,
    theApplicationsErrorsAreNoAlarm,
    everyNodeHasItsOwnColourAndShowsItsMemory,
    choicesOutliveAReloadAndAPauseHasItsTime,
    aDownNodeAndAFailedChangeComeFirstAtAnyWidth,
    newUsersBringARequestToLogIn,
  ]),
);
