"""`amxsmall serve` in a process of its own on 127.0.0.1, and a plain client of it."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import openai

from amxsmall.teacher.settings import KEY_VARIABLE


def eventually(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Server:
    def __init__(self, process, log, key):
        self.process, self.log, self.key = process, log, key
        eventually(lambda: "Serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        self.port = int(re.search(r"http://127.0.0.1:(\d+)", log.read_text())[1])
        self.url = f"http://127.0.0.1:{self.port}"
        direct = openai.DefaultHttpxClient(trust_env=False)
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key or "-", max_retries=0, http_client=direct
        )

    def send(self, path, body=None, headers=None, method=None):
        """The connection, with its reply still to be read."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        key = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        connection.request(method or ("GET" if body is None else "POST"), path, data, key | (headers or {}))
        return connection

    def call(self, *request, **more):
        with closing(self.send(*request, **more)) as connection:
            reply = connection.getresponse()
            return reply.status, json.loads(reply.read())

    def predict(self, model, rows, **options):
        status, reply = self.call("/predict", {"model": model, "rows": rows, **options})
        assert status == 200, reply
        return reply

    def metric(self, name):
        with closing(self.send("/metrics")) as connection:
            lines = connection.getresponse().read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"amxsmall_{name}"))

    @property
    def workers(self):
        """The ids of the processes that it started."""
        found = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, text=True)
        return list(map(int, found.stdout.split()))


@contextmanager
def running(folder, *arguments, key=""):
    log = Path(folder, "log")
    command = [sys.executable, "-m", "amxsmall", "serve", *map(str, arguments), "--port", "0"]
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | {KEY_VARIABLE: key})
    try:
        server = Server(process, log, key)
        with server.openai:
            yield server
    finally:
        process.kill()
        process.wait()
