"""RQ: two queues, a dependency, a retry and a failure. Arguments: the port, then `worker` or `client`."""

import sys

from redis import Redis
from rq import Queue, Retry, Worker

connection = Redis(host="127.0.0.1", port=int(sys.argv[1]))
high, low = Queue("high", connection=connection), Queue("low", connection=connection)


def result(job):
    return job.latest_result(timeout=30).return_value


if sys.argv[2] == "worker":
    Worker([high, low], connection=connection).work()
else:
    failing = high.enqueue("operator.truediv", 1, 0, retry=Retry(max=1))
    sums = [(high if number % 2 else low).enqueue("operator.add", number, number) for number in range(8)]
    dependent = low.enqueue("operator.mul", 6, 7, depends_on=sums)

    assert [result(job) for job in sums] == [number * 2 for number in range(8)]
    assert result(dependent) == 42
    assert high.failed_job_registry.get_job_ids() == [failing.id]
    assert Worker.count(connection=connection) == 1
