"""What `amxsmall serve` costs beside `run`, and how it bears too much load.

    python bench/serve.py DATA CLASSIFIER

CLASSIFIER is a model folder trained on banking77, whose test texts fill the requests. The server has one
worker. Times are the CPU time of its two processes together, without the client's. It needs Linux.
"""

import timing  # isort: split

import argparse
import asyncio
import contextlib
import io
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from sets import read_split

from amxsmall.cli.main import main as command
from amxsmall.serve.settings import ServeSettings
from amxsmall.stages.models import Model
from amxsmall.teacher.settings import KEY_VARIABLE

CLIENTS, ROWS_EACH, ROUNDS = 32, 64, 3
LONE_REQUESTS = 500
OVERLOAD, OVERLOAD_REQUESTS = 10, 8000
HUGE_CHARACTERS = 7_000_000

Post = Callable[[bytes], Awaitable[int]]


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stderr
        found = next(filter(None, (re.search(r"127.0.0.1:(\d+)", line) for line in process.stderr)), None)
        if not found:
            sys.exit(f"failed: {process.args!r}")
        self.port = int(found[1])
        self.pids = [process.pid, int(subprocess.check_output(["pgrep", "-P", str(process.pid)]))]

    def seconds(self) -> float:
        """Linux numbers a process's CPU clock so."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids)

    def megabytes(self) -> float:
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self.pids)
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Post]:
        """One connection. A library's client would be too slow to overload the server."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)

        async def post(body: bytes) -> int:
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            return int(head.split()[1])

        with contextlib.closing(writer):
            yield post


def bodies(texts: Sequence[str], rows: int, **fields: Any) -> Iterator[bytes]:
    endless = cycle(texts)
    while True:
        yield json.dumps({**fields, "rows": [{"text": text} for text in islice(endless, rows)]}).encode()


async def lone(server: Server, requests: Iterator[bytes], count: int) -> list[float]:
    """The milliseconds of each request, sorted, when each waits for the last."""
    async with server.client() as post:
        times = []
        for body in islice(requests, count):
            began = server.seconds()
            if (status := await post(body)) != 200:
                sys.exit(f"a lone request got {status}")
            times.append(1000 * (server.seconds() - began))
    return sorted(times)


async def crowd(server: Server, requests: Iterator[bytes]) -> float:
    async def client() -> None:
        async with server.client() as post:
            for body in requests:
                if (status := await post(body)) != 200:
                    sys.exit(f"one of {CLIENTS} clients got {status}")

    began = server.seconds()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return server.seconds() - began


async def against_run(server: Server, model: str, texts: Sequence[str], count: int, cascade: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        source, rows = Path(folder, "in.jsonl"), count * ROWS_EACH
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in islice(cycle(texts), rows)))
        line = ["run", model, str(source), "-o", f"{folder}/out.jsonl", "--text", "text", "--workers", "1"]
        ours, runs = [], []
        for _ in range(1 + ROUNDS):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                status, seconds = timing.timed(lambda: command(line + ["--no-cascade"] * (not cascade)))
            if status:
                sys.exit(printed.getvalue())
            runs.append(rows / (seconds - timing.timed(lambda: Model.load(model))[1]))
            requests = islice(bodies(texts, ROWS_EACH, model="classifier", cascade=cascade), count)
            ours.append(rows / await crowd(server, requests))
    served, run = statistics.median(ours[1:]), max(runs[1:])
    return f"{served:,.0f} rows/s against {run:,.0f} for run, {served / run:.2f} (target: 0.6)"


async def overload(server: Server, requests: Iterator[bytes]) -> str:
    """Each request that is answered brings ten more, so the load is ten times what is held on any machine."""
    credit, statuses, memory = asyncio.Semaphore(OVERLOAD), Counter[int](), []
    done = asyncio.Event()

    async def client() -> None:
        async with server.client() as post:
            while await credit.acquire() and not done.is_set():
                statuses[status := await post(next(requests))] += 1
                for _ in range(OVERLOAD * (status == 200)):
                    credit.release()
                if statuses.total() % (OVERLOAD_REQUESTS // 4) == 0:
                    memory.append(f"{server.megabytes():.0f}")
                if statuses.total() == OVERLOAD_REQUESTS:
                    done.set()
                    statuses_then.update(statuses)
            credit.release()

    statuses_then, before = Counter[int](), server.megabytes()
    await asyncio.gather(*(client() for _ in range(3 * ServeSettings.max_queue)))
    return f"statuses {dict(statuses_then)}; {before:.0f} MB before, and by quarters {', '.join(memory[:4])}"


async def beside_huge(server: Server, texts: Sequence[str]) -> list[float]:
    text = " ".join(islice(cycle(texts), HUGE_CHARACTERS // 20))[:HUGE_CHARACTERS]
    async with server.client() as post:
        huge = asyncio.ensure_future(post(next(bodies([text], 1, model="base"))))
        times = await lone(server, bodies(texts, 1, model="classifier"), LONE_REQUESTS // 4)
        if not huge.cancel():
            sys.exit("the huge request ended before the small ones")
    return times


def spread(times: list[float]) -> str:
    return f"median {statistics.median(times):.2f} ms, 99% within {times[len(times) * 99 // 100]:.2f}"


async def measure(server: Server, model: str, texts: Sequence[str], scale: float) -> None:
    requests: dict[str, dict] = {
        "classifier": {"model": "classifier"},
        "classifier without its cascade": {"model": "classifier", "cascade": False},
        "base": {"model": "base"},
    }
    for name, fields in requests.items():
        times = await lone(server, bodies(texts, 1, **fields), LONE_REQUESTS)
        print(f"one short text, {name}: {spread(times)} (target: a median under 2)")
    for name, count, cascade in ("with", 640, True), ("without", 256, False):
        rates = await against_run(server, model, texts, max(1, int(scale * count)), cascade)
        print(f"{CLIENTS} clients of {ROWS_EACH} rows, {name} the cascade: {rates}")
    print(
        f"{OVERLOAD} times the load: {await overload(server, bodies(texts, ROWS_EACH, model='classifier'))}"
    )
    times = await lone(server, bodies(texts, 1, model="classifier"), LONE_REQUESTS)
    print(f"one short text afterwards: {spread(times)}")
    times = await beside_huge(server, texts)
    print(f"beside a huge text: median {statistics.median(times):.0f} ms, longest {times[-1]:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("classifier")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the rows that are set against run"
    )
    args = parser.parse_args()
    texts, _ = read_split(args.data, "banking77", "test")
    line = [sys.executable, "-m", "amxsmall", "serve", f"classifier={args.classifier}", "base", "--port", "0"]
    pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, env=os.environ | {KEY_VARIABLE: ""}, **pipes) as process:
        try:
            asyncio.run(measure(Server(process), args.classifier, texts, args.scale))
        finally:
            process.terminate()


if __name__ == "__main__":
    main()
