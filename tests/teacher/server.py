"""A chat server on 127.0.0.1 that does what a test tells it, and the command line pointed at it."""

import json
import shlex
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

from amxsmall.cli.main import main
from amxsmall.teacher import client
from amxsmall.teacher.settings import KEY_VARIABLE


class Request(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.data = json.loads(self.body["messages"][-1]["content"])
        self.time = time.monotonic()
        with self.server.lock:
            self.server.requests.append(self)
            fault = self.server.faults.pop(0) if self.server.faults else None
        with suppress(ConnectionError):
            (fault or self.server.teach)(self)

    def say(self, content, finish_reason="stop"):
        message = {"content": json.dumps(content) if isinstance(content, dict) else content}
        usage = {"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {}}
        completion = {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}
        self.send(200, json.dumps(completion))

    def send(self, status, body="", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body.encode())} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def hang(self):
        self.server.released.wait(30)

    def log_message(self, *args):
        pass


def by_parity(request):
    """The teacher for texts that end in a number."""
    request.say({"label": parity(request.data["text"])})


def parity(text):
    return "odd" if int(text.split()[-1]) % 2 else "even"


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.teach = by_parity
        self.faults = []  # Each takes the place of `teach` for one request.
        self.requests = []
        self.lock, self.released = threading.Lock(), threading.Event()

    @property
    def texts(self):
        return [request.data["text"] for request in self.requests]


class Result(NamedTuple):
    status: int
    figures: dict | None
    messages: str


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.setattr(client, "FIRST_WAIT", 0.002)
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def command(server, tmp_path, monkeypatch, capsys):
    """Runs a command in `tmp_path`, where corpus.txt holds "row 0" to "row 99"."""
    monkeypatch.chdir(tmp_path)
    Path("corpus.txt").write_text("".join(f"row {number}\n" for number in range(100)))

    def run(line):
        name, *rest = shlex.split(line)
        status = main([name, "--endpoint", server.url, "--model", "big", "-o", "out.jsonl", "--json", *rest])
        out, messages = capsys.readouterr()
        return Result(status, json.loads(out) if out else None, messages)

    return run


def read_jsonl(path="out.jsonl"):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def read_rejects():
    return read_jsonl("out.jsonl.rejects.jsonl")
