const Redis = require("ioredis");

async function main() {
  const redis = new Redis(process.env.REDIS_URL ?? "redis://127.0.0.1:6380");
  for (let i = 0; i < 4; i++) {
    // Three at once (a max_burst of 2), and then one every 60 seconds.
    const [limited, , remaining] = await redis.call("CL.THROTTLE", "api:ada", 2, 1, 60);
    console.log(limited ? "refused" : `allowed, ${remaining} left`);
  }
  await redis.quit();
}

main();
