import os

import redis

r = redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6380"))

for _ in range(4):
    # Three logins a minute. A web server would send retry_after_ms on as Retry-After.
    allowed, remaining, retry_after_ms, _ = r.execute_command("LIMIT.HIT", "logins:ada", 3, 60_000)
    print(f"allowed, {remaining} left" if allowed else "refused")
