// Two proxies on etcd, which lose first one proxy and then etcd. Arguments: the first proxy's dashboard and URL, the
// second's URL and pid, and etcd's pid.

const assert = require("node:assert/strict");
const Redis = require("ioredis");
const { drive, screenshot } = require("./support.cjs");

const [dashboard, proxy, peer, peerPid, etcdPid] = process.argv.slice(2);

async function aKilledPeersKeysGoLongBeforeItsLease(page) {
  const client = new Redis(peer);
  await client.get("only:there");
  client.disconnect();
  await page.getByText("All proxies").click();
  await page.locator("#keys").getByText("only:there").waitFor();
  process.kill(Number(peerPid), "SIGKILL");
  await page.locator("#attention").getByText(`Proxy ${new URL(peer).host} has gone silent`).waitFor();
  await page.locator("#keys").getByText("only:there").waitFor({ state: "detached" });
  assert.match(await page.locator("#peers").textContent(), new RegExp(new URL(peer).host));
}

async function theLossOfEtcdIsAnnounced(page) {
  process.kill(Number(etcdPid), "SIGKILL");
  await page.locator("#attention").getByText("The state store cannot be reached").waitFor();
  await screenshot(page, "no-etcd");
}

drive(dashboard, proxy, [aKilledPeersKeysGoLongBeforeItsLease, theLossOfEtcdIsAnnounced]);
