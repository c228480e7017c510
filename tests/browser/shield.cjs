// A costly key that crowds its node. Arguments: the dashboard's URL, the proxy's, and the key.

const assert = require("node:assert/strict");
const { DESKTOP, PHONE, assertWhole, drive, faintTexts, screenshot } = require("./support.cjs");

const [dashboard, proxy, key] = process.argv.slice(2);

async function aKeyUnderTheShieldComesFirstAtAnyWidth(page) {
  const concern = page.locator("#attention li", { hasText: "is under the shield" });
  await page.locator("#keys tr", { hasText: key }).getByText(/shielded/).waitFor();
  for (const [name, viewport] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
    await page.setViewportSize(viewport);
    await assertWhole(concern.getByText(`Key ${key} is under the shield`));
    await assertWhole(page.locator("#health", { hasText: "1 key under the shield" }));
    assert.ok((await concern.boundingBox()).y < (await page.locator("#tiles").boundingBox()).y);
    assert.deepEqual(await faintTexts(page, ".tag, .pill, .notice strong"), []);
    await screenshot(page, `shield-${name}`);
  }
}

drive(dashboard, proxy, [aKeyUnderTheShieldComesFirstAtAnyWidth]);
