"""Lists the code by which two workers write to one cache line: `python3 -m benches.shared_lines RINGWAY`.

Valgrind's Lackey reports every store while two clients, one on each worker, send plain commands to the same keys. A
store that belongs to a command shows once for each. It needs valgrind, nm and redis-server.
"""

import bisect
import collections
import contextlib
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from benches.scripts import serve

BURSTS = 50
BURST = [f"{name} key:{key}{value}" for key in range(8) for name, value in (("SET", " v"), ("GET", ""))]
REPLIES = b"+OK\r\n$1\r\nv\r\n" * 8
LINE_BITS = 6
# Where Valgrind loads a position-independent program.
BASE = 0x108000

# For each cache line, the stores to it by thread and instruction.
Stores = dict[int, collections.Counter[tuple[bytes, bytes]]]


def wire(command: str) -> bytes:
    words = command.split()
    return (f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)).encode()


def load(clients: list[socket.socket], bursts: int) -> None:
    for client in clients * bursts:
        client.sendall(b"".join(map(wire, BURST)))
        if (replies := client.recv(len(REPLIES), socket.MSG_WAITALL)) != REPLIES:
            raise ValueError(replies)


def connect(port: int) -> socket.socket:
    for _ in range(1200):
        with contextlib.suppress(ConnectionError):
            return socket.create_connection(("127.0.0.1", port))
        time.sleep(0.1)
    raise TimeoutError(port)


def listen(trace: Iterable[bytes], counting: threading.Event, stores: Stores) -> None:
    thread = instruction = b""
    for line in trace:
        if line[0] == ord("I"):
            instruction = line
        elif line[1] in b"SM" and counting.is_set():
            stores[int(line[3:].split(b",")[0], 16) >> LINE_BITS][thread, instruction[3:].split(b",")[0]] += 1
        elif line[0] == ord("-") and (switch := re.search(rb"SCHED\[(\d+)]: +acquired", line)):
            thread = switch[1]


def record(ringway: Path, stores: Stores) -> None:
    with contextlib.ExitStack() as servers:
        nodes = [serve(servers, ["redis-server", "./config"], "bind 127.0.0.1\nport PORT\nsave ''") for _ in range(3)]
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = int(listener.getsockname()[1])
        directory = servers.enter_context(tempfile.TemporaryDirectory())
        # Under Valgrind every command is slow, and would be logged as such.
        slow = "timeout: 60s\nconnect_timeout: 60s\nslowlog: {slower_than: 60s}"
        addresses = [f"127.0.0.1:{node}" for node in nodes]
        config = f"listen: 127.0.0.1:{port}\nhttp: off\nworkers: 2\nlog: {{level: off}}\nnodes: {addresses}\n{slow}"
        Path(directory, "config").write_text(config)
        valgrind = ["valgrind", "--tool=lackey", "--trace-mem=yes", "--trace-sched=yes", "--log-fd=1"]
        proxy = subprocess.Popen(
            [*valgrind, ringway, "serve", "--config=config"], cwd=directory, stdout=subprocess.PIPE
        )
        counting = threading.Event()
        reader = threading.Thread(target=listen, args=(proxy.stdout, counting, stores))
        reader.start()
        servers.callback(reader.join)
        servers.callback(proxy.kill)
        clients = [servers.enter_context(connect(port)) for _ in range(2)]
        load(clients, 10)
        counting.set()
        load(clients, BURSTS)
        counting.clear()


def main() -> None:
    ringway = Path(sys.argv[1]).resolve()
    stores: Stores = collections.defaultdict(collections.Counter)
    listing = subprocess.check_output(["nm", "-nC", "--defined-only", ringway], text=True)
    symbols = [line.split(" ", 2) for line in listing.splitlines()]
    record(ringway, stores)
    starts = [BASE + int(symbol[0], 16) for symbol in symbols]

    def function_of(instruction: bytes) -> str:
        after = bisect.bisect(starts, int(instruction, 16))
        return symbols[after - 1][2] if after < len(symbols) else "the C library"

    workers = {thread for line in stores.values() for thread, at in line if "PlainRun" in function_of(at)}
    own: collections.Counter[bytes] = collections.Counter()
    shared: collections.Counter[bytes] = collections.Counter()
    for line in stores.values():
        runs = shared if workers <= {thread for thread, _ in line} else own
        for (thread, instruction), count in line.items():
            runs[instruction] += count * (thread in workers)
    most: dict[str, int] = {}
    for instruction, count in (+shared).most_common():
        most.setdefault(function_of(instruction), count)
    print(f"{len(workers)} workers served {2 * BURSTS * len(BURST)} commands in {2 * BURSTS} bursts.")
    print(f"They made {own.total()} stores to lines of their own, and {shared.total()} to lines that both wrote:")
    for function, count in most.items():
        print(f"{count:8} runs of a store in {function}")


if __name__ == "__main__":
    main()
