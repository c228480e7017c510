// ioredis with its defaults. Argument: the port.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const Redis = require("ioredis");

const keys = Array.from({ length: 30 }, (_, number) => `key:${number}`);

async function main() {
  const client = new Redis(Number(process.argv[2]), "127.0.0.1");
  const other = client.duplicate();

  await client.mset(keys.flatMap((key) => [key, 1]));
  assert.deepEqual(await client.mget(keys), keys.map(() => "1"));

  const increments = keys.map((key) => ["incr", key]);
  assert.deepEqual(await client.pipeline(increments).exec(), keys.map(() => [null, 2]));
  assert.deepEqual(await client.multi(increments).exec(), keys.map(() => [null, 3]));

  // ioredis sends a script's body once on a connection, and only its digest from then on.
  client.defineCommand("addTen", { numberOfKeys: 1, lua: "return redis.call('INCRBY', KEYS[1], 10)" });
  assert.equal(await client.addTen("first"), 10);
  assert.deepEqual(await client.multi(keys.map((key) => ["addTen", key])).exec(), keys.map(() => [null, 13]));

  const scanned = await client.scanStream({ match: "key:*" }).toArray();
  assert.deepEqual(new Set(scanned.flat()), new Set(keys));

  const popped = other.blpop("high", "low", "idle", 30);
  await client.rpush("low", "job");
  assert.deepEqual(await popped, ["low", "job"]);

  await other.subscribe("news");
  const message = once(other, "message");
  assert.equal(await client.publish("news", "hello"), 1);
  assert.deepEqual(await message, ["news", "hello"]);

  await Promise.all([client.quit(), other.quit()]);
}

main();
