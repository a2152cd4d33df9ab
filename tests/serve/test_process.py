"""The key, the limits, clients that leave, and how a server starts and ends."""

import json
import os
import signal
import socket
import sys
from contextlib import ExitStack, closing
from unittest.mock import AsyncMock, MagicMock

import openai
import pytest

from amxsmall.cli.main import main
from amxsmall.serve.front import server as front
from amxsmall.serve.front.admission import Admission
from amxsmall.serve.messages import Refusal
from amxsmall.serve.settings import ServeSettings
from amxsmall.teacher.settings import KEY_VARIABLE
from tests import tiny
from tests.serve.running import eventually, running

KEY = "a-key-for-tests"
ROWS = [{"text": "Hello"}]
# Seconds of work, which no test waits for.
SLOW = {"model": "slow", "rows": [{"text": " ".join(tiny.TEXTS)}] * 500, "precision": "fp32"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    limits = "--max-body-bytes", 7_000_000, "--max-rows", 500, "--max-queue", 3, "--timeout", 3
    with running(tmp_path_factory.mktemp("guarded"), "base", "slow=base", *limits, key=KEY) as server:
        yield server


def test_all_but_health_needs_the_key(guarded):
    for wrong in "", "Bearer", f"Bearer {KEY}x", f"Bearer {KEY[:-1]}", f"Basic {KEY}", "Bearer é":
        headers = {"Authorization": wrong}
        for path, body in ("/predict", {}), ("/v1/models", None), ("/metrics", None), ("/absent", None):
            assert guarded.call(path, body, headers)[0] == 401
        assert guarded.call("/health", None, headers) == (200, {"status": "ok"})
    with pytest.raises(openai.AuthenticationError) as caught:
        guarded.openai.with_options(api_key="other").models.list()
    assert caught.value.code == "invalid_api_key"
    assert guarded.openai.models.retrieve("base") and KEY not in guarded.log.read_text()


def test_too_much_gets_413_and_a_promised_body_is_not_waited_for(guarded):
    assert guarded.call("/predict", {"model": "base", "rows": ROWS * 501})[0] == 413
    assert guarded.call("/v1/embeddings", {"model": "base", "input": ["a"] * 501})[0] == 413
    assert guarded.call("/predict", b"", {"Content-Length": str(10**12)})[0] == 413
    assert guarded.call("/predict", iter([b" " * 10**6] * 8))[0] == 413  # In chunks, with no length.
    assert guarded.metric("queued_bytes") == 0


def test_a_body_that_never_comes_holds_no_place_and_times_out(guarded):
    stalled = [guarded.send("/predict", b"{", {"Content-Length": "9"}) for _ in range(4)]
    assert guarded.predict("base", ROWS)
    assert [connection.getresponse().status for connection in stalled] == [408] * 4


def test_a_reply_that_is_never_read_is_let_go(guarded):
    with closing(
        guarded.send("/predict", {"model": "base", "rows": [{"text": "a", "pad": "x" * 6_900_000}]})
    ):
        eventually(lambda: guarded.metric("queued_bytes") > 2 * 6_900_000)
        eventually(lambda: guarded.metric("queued_bytes") == 0)


def test_a_full_queue_gets_429_and_clients_that_leave_free_it(guarded):
    with ExitStack() as clients:
        for waiting in 1, 2, 3:
            assert guarded.predict("base", ROWS)
            clients.enter_context(closing(guarded.send("/predict", SLOW)))
            eventually(lambda: guarded.metric("queued_requests") == waiting)  # noqa: B023
        with pytest.raises(openai.RateLimitError) as caught:
            guarded.openai.embeddings.create(model="base", input="a")
        assert caught.value.response.headers["Retry-After"] == "1"
        assert guarded.call("/health")[0] == 200
    eventually(lambda: guarded.metric("queued_requests") == 0)
    guarded.predict("base", ROWS)
    done = guarded.metric('rows_total{model="slow"}')
    for _ in range(4):
        guarded.predict("base", ROWS)
    assert guarded.metric('rows_total{model="slow"}') == done < 500
    assert guarded.metric('requests_total{endpoint="/predict",status="499"}') == 3


def test_large_bodies_cannot_take_the_room_of_small_ones():
    admission, large = Admission(ServeSettings([])), ServeSettings.max_body_bytes
    with ExitStack() as held:
        for _ in range(4):
            held.enter_context(admission.ticket()).receive(large)
        with pytest.raises(Refusal) as caught:
            admission.check(large, large)
        held.enter_context(admission.ticket()).receive(1000)
    assert caught.value.status == 429 and admission.bytes == 0


def test_workers_share_the_work_a_dead_one_is_replaced_and_sigterm_finishes_what_is_in_flight(tmp_path):
    with running(tmp_path, "slow=base", "--workers", 2) as server:
        calls = [server.send("/predict", SLOW) for _ in range(2)]
        eventually(lambda: server.metric("queued_requests") == 2)
        os.kill(server.workers[0], signal.SIGKILL)
        eventually(lambda: server.metric("queued_requests") == 1)
        assert server.metric('requests_total{endpoint="/predict",status="503"}') == 1
        for call in calls:
            call.close()
        eventually(lambda: server.metric("ready_workers") == 2)

        workers, last = server.workers, server.send("/predict", SLOW | {"rows": SLOW["rows"][:15]})
        eventually(
            lambda: (
                server.metric("queued_requests")
                or server.metric('requests_total{endpoint="/predict",status="200"}')
            )
        )
        for process in server.process.pid, *workers:  # As systemd does.
            os.kill(process, signal.SIGTERM)
        assert len(json.load(last.getresponse())["rows"]) == 15
        assert server.process.wait(60) == 0 and "Traceback" not in server.log.read_text()
    for worker in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)


@pytest.mark.parametrize(
    ("address", "key", "warns"),
    [
        ("0.0.0.0", "", True),
        ("::", "", True),
        ("0.0.0.0", KEY, False),
        ("127.0.0.1", "", False),
        ("::1", "", False),
    ],
)
def test_listening_beyond_loopback_without_a_key_warns(monkeypatch, capsys, address, key, warns):
    """The socket is a mock, so nothing is bound."""
    listener = MagicMock(**{"__enter__.return_value.getsockname.return_value": (address, 8000)})
    monkeypatch.setattr(front, "bind", lambda *_: listener)
    monkeypatch.setattr(front, "_serve", AsyncMock(return_value=0))
    monkeypatch.setenv(KEY_VARIABLE, key)
    assert main(["serve", "base", "--host", address]) == 0
    assert (KEY_VARIABLE in capsys.readouterr().err) == warns


def test_a_server_that_cannot_load_says_why(capsys):
    assert main(["serve", "absent", "--port", "0"]) == 1
    assert "no such model folder" in capsys.readouterr().err.splitlines()[-1]


def test_warm_only_returns(tiny_start, capsys):
    assert main(["serve", str(tiny_start), "--warm-only"]) == 0 and "warm" in capsys.readouterr().out


def test_a_port_in_use_is_named_before_any_model_is_loaded(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "absent", "--port", str(taken.getsockname()[1])]) == 1
    assert "--port" in capsys.readouterr().err


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(["serve", "base", "--port", "0"]) == 1 and ".[serve]" in capsys.readouterr().err
