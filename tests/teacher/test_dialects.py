"""`amxsmall label` against stand-ins for real providers. Their errors have the providers' own form."""

import json
import shutil
from pathlib import Path

import pytest

from amxsmall.teacher import client
from amxsmall.teacher.settings import KEY_VARIABLE, TeacherSettings
from tests.teacher.server import by_parity, read_jsonl, read_rejects

LABEL = "label corpus.txt --labels even,odd --concurrency 1"


def error(status, message, **more):
    return lambda request: request.send(status, json.dumps({"error": {"message": message, **more}}))


def completion(choice, **more):
    return lambda request: request.send(200, json.dumps({"choices": [choice], **more}))


def gemini_limit(delay):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    body = [{"error": {"code": 429, "message": "Quota exceeded.", "details": details}}]
    return lambda request: request.send(429, json.dumps(body, indent=2))


def test_geminis_delay_is_read_from_the_body(command, server):
    server.faults = [gemini_limit("0.3s"), by_parity, gemini_limit("7200s")]
    result = command(f"{LABEL} --rows 2")
    assert server.requests[1].time >= server.requests[0].time + 0.3
    assert "HTTP 429: Quota exceeded. The server asks for a wait of 7,200 s" in result.messages


def test_the_retries_of_a_bare_429_outlast_a_minute(command, server, monkeypatch):
    waits = []
    monkeypatch.setattr(client, "FIRST_WAIT", 1.0)
    monkeypatch.setattr(client.random, "uniform", min)
    monkeypatch.setattr(
        client.ChatClient, "_take_turn", lambda _, at: waits.append(at - client.time.monotonic())
    )
    server.teach = error(429, "Resource has been exhausted")
    assert command(f"{LABEL} --rows 1").status == 1
    assert len(waits[1:]) == TeacherSettings.retries and sum(waits[1:]) > 60


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "API key not valid. Please pass a valid API key."),
        error(429, "You exceeded your current quota", code="insufficient_quota"),
        error(403, "Key limit exceeded", code=403),
        error(200, "Insufficient credits", code=402),
    ],
)
def test_a_fault_of_the_account_stops_the_run_at_once(command, server, fault):
    server.teach = fault
    status, figures, messages = command(LABEL)
    assert (status, figures["requests"]) == (1, 1) and KEY_VARIABLE in messages


@pytest.mark.parametrize(
    ("message", "metadata"),
    [
        ("This model requires moderation", {"reasons": ["violence"], "flagged_input": "row"}),
        ("Request blocked: prompt injection patterns detected", {}),
    ],
)
def test_a_flagged_text_costs_only_its_row(command, server, message, metadata):
    server.faults = [error(403, message, code=403, metadata=metadata)]
    status, figures, _ = command(f"{LABEL} --rows 3")
    assert (status, figures["rows"]) == (3, 2) and message in read_rejects()[0]["reason"]


@pytest.mark.parametrize(
    "fault",
    [
        completion({"message": {"content": "odd"}, "finish_reason": "error"}),
        completion({"message": {"content": ""}, "error": {"code": 502, "message": "Provider failed"}}),
        error(200, "Provider failed", code="server_error"),
    ],
)
def test_an_error_under_status_200_is_tried_again(command, server, fault):
    server.faults = [fault]
    status, figures, _ = command(f"{LABEL} --rows 1")
    assert (status, figures["rows"], figures["requests"]) == (0, 1, 2)


def test_an_error_in_an_older_journal_is_asked_again(command):
    (journal := Path(".out.jsonl.teacher/replies.jsonl")).parent.mkdir()
    shutil.copy(Path(__file__).with_name("journals") / "label.jsonl", journal)
    journal.write_text(journal.read_text().replace('"stop"', '"error"', 1))
    for requests in 1, 0:
        status, figures, _ = command(f"{LABEL} --rows 2")
        assert (status, figures["requests"]) == (0, requests)


def test_a_refusal_is_kept_as_the_reason(command, server):
    server.faults = [completion({"message": {"content": None, "refusal": "odd"}, "finish_reason": "stop"})]
    for requests in 2, 0:
        assert command(f"{LABEL} --rows 2").figures["requests"] == requests
        [reject] = read_rejects()
        assert (reject["reason"], reject["reply"]) == ("the teacher refused: 'odd'", "odd")


