const Redis = require("ioredis");

async function main() {
  const redis = new Redis(process.env.REDIS_URL ?? "redis://127.0.0.1:6380");
  const lock = await redis.call("LOCK.ACQUIRE", "lock:import", 30_000, "WAIT", 2000);
  if (lock) {
    const [token] = lock;
    try {
      // Extend between the steps of a long job, and stop if the lock was lost.
      const held = await redis.call("LOCK.EXTEND", "lock:import", token, 30_000);
      console.log("still held:", held === 1);
    } finally {
      await redis.call("LOCK.RELEASE", "lock:import", token);
    }
  }
  await redis.quit();
}

main();
