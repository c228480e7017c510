"""Times each way of running a script, and a bystander beside it: `python3 benches/scripts.py RINGWAY [OLDER_RINGWAY]`.

It starts its own three Redis servers on loopback, and needs redis-cli and redis-benchmark. BullMQ is timed too if
`NODE_PATH` leads to it, as it does after `scripts/setup test` with `~/.cache/ringway/node/node_modules`.
"""

import contextlib
import csv
import hashlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
HIDE = "local function hide(key) return (key:sub(1)) end "
BODY = "redis.call('get', {0}) redis.call('incr', {0}) return redis.call('incr', {1})"

# The script, its keys, the calls in a round, and whether a release that runs every script on a node gets it right.
WAYS = {
    "direct": (BODY.format("KEYS[1]", "KEYS[2]"), "{in0}a {in0}b", 100_000, True),
    "guarded": (HIDE + BODY.format("hide(KEYS[1])", "hide(KEYS[2])"), "{in0}a {in0}b", 100_000, True),
    "transaction": (BODY.format("KEYS[1]", "KEYS[2]"), "{in0}__rand_int__ {in1}__rand_int__", 10_000, False),
    "database": (HIDE + BODY.format("hide(KEYS[1])", "hide(KEYS[2])"), "in0 in1", 3_000, False),
}


def benchmark(port: int, options: str) -> subprocess.Popen[str]:
    command = ["redis-benchmark", "-h", "127.0.0.1", "-p", str(port), "-r", "100000", "--csv", *options.split()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def result(run: subprocess.Popen[str], column: str) -> float:
    return float(next(csv.DictReader(run.communicate()[0].splitlines()))[column])


def cli(port: int, *words: str) -> str:
    return subprocess.run(["redis-cli", "-p", str(port), *words], capture_output=True, text=True, check=False).stdout


def serve(servers: contextlib.ExitStack, command: list[str], config: str) -> int:
    """Runs a server whose file `config` has `PORT` where its port goes."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = int(listener.getsockname()[1])
    directory = servers.enter_context(tempfile.TemporaryDirectory())
    Path(directory, "config").write_text(config.replace("PORT", str(port)))
    process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    servers.callback(servers.enter_context(process).kill)
    for _ in range(600):
        if cli(port, "PING") == "PONG\n":
            return port
        time.sleep(0.05)
    raise TimeoutError(command)


def start(servers: contextlib.ExitStack, ringway: str) -> int:
    nodes = [serve(servers, ["redis-server", "./config"], "bind 127.0.0.1\nport PORT\nsave ''") for _ in range(3)]
    listed = ", ".join(f"{{name: n{index}, address: '127.0.0.1:{node}'}}" for index, node in enumerate(nodes))
    config = f"listen: 127.0.0.1:PORT\nhttp: off\nworkers: 1\nnodes: [{listed}]\n"
    return serve(servers, [str(Path(ringway).resolve()), "serve", "--config", "config"], config)


def bullmq(port: int) -> float:
    return float(subprocess.check_output(["node", Path(__file__).with_name("bullmq.cjs"), str(port)]))


def describe(name: str, unit: str, rounds: list[list[float]]) -> str:
    line = f"{name}: {statistics.median(rates[0] for rates in rounds):.0f} {unit} a second"
    if len(rounds[0]) > 1:
        line += f", {statistics.median(new / old for new, old in rounds):.2f} of the older one's"
    return line


def main() -> None:
    with contextlib.ExitStack() as servers:
        ports = [start(servers, ringway) for ringway in sys.argv[1:3]]
        print(f"a lone bystander's p99: {result(benchmark(ports[0], '-c 1 -n 5000 GET other'), 'p99_latency_ms')} ms")
        for way, (script, keys, calls, is_old) in WAYS.items():
            compared = ports if is_old else ports[:1]
            for port in compared:
                cli(port, "SCRIPT", "LOAD", script)
            call = f"-c 50 EVALSHA {hashlib.sha1(script.encode()).hexdigest()} 2 {keys}"
            rounds = [
                [result(benchmark(port, f"-n {calls} {call}"), "rps") for port in compared] for _ in range(ROUNDS)
            ]
            with benchmark(ports[0], f"-n {calls * 20} {call}") as load:
                p99 = result(benchmark(ports[0], "-c 1 -n 2000 GET other"), "p99_latency_ms")
                load.terminate()
            print(f"{describe(way, 'calls', rounds)}; a bystander's p99: {p99} ms")
        if "NODE_PATH" in os.environ:
            print(describe("BullMQ", "jobs", [[bullmq(port) for port in ports] for _ in range(ROUNDS)]))


if __name__ == "__main__":
    main()
