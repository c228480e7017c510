// Work across three nodes, of which n1 has left a transaction on `in0` and `in1` in doubt. Arguments: the dashboard's
// URL and the proxy's.

const { assertWhole, drive, screenshot, whileSending } = require("./support.cjs");

const [dashboard, proxy] = process.argv.slice(2);

async function theTransactionInDoubtComesFirst(page) {
  const concern = page.locator("#attention li", { hasText: /Transaction \w{16} is in doubt/ });
  await assertWhole(concern.getByText("in0, in1 cannot be used until node n1 answers"));
}

async function transactionsHaveARate(page, redis) {
  const rate = page.locator("#tiles article", { hasText: "Transactions/s" }).locator("b", { hasText: /^[1-9]/ });
  await whileSending(redis, [["mset", "{in0}a", "1", "{in2}b", "1"]], () => rate.waitFor());
  await screenshot(page, "across");
}

drive(dashboard, proxy, [theTransactionInDoubtComesFirst, transactionsHaveARate]);
