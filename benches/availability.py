"""Times a Sentinel failover, and a change over three proxies: `python3 benches/availability.py target/release/ringway`.

It starts its own Redis servers, Sentinels and etcd on loopback, and needs nothing but the standard library.
"""

import contextlib
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

RINGWAY = str(Path(sys.argv[1]).resolve())
RUNS = 5
KEYS = 20_000
LEASE_SECONDS = 10


class Client:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.input = self.socket.makefile("rb")

    def call(self, line: str) -> Any:
        self.socket.sendall(f"{line}\r\n".encode())
        return self.read()

    def read(self) -> Any:
        line = self.input.readline().decode().rstrip()
        if not line:
            raise ConnectionError("the server hung up")
        kind, rest = line[0], line[1:]
        if kind == "*":
            return [self.read() for _ in range(int(rest))]
        if kind == "$":
            return None if rest == "-1" else self.input.read(int(rest) + 2)[:-2].decode()
        return RuntimeError(rest) if kind == "-" else int(rest) if kind == ":" else rest

    def fields(self, line: str) -> dict[str, Any]:
        reply = self.call(line)
        return dict(zip(reply[::2], reply[1::2], strict=True))


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if condition():
                return
        time.sleep(0.005)
    raise TimeoutError


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Servers(contextlib.ExitStack):
    """Processes by port, all of which end with the `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def spawn(self, port: int, command: list[str], config: str = "") -> int:
        directory = self.enter_context(tempfile.TemporaryDirectory())
        Path(directory, "config").write_text(config)
        process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.processes[port] = self.enter_context(process)
        self.callback(process.kill)
        until(lambda: Client(port))
        return port

    def redis(self, config: str = "save ''\nrepl-diskless-sync-delay 0", *flags: str) -> int:
        port = free_port()
        return self.spawn(port, ["redis-server", "./config", *flags], f"bind 127.0.0.1\nport {port}\n{config}\n")

    def etcd(self) -> int:
        port = free_port()
        url, peers = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
        flags = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", f"--listen-peer-urls={peers}"]
        return self.spawn(port, ["etcd", *flags])

    def proxy(self, config: str) -> int:
        port = free_port()
        config = f"listen: 127.0.0.1:{port}\nhttp: off\nworkers: 1\n{config}\n"
        self.spawn(port, [RINGWAY, "serve", "--config", "config"], config)
        Client(port).call("PING")
        return port


@contextlib.contextmanager
def writing(port: int, key: str) -> Iterator[list[tuple[float, bool]]]:
    """Increments a key without pause. Yields a growing list of when each reply came, and whether it was a number."""
    replies: list[tuple[float, bool]] = []
    stop = threading.Event()

    def write() -> None:
        client = Client(port)
        while not stop.is_set():
            served = isinstance(client.call(f"INCR {key}"), int)
            replies.append((time.monotonic(), served))

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield replies
    finally:
        stop.set()
        writer.join()


def failover() -> dict[str, float]:
    with Servers() as servers:
        primary, plain = servers.redis(), servers.redis()
        replica = servers.redis(f"replicaof 127.0.0.1 {primary}")
        until(lambda: "state=online" in Client(primary).call("INFO replication"))
        config = f"sentinel monitor shard 127.0.0.1 {primary} 1\nsentinel down-after-milliseconds shard 500"
        sentinel = servers.redis(config, "--sentinel")
        until(lambda: str(replica) in str(Client(sentinel).call("SENTINEL REPLICAS shard")))
        proxy = servers.proxy(f"nodes: ['redis+sentinel://127.0.0.1:{sentinel}/shard', '127.0.0.1:{plain}']")
        keys = {Client(proxy).fields(f"PROXY LOCATE {key}")["node"] == "shard": str(key) for key in range(50)}
        events = Client(sentinel)
        events.call("SUBSCRIBE +promoted-slave")
        with writing(proxy, keys[True]) as affected, writing(proxy, keys[False]) as others:
            until(lambda: len(affected) > 100)
            servers.processes[primary].kill()
            events.read()
            promoted = time.monotonic()
            until(lambda: affected[-1][0] > promoted and affected[-1][1])
        recovered = max(at for at, served in affected if not served)
        return {
            "failover: ms from Sentinel's promotion to the last error": (recovered - promoted) * 1000,
            "failover: errors on other keys": sum(not served for _, served in others),
        }


def change(servers: Servers, etcd: int, kill: bool) -> dict[str, float]:
    first, second = servers.redis(), servers.redis()
    state = f"state: etcd://127.0.0.1:{etcd}/{first}\netcd: {{lease: {LEASE_SECONDS}s}}"
    proxies = [servers.proxy(f"{state}\nnodes: ['127.0.0.1:{first}']") for _ in range(3)]
    Client(first).call(f"""EVAL "for i = 1, {KEYS} do redis.call('SET', 'key:' .. i, i) end" 0""")
    client = Client(proxies[1])
    with writing(proxies[0], "a") as one, writing(proxies[1], "b") as other:
        if kill:
            servers.processes[proxies[2]].kill()
        if (reply := client.call(f"PROXY ADD 127.0.0.1:{second}")) != "OK":
            raise reply
        until(lambda: client.fields("PROXY STATUS").items() >= {("state", "idle"), ("outcome", "committed")})
    status, name = client.fields("PROXY STATUS"), "one proxy dead" if kill else "three proxies"
    return {
        f"{name}: ms for the change": status["elapsed_ms"],
        f"{name}: ms held": status["hold_us"] / 1000,
        f"{name}: errors": sum(not served for _, served in one + other),
    }


def report(runs: list[dict[str, float]]) -> None:
    for name in runs[0]:
        figures = [run[name] for run in runs]
        print(f"{name}: median {statistics.median(figures):.1f}, worst {max(figures):.1f}, of {len(runs)}", flush=True)


report([failover() for _ in range(RUNS)])
with Servers() as servers:
    etcd = servers.etcd()
    for kill, runs in [(False, RUNS), (True, 1)]:
        figures = []
        for _ in range(runs):
            with Servers() as fleet:
                figures.append(change(fleet, etcd, kill))
        report(figures)
