"""redis-py, as applications use it. Arguments: the port, then the name of a scenario."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import redis
import redis.asyncio

PORT = int(sys.argv[1])
KEYS = [f"key:{number}" for number in range(30)]


def connect(**options):
    return redis.Redis(host="127.0.0.1", port=PORT, decode_responses=True, **options)


def commands():
    for client in connect(), connect(protocol=2), connect(protocol=3, db=2, client_name="billing"):
        assert client.flushdb()
        assert client.mset({key: key for key in KEYS})
        assert client.mget([*KEYS, "missing"]) == [*KEYS, None]
        assert client.hset("user", mapping={"name": "Ada", "age": 36}) == 2
        assert client.hgetall("user") == {"name": "Ada", "age": "36"}
        assert client.zadd("scores", {"ada": 1.5}) == 1
        assert client.zscore("scores", "ada") == 1.5
        assert client.dbsize() == len(KEYS) + 2
        assert client.info()[f"db{client.client_info()['db']}"]["keys"] == len(KEYS) + 2
        assert client.delete(*KEYS) == len(KEYS)
    assert "billing" in [entry["name"] for entry in client.client_list()]


def pipelines():
    client = connect()
    for round_number, pipeline in enumerate([client.pipeline(), client.pipeline(transaction=False)], start=1):
        for key in KEYS:
            pipeline.incr(key).expire(key, 100)
        assert pipeline.execute() == [round_number, True] * len(KEYS)

    def double(pipeline):
        value = int(pipeline.get("key:0"))
        pipeline.multi()
        pipeline.set("key:0", value * 2).incr("key:1")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: client.transaction(double, "key:0"), range(20)))
    assert client.mget("key:0", "key:1") == [str(2**21), "22"]

    script = client.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1])")
    pipeline = client.pipeline()
    for key in KEYS[2:]:
        script(keys=[key], args=[10], client=pipeline)
    assert pipeline.execute() == [12] * len(KEYS[2:])


def lock():
    client = connect()

    def increment(_):
        with client.lock("lock", timeout=60, sleep=0.001) as held:
            client.set("count", int(client.get("count") or 0) + 1)
            assert held.extend(10) and held.owned()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(100)))
    assert client.get("count") == "100"


def scan():
    client = connect()
    names = {f"item:{number}" for number in range(1000)}
    client.mset(dict.fromkeys([*names, *KEYS], 1))
    assert set(client.scan_iter(match="item:*")) == names


def pubsub():
    for client in connect(), connect(protocol=2):
        subscriber = client.pubsub()
        subscriber.subscribe("news", "sport")
        subscriber.psubscribe("weather.*")
        assert [subscriber.get_message(timeout=30)["data"] for _ in range(3)] == [1, 2, 3]
        for channel in "news", "weather.oslo", "sport":
            assert client.publish(channel, f"on {channel}") == 1
            assert subscriber.get_message(timeout=30)["data"] == f"on {channel}"
        subscriber.unsubscribe()
        subscriber.punsubscribe()
        assert [subscriber.get_message(timeout=30)["data"] for _ in range(3)] == [2, 1, 0]


def asynchronous():
    async def main():
        async with redis.asyncio.Redis(host="127.0.0.1", port=PORT) as client:
            assert await asyncio.gather(*(client.incr(key) for key in KEYS)) == [1] * len(KEYS)
            popped, _ = await asyncio.gather(client.blpop(["high", "low", "idle"], 30), client.rpush("low", "job"))
            assert list(popped or []) == [b"low", b"job"]

    asyncio.run(main())


globals()[sys.argv[2]]()
