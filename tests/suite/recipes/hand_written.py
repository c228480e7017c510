"""The usual hand-written limiters and locks, taking turns with ringway's commands on the same keys."""

import sys
import time
import uuid

import redis

WINDOW = 600
COMPARE_AND_DELETE = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) else return 0 end"

r = redis.Redis.from_url(sys.argv[1])


def hit(key: str, limit: int) -> list[int]:
    reply: list[int] = r.execute_command("LIMIT.HIT", key, limit, WINDOW * 1000)
    return reply


def pipelined_window() -> None:
    def allow(key: str, limit: int) -> bool:
        now = time.time()
        pipe = r.pipeline()
        pipe.zremrangebyscore(key, 0, now - WINDOW)
        pipe.zcard(key)
        pipe.zadd(key, {str(now): now})
        pipe.expire(key, WINDOW)
        return bool(pipe.execute()[1] < limit)

    r.zadd("k", {"long gone": time.time() - WINDOW - 1})
    for remaining in (5, 3, 1):
        assert hit("k", 6)[:2] == [1, remaining]
        assert allow("k", 6)
    assert not allow("k", 6)
    allowed, remaining, retry_after, reset_after = hit("k", 6)
    assert (allowed, remaining) == (0, 0)
    assert (WINDOW - 60) * 1000 < retry_after <= reset_after <= WINDOW * 1000

    # The command's hits age by the hand-written form's clock, too.
    assert r.zremrangebyscore("k", 0, time.time() - 60) == 0
    assert r.zremrangebyscore("k", 0, time.time()) == 7


def stepwise_window() -> None:
    def allow(key: str, limit: int) -> bool:
        now = int(time.time())
        r.zremrangebyscore(key, 0, now - WINDOW)
        if r.zcard(key) >= limit:
            return False
        r.zadd(key, {str(now): now})
        r.expire(key, WINDOW)
        return True

    assert hit("k", 3)[:2] == [1, 2]
    assert allow("k", 3)
    assert hit("k", 3)[:2] == [1, 0]
    assert not allow("k", 3)
    assert hit("k", 3)[:2] == [0, 0]
    assert r.zcard("k") == 3


def set_nx_lock() -> None:
    token = uuid.uuid4().hex
    assert r.set("k", token, nx=True, ex=WINDOW)
    assert r.execute_command("LOCK.ACQUIRE", "k", 1000) is None
    assert r.execute_command("LOCK.EXTEND", "k", token, 900_000) == 1
    assert r.execute_command("LOCK.RELEASE", "k", token) == 1

    granted, _fence = r.execute_command("LOCK.ACQUIRE", "k", 600_000)
    assert not r.set("k", token, nx=True, ex=WINDOW)
    assert r.eval(COMPARE_AND_DELETE, 1, "k", token) == 0
    assert r.eval(COMPARE_AND_DELETE, 1, "k", granted) == 1
    assert not r.exists("k")


def library_lock() -> None:
    lock = r.lock("k", timeout=WINDOW, blocking=False)
    granted, _fence = r.execute_command("LOCK.ACQUIRE", "k", 600_000)
    assert lock.locked()
    assert not lock.acquire()
    assert r.execute_command("LOCK.RELEASE", "k", granted) == 1

    assert lock.acquire(token="shared")
    assert r.execute_command("LOCK.ACQUIRE", "k", 1000) is None
    assert r.execute_command("LOCK.ACQUIRE", "k", 600_000, "TOKEN", "shared")[0] == b"shared"
    assert lock.owned()
    assert lock.extend(WINDOW)
    lock.release()
    assert not r.exists("k")


{check.__name__: check for check in (pipelined_window, stepwise_window, set_nx_lock, library_lock)}[sys.argv[2]]()
