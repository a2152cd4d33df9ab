"""The client, through `amxsmall label`, against a server that misbehaves."""

import json
import socket
import threading
import time
from email.utils import formatdate
from itertools import pairwise
from pathlib import Path

import pytest

from amxsmall.cli.main import main
from amxsmall.errors import UsageError
from amxsmall.teacher import client
from amxsmall.teacher.asking import FAILURES_IN_A_ROW
from amxsmall.teacher.settings import KEY_VARIABLE
from tests.teacher.server import by_parity, parity, read_jsonl, read_rejects

LABEL = "label corpus.txt --labels even,odd"
KEY = "not-a-real/key-123"


def trickle(request):
    request.send(200, headers={"Content-Length": 1000})
    while not request.server.released.wait(0.02):
        request.wfile.write(b" ")


PASSING_FAULTS = {
    "HTTP 429: slow down": lambda request: request.send(429, '{"error": {"message": "slow down"}}'),
    "HTTP 500: no message": lambda request: request.send(500),
    "HTTP 503: <h1>busy</h1>": lambda request: request.send(503, "<h1>busy</h1>"),
    "no reply within --timeout": lambda request: request.hang(),
    "no reply within": trickle,
    "broke (RemoteDisconnected)": lambda request: None,
    "broke (IncompleteRead)": lambda request: request.send(200, '{"choi', {"Content-Length": 99}),
    'not a chat completion: {"choi': lambda request: request.send(200, '{"choi'),
    'not a chat completion: {"choices": []}': lambda request: request.send(200, '{"choices": []}'),
}


@pytest.mark.parametrize("message", PASSING_FAULTS)
def test_a_passing_fault_costs_one_more_request(command, server, message):
    server.faults = [PASSING_FAULTS[message]]
    status, figures, messages = command(f"{LABEL} --rows 1 --timeout {0.5 if 'within' in message else 30}")
    assert (status, figures["requests"]) == (0, 2) and message in messages
    [row] = read_jsonl()
    assert row["label"] == parity(row["text"]) and server.texts == [row["text"]] * 2


def test_the_wait_doubles_and_a_row_that_always_fails_is_set_aside(command, server, monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.04)
    server.faults = [lambda request: request.send(500)] * 4
    status, figures, _ = command(f"{LABEL} --rows 2 --retries 3 --concurrency 1")
    assert (status, figures["rows"], figures["requests"]) == (3, 1, 5)
    waits = [after.time - before.time for before, after in pairwise(server.requests[:4])]
    assert all(wait >= least for wait, least in zip(waits, [0.02, 0.04, 0.08], strict=True))
    assert [(row["text"], row["reason"]) for row in read_rejects()] == [
        (server.texts[0], "HTTP 500: no message")
    ]
    status, figures, _ = command(f"{LABEL} --rows 2")
    assert (status, figures["rows"], figures["requests"]) == (0, 2, 1)
    assert not Path("out.jsonl.rejects.jsonl").exists()


def test_retry_after_holds_back_every_thread(command, server):
    def answer_late(request):
        time.sleep(0.4)
        by_parity(request)

    server.faults = [answer_late, lambda request: request.send(429, headers={"Retry-After": "1"})]
    assert command(f"{LABEL} --rows 5 --concurrency 2").status == 0
    _, refused, *later = server.requests
    assert len(later) == 4 and min(request.time for request in later) >= refused.time + 1


def test_retry_after_is_seconds_or_a_date():
    assert [client.seconds_to_wait(text) for text in ("7", " 1.5", "", "soon", "-3")] == [7, 1.5, 0, 0, 0]
    assert 90 < client.seconds_to_wait(formatdate(time.time() + 100, usegmt=True)) <= 100
    assert client.seconds_to_wait(formatdate(0, usegmt=True)) == 0


@pytest.mark.parametrize(
    ("status", "headers", "requests", "message"),
    [
        (401, {}, 1, KEY_VARIABLE),
        (404, {}, 1, "Check --endpoint and --model"),
        (302, {"Location": "/elsewhere"}, 1, "a redirect"),
        (429, {"Retry-After": "86400"}, 1, "a wait of 86,400 s"),
        (429, {}, 3, "after 2 retries"),
        (400, {}, FAILURES_IN_A_ROW, "in a row failed. The last: HTTP 400"),
    ],
)
def test_a_fault_of_the_whole_run_stops_it(command, server, status, headers, requests, message):
    server.faults = [by_parity]
    server.teach = lambda request: request.send(status, headers=headers)
    result = command(f"{LABEL} --retries 2 --concurrency 1")
    assert result.status == 1 and message in result.messages and message in result.figures["stop_reason"]
    assert len(server.requests) == 1 + requests and len(read_jsonl()) == 1


