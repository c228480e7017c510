// node-redis with its defaults. Argument: the port.
const assert = require("node:assert/strict");
const { createClient, WatchError } = require("redis");

const keys = Array.from({ length: 30 }, (_, number) => `key:${number}`);

async function main() {
  const client = await createClient({ url: `redis://127.0.0.1:${process.argv[2]}/2`, name: "shop" }).connect();
  const other = await client.duplicate().connect();

  assert.deepEqual(await Promise.all(keys.map((key) => client.incr(key))), keys.map(() => 1));
  assert.deepEqual(await client.mGet(keys), keys.map(() => "1"));
  assert.deepEqual(await keys.reduce((multi, key) => multi.incr(key), client.multi()).exec(), keys.map(() => 2));

  await client.hSet("user", { name: "Ada" });
  assert.deepEqual({ ...(await client.hGetAll("user")) }, { name: "Ada" });

  await client.watch("key:0");
  await other.incr("key:0");
  await assert.rejects(client.multi().del(keys).exec(), WatchError);

  const scanned = new Set();
  for await (const page of client.scanIterator({ MATCH: "key:*" })) {
    page.forEach((key) => scanned.add(key));
  }
  assert.deepEqual(scanned, new Set(keys));

  assert.equal((await client.clientInfo()).name, "shop");

  let deliver;
  const message = new Promise((resolve) => (deliver = resolve));
  await other.pSubscribe("news.*", deliver);
  assert.equal(await client.publish("news.today", "hello"), 1);
  assert.equal(await message, "hello");

  await Promise.all([client.close(), other.close()]);
}

main();
