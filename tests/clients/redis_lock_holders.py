"""python-redis-lock: held, awaited and reset locks. Arguments: the port, then `before` or `after`."""

import sys
from concurrent.futures import ThreadPoolExecutor

from redis import Redis
from redis_lock import Lock, reset_all

connection = Redis(host="127.0.0.1", port=int(sys.argv[1]))
names = [f"resource-{number}" for number in range(12)]


def count(_):
    with Lock(connection, "counter", expire=60):
        connection.set("count", int(connection.get("count") or 0) + 1)


if sys.argv[2] == "before":
    assert all(Lock(connection, name, id="first", expire=600).acquire(blocking=False) for name in names)
else:
    assert not any(Lock(connection, name).acquire(blocking=False) for name in names)
    for name in names[:6]:
        held = Lock(connection, name, id="first")
        held.extend(expire=900)
        held.release()
    assert [Lock(connection, name).locked() for name in names] == [False] * 6 + [True] * 6

    reset_all(connection)
    assert not any(Lock(connection, name).locked() for name in names)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, range(20)))
    assert connection.get("count") == b"20"
