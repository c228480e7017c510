"""Dramatiq: plain, delayed and retried messages. Arguments: the port, then `before` or `after`."""

import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker

broker = RedisBroker(host="127.0.0.1", port=int(sys.argv[1]))
dramatiq.set_broker(broker)
done: list[int] = []
failed: set[int] = set()


@dramatiq.actor(min_backoff=10, max_backoff=10)
def work(number):
    if number == 7 and number not in failed:
        failed.add(number)
        raise RuntimeError("try again")
    done.append(number)


if sys.argv[2] == "before":
    for number in range(60):
        work.send_with_options(args=(number,), delay=10 if number % 10 == 0 else None)
else:
    worker = dramatiq.Worker(broker, worker_timeout=50, worker_threads=2)
    worker.start()
    work.send(60)
    while len(done) < 61:
        broker.join("default", interval=20, timeout=30_000)
    worker.stop()
    assert sorted(done) == list(range(61)), done
