import os
import sqlite3

import redis

r = redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6380"))
db = sqlite3.connect(":memory:")
db.execute("CREATE TABLE reports AS SELECT 7 AS id, '' AS body, 0 AS fence")


def write(body: str, fence: int) -> bool:
    """The store itself turns away a holder that has been overtaken."""
    update = "UPDATE reports SET body = ?, fence = ? WHERE id = 7 AND fence <= ?"
    return db.execute(update, (body, fence, fence)).rowcount == 1


lock = r.execute_command("LOCK.ACQUIRE", "lock:report:7", 30_000, "WAIT", 2000)
if lock is None:
    raise SystemExit("someone else is writing the report")
token, fence = lock
try:
    print("written:", write("fresh", fence))
    print("written by an earlier holder:", write("stale", fence - 1))
finally:
    r.execute_command("LOCK.RELEASE", "lock:report:7", token)
