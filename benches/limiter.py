"""The redis-py client of the limiter benchmark: prints the decisions a second that one connection makes."""

import sys
import time

import redis

url, form = sys.argv[1:3]
keys, limit, window = map(int, sys.argv[3:6])
seconds = float(sys.argv[6])
r = redis.Redis.from_url(url)


def command(key: str) -> bool:
    return bool(r.execute_command("LIMIT.HIT", key, limit, window * 1000)[0])


def transaction(key: str) -> bool:
    now = time.time()
    pipe = r.pipeline()
    pipe.zremrangebyscore(key, 0, now - window)
    pipe.zcard(key)
    pipe.zadd(key, {str(now): now})
    pipe.expire(key, window)
    return bool(pipe.execute()[1] < limit)


def steps(key: str) -> bool:
    now = int(time.time())
    r.zremrangebyscore(key, 0, now - window)
    if r.zcard(key) >= limit:
        return False
    r.zadd(key, {str(now): now})
    r.expire(key, window)
    return True


decide = {"Command": command, "Transaction": transaction, "Steps": steps}[form]
r.ping()
decisions, start = 0, time.perf_counter()
while time.perf_counter() - start < seconds:
    decide(f"user:{decisions % keys}")
    decisions += 1
print(decisions / (time.perf_counter() - start))