def reasoning_model(request):
    for name, kind in ("max_tokens", "parameter"), ("temperature", "value"), ("top_p", "parameter"):
        if name in request.body:
            message = f"Unsupported {kind}: '{name}' is not supported with this model."
            return error(400, message, param=name, code=f"unsupported_{kind}")(request)
    by_parity(request)


def test_a_reasoning_model_refuses_each_default_once(command, server):
    server.teach = reasoning_model
    status, figures, messages = command(f"{LABEL} --rows 5 --retries 0 --max-tokens 99")
    assert (status, figures["requests"]) == (0, 7) and "--temperature is not sent" in messages
    assert server.requests[-1].body["max_completion_tokens"] == 99


@pytest.mark.parametrize("name", ["top_p", "temperature"])
def test_a_refused_field_of_the_users_stops_the_run_with_the_fix(command, server, name):
    server.teach = reasoning_model
    status, figures, messages = command(f"""{LABEL} --extra-body '{{"{name}": 0.5}}'""")
    assert status == 1 and figures["requests"] <= 3 and f"""--extra-body '{{"{name}": null}}'""" in messages


@pytest.mark.parametrize("more", ['5" disk', ",".join(f"n{number}" for number in range(999))], ids=len)
def test_labels_that_a_strict_schema_cannot_list(command, server, more):
    def strict(request):
        listed = request.body["response_format"]["json_schema"]["schema"]["properties"]["label"].get(
            "enum", []
        )
        if len(listed) > 1000 or '"' in "".join(listed):
            return error(400, "Invalid schema for response_format 'reply'", param="response_format")(request)
        by_parity(request)

    server.teach = strict
    status, figures, _ = command(f"label corpus.txt --labels 'even,odd,{more}' --rows 3 --concurrency 1")
    assert (status, figures["rows"], figures["requests"]) == (0, 3, 4)


@pytest.mark.parametrize(
    ("path", "key", "sent"),
    [
        ("/openai/deployments/big?api-version=2024-10-21", "0123456789", "0123456789"),
        ("/openai/deployments/big?api-version=2024-10-21", "eyJ0.entra.token", None),
        ("/openai/v1", "0123456789", "0123456789"),
        ("/v1", "0123456789", None),
    ],
)
def test_azure_gets_the_key_in_its_own_header(command, server, monkeypatch, path, key, sent):
    monkeypatch.setenv(KEY_VARIABLE, key)
    assert command(f"{LABEL} --rows 1 --endpoint {server.url.removesuffix('/v1')}{path}").status == 0
    assert server.requests[0].headers["api-key"] == sent


@pytest.mark.parametrize(
    ("text", "read", "fingerprint", "is_cut"),
    [
        ("word " * 3000, 2050, None, True),
        ("字" * 9000, 2050, None, True),
        ("word " * 1900, 2048, "fp_ollama", True),
        ("word " * 1900, 2050, "fp_ollama", True),
        ("word " * 1900, 2048, None, False),
        ("word " * 3000, 3200, "fp_ollama", False),
        ("word " * 3000, 0, None, False),
    ],
    ids=lambda value: str(value)[:9],
)
def test_a_prompt_that_the_server_cut_gives_no_label(command, server, text, read, fingerprint, is_cut):
    Path("corpus.txt").write_text(f"{text} 1\n", encoding="utf-8")
    choice = {"message": {"content": "even"}, "finish_reason": "stop"}
    server.faults = [completion(choice, usage={"prompt_tokens": read}, system_fingerprint=fingerprint)]
    assert command(LABEL).figures["rejected"] == is_cut
    if is_cut:
        assert "OLLAMA_CONTEXT_LENGTH" in read_rejects()[0]["reason"]
        assert command(LABEL).status == 0 and read_jsonl()[0]["label"] == "odd"


@pytest.mark.parametrize(("context", "rows", "requests"), [(2048, 3, 4), (2100, 3, 6), (50, 0, 4)])
def test_max_tokens_gives_way_to_a_small_context(command, server, context, rows, requests):
    def vllm(request):
        if 100 + (wanted := request.body.get("max_tokens", 0)) <= context:
            return by_parity(request)
        message = (
            f"This model's maximum context length is {context} tokens. However, you requested "
            f"{100 + wanted} tokens (100 in the messages, {wanted} in the completion)."
        )
        request.send(400, json.dumps({"object": "error", "message": message, "code": 400}))

    server.teach = vllm
    figures = command(f"{LABEL} --rows 3").figures
    assert (figures["rows"], figures["requests"]) == (rows, requests)
