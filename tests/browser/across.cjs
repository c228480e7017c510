// Work across three nodes, of which n1 has left a transaction on `in0` and `in1` in doubt. Arguments: the dashboard's
// URL and the proxy's.

const { createHash } = require("node:crypto");
const { assertWhole, drive, screenshot, whileSending } = require("./support.cjs");

const [dashboard, proxy] = process.argv.slice(2);

async function theTransactionInDoubtComesFirst(page) {
  const concern = page.locator("#attention li", { hasText: /Transaction \w{16} is in doubt/ });
  await assertWhole(concern.getByText("in0, in1 cannot be used until node n1 answers"));
}

async function transactionsHaveARate(page, redis) {
  const rate = page.locator("#tiles article", { hasText: "Transactions/s" }).locator("b", { hasText: /^[1-9]/ });
  await whileSending(redis, [["mset", "{in0}a", "1", "{in2}b", "1"]], () => rate.waitFor());
}

async function aSlowScriptIsShownWithItsAdvice(page, redis) {
  const script = "return redis.call('incr', KEYS[1]) + redis.call('incr', KEYS[2])";
  const nodeOf = async (key) => (await redis.call("PROXY", "LOCATE", key))[1];
  const keyOn = async (node, stem, number = 0) =>
    (await nodeOf(`${stem}:${number}`)) === node ? `${stem}:${number}` : keyOn(node, stem, number + 1);
  await redis.eval(script, 2, await keyOn("n0", "cart"), await keyOn("n2", "stock"));
  const entry = page.locator("#scripts li", { hasText: createHash("sha1").update(script).digest("hex") });
  await assertWhole(entry.getByText("Put cart:* and stock:* in one group"));
  await screenshot(page, "across");
}

drive(dashboard, proxy, [theTransactionInDoubtComesFirst, transactionsHaveARate, aSlowScriptIsShownWithItsAdvice]);
