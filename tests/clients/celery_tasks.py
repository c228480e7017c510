"""Celery, with Redis as broker and result store. Arguments: the port, then `worker`, `before` or `after`."""

import sys

from celery import Celery, chord, group

URL = f"redis://127.0.0.1:{sys.argv[1]}"
app = Celery("celery_tasks", broker=URL, backend=URL)


@app.task(name="add")
def add(left, right):
    return left + right


@app.task(name="total")
def total(numbers):
    return sum(numbers)


if sys.argv[2] == "worker":
    app.worker_main(["worker", "--concurrency=2", "--loglevel=info"])
elif sys.argv[2] == "before":
    for number in range(20):
        add.apply_async((number, 1), task_id=f"queued-{number}")
    chord(add.s(n, n) for n in range(10))(total.s().set(task_id="queued-chord"))
else:
    assert [app.AsyncResult(f"queued-{number}").get(timeout=30) for number in range(20)] == list(range(1, 21))
    assert app.AsyncResult("queued-chord").get(timeout=30) == 90
    assert add.delay(2, 3).get(timeout=30) == 5
    assert add.apply_async((1, 1), priority=6).get(timeout=30) == 2
    assert (add.s(1, 2) | add.s(3)).delay().get(timeout=30) == 6
    assert group(add.s(n, n) for n in range(10)).delay().get(timeout=30) == [n * 2 for n in range(10)]
    assert chord(add.s(n, n) for n in range(10))(total.s()).get(timeout=30) == 90
    assert len(app.control.ping(timeout=30, limit=1)) == 1