def test_a_server_that_is_down_fails_at_once_and_leaves_nothing(command):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = command(f"{LABEL} --concurrency 1 --endpoint http://127.0.0.1:{deaf.getsockname()[1]}")
    assert (result.status, result.figures["requests"]) == (1, 1) and "cannot connect" in result.messages
    assert [path.name for path in Path().iterdir()] == ["corpus.txt"]


@pytest.mark.parametrize(
    ("content", "finish_reason", "reason"),
    [
        ('{"label": "odd"}', "length", "cut off; raise --max-tokens"),
        (None, "content_filter", "content filter"),
        (None, "stop", "empty"),
        ("<think>odd?</think>\n", "stop", "empty"),
        ('{"label": "od', "stop", "not one of the labels"),
        ('{"label": "prime"}', "stop", "'prime' is not one of the labels"),
    ],
)
def test_a_bad_reply_is_set_aside_and_not_bought_again(command, server, content, finish_reason, reason):
    server.faults = [lambda request: request.say(content, finish_reason)]
    for _ in range(2):
        status, figures, _ = command(f"{LABEL} --rows 3")
        assert (status, figures["rows"], figures["rejected"], len(server.requests)) == (3, 2, 1, 3)
        [reject] = read_rejects()
        assert reason in reject["reason"] and reject["reply"] == (content or "")
        assert reject["text"] == f"row {reject['line'] - 1}" == server.texts[0]
    status, figures, _ = command(f"{LABEL} --rows 3 --max-tokens 4000")
    assert (status, figures["rows"], figures["requests"]) == (0, 3, 1)


def test_the_cap_counts_retries(command, server):
    server.faults = [lambda request: request.send(500)] * 2
    status, figures, messages = command(f"{LABEL} --max-requests 7")
    assert (status, figures["rows"], len(server.requests)) == (1, 5, 7) and "--max-requests 7" in messages


def test_concurrency_is_reached_and_never_passed(command, server):
    together, waiting, most = threading.Barrier(3, timeout=10), set(), []

    def teach(request):
        waiting.add(request)
        together.wait()
        time.sleep(0.03)
        most.append(len(waiting))
        waiting.remove(request)
        by_parity(request)

    server.teach = teach
    assert command(f"{LABEL} --rows 12 --concurrency 3").status == 0 and max(most) == 3


def test_the_key_is_sent_but_never_written_or_printed(command, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant for another service")
    command(f"{LABEL} --rows 1")
    assert "Authorization" not in server.requests[0].headers

    monkeypatch.setenv(KEY_VARIABLE, f"{KEY}\n")
    error = json.dumps({"error": {"message": f"bad key {KEY}"}})
    server.faults = [
        lambda request: request.say(f"I was given {KEY}"),
        lambda request: request.send(400, json.dumps({"detail": KEY}).replace("/", "\\/")),
        lambda request: request.send(500, error),
        lambda request: request.send(401, error),
    ]
    result = command(f"{LABEL} --concurrency 1")
    assert {request.headers["Authorization"] for request in server.requests[1:]} == {f"Bearer {KEY}"}
    written = [path.read_text() for path in Path().rglob("*") if path.is_file()]
    assert "bad key [key]" in result.messages and len(read_rejects()) == 2
    assert "key-123" not in "".join([*written, str(result)])


def test_extra_body_adds_and_removes_fields(command, server):
    command(f"""{LABEL} --rows 1 --extra-body '{{"max_tokens": null, "max_completion_tokens": 9}}'""")
    [request] = server.requests
    assert request.path == "/v1/chat/completions" and "max_tokens" not in request.body
    assert request.body.items() >= {"model": "big", "temperature": 0, "max_completion_tokens": 9}.items()


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/openai?version=2", "/openai/chat/completions?version=2"),
    ],
)
def test_an_endpoint_is_a_server_a_base_or_the_full_url(given, path):
    assert client.completions_url(f"http://127.0.0.1:1{given}") == f"http://127.0.0.1:1{path}"


@pytest.mark.parametrize(
    "url", ["", "127.0.0.1:1/v1", "http://127.0.0.1:x", "http://a:b@127.0.0.1", "file:///v1"]
)
def test_a_bad_endpoint_is_a_wrong_call(url):
    with pytest.raises(UsageError, match="--endpoint"):
        client.completions_url(url)


def test_the_server_must_be_named(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["synthesize", "--topics", "a", "-o", "out.jsonl"])
    assert "error: the following arguments are required: --endpoint, --model" in capsys.readouterr().err


def test_an_output_that_is_a_url_is_refused_before_any_request(command, server):
    result = command("label corpus.txt --labels even,odd -o memory://bucket/rows.jsonl")
    assert result.status == 2 and "local file" in result.messages and not server.requests
