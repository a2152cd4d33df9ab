"""The official client, our own `label`, and Schemathesis, each against a real server."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pytest
import schemathesis
from hypothesis import HealthCheck, given
from hypothesis import strategies as st
from pydantic import BaseModel
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

import amxsmall
from amxsmall.cli.main import main
from amxsmall.serve.messages import ENDPOINTS
from amxsmall.teacher.settings import KEY_VARIABLE
from tests import parrot, tiny
from tests.tiny import usual_examples

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client's word on /v1/completions.


def chat(server, prompt, **fields):
    fields = {"model": "parrot", "messages": [{"role": "user", "content": prompt}]} | fields
    return server.openai.chat.completions.create(**fields)


def test_the_models_are_listed(server):
    listed = {model.id: model for model in server.openai.models.list()}
    assert " ".join(listed) == "encoder intent length parrot plain reader spans topic language"
    assert listed["plain"].endpoints == ["/v1/completions"] and "top_k" in listed["intent"].options
    assert server.openai.models.retrieve("spans") == listed["spans"]
    with pytest.raises(openai.NotFoundError, match="no model 'a/b'"):
        server.openai.models.retrieve("a/b")


def test_embeddings_are_those_of_predict_in_both_encodings(server):
    texts = tiny.TEXTS * 3
    rows = server.predict("encoder", [{"text": text} for text in texts])["rows"]
    floats = server.openai.embeddings.create(model="encoder", input=texts, encoding_format="float")
    packed = server.openai.embeddings.create(model="encoder", input=texts)  # The client asks for base64.
    assert [one.embedding for one in floats.data] == [row["embedding"] for row in rows]
    assert [one.index for one in packed.data] == list(range(len(texts)))
    assert packed.data[-1].embedding == pytest.approx(rows[-1]["embedding"], abs=1e-7)
    assert packed.usage.prompt_tokens == len(tiny.encoder().tokenizer.encode(texts).ids)
    one = server.openai.embeddings.create(model="encoder", input=texts[0], dimensions=tiny.CONFIG.width)
    assert one.data == packed.data[:1]


@pytest.mark.parametrize(
    ("prompt", "fields", "text", "reason"),
    [
        ("Greet me", {}, parrot.GREETING, "stop"),
        ("Greet me", {"stop": "界 🙂"}, "héllo 世", "stop"),
        ("Greet me", {"stop": ["🙂!", "llo?"]}, parrot.GREETING, "stop"),
        ("Greet me", {"stop": ["世", "ll"]}, "hé", "stop"),
        ("Sing", {"max_tokens": 4}, None, "length"),
    ],
)
def test_an_answer_is_the_same_whole_and_streamed_at_both_endpoints(
    server, models, prompt, fields, text, reason
):
    (own,) = amxsmall.load(models / "parrot").complete([prompt], max_tokens=fields.get("max_tokens", 128))
    text, streamed = text or own.text, {"stream": True, "stream_options": {"include_usage": True}}
    whole = chat(server, prompt, **fields)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (text, reason)
    assert whole.usage.prompt_tokens == own.prompt_tokens
    assert "stop" in fields or whole.usage.completion_tokens == len(own.ids)

    *pieces, last = chat(server, prompt, **fields, **streamed)
    assert "".join(piece.choices[0].delta.content for piece in pieces) == text and last.usage == whole.usage
    assert [piece.choices[0].finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + [reason]
    assert pieces[0].choices[0].delta.role == "assistant"

    complete = server.openai.completions.create
    (choice,) = complete(model="parrot", prompt=prompt, **fields).choices
    *pieces, last = complete(model="parrot", prompt=prompt, **fields, **streamed)
    assert (choice.text, choice.finish_reason, last.usage) == (text, reason, whole.usage)
    assert "".join(piece.choices[0].text for piece in pieces) == text


def test_a_seed_gives_what_generate_gives_whatever_shares_the_batch(server, models):
    generator, prompts = amxsmall.load(models / "plain"), tiny.TEXTS[:10]

    def ask(seed, **more):
        fields = {"temperature": 2, "max_tokens": 5 + seed, "seed": seed} | more
        return [
            one.text
            for one in server.openai.completions.create(model="plain", prompt=prompts, **fields).choices
        ]

    with ThreadPoolExecutor(10) as pool:
        expected = [generator.generate(prompts, temperature=2, max_tokens=5 + n, seed=n) for n in range(10)]
        assert list(pool.map(ask, range(10))) == expected
    twice = ask(9, n=2)
    assert twice[::2] == expected[9] != twice[1::2]
    assert ask(9, extra_body={"seed": None}) != ask(9, extra_body={"seed": None})


def test_earlier_turns_and_a_system_message_are_read(server):
    user = {"role": "user", "content": [{"type": "text", "text": "Greet me"}]}
    first = chat(server, "", messages=[user])
    second = chat(server, "", messages=[user, first.choices[0].message.model_dump(), user])
    assert second.usage.prompt_tokens == first.usage.total_tokens + first.usage.prompt_tokens
    system = chat(server, "", messages=[{"role": "system", "content": "Be brief."}, user])
    assert system.usage == chat(server, "Be brief.\n\nGreet me").usage


def test_an_abstention_is_a_refusal(server):
    found, none = (
        chat(server, "Who signed it?", extra_body={"context": passage}).choices[0].message
        for passage in (parrot.SIGNED, parrot.RAINED)
    )
    assert (found.content, found.refusal) == ("Ada signed it", None)
    assert none.content is None and "no answer" in none.refusal


@pytest.mark.parametrize("seed", range(3))
def test_a_schema_of_choices_is_obeyed(server, seed):
    class Verdict(BaseModel):
        kind: Literal['5" disk', "世界", "bug", "bugs"]
        is_urgent: bool

    messages = [{"role": "user", "content": "Sing"}]
    reply = server.openai.chat.completions.parse(
        model="parrot", messages=messages, response_format=Verdict, temperature=2, seed=seed
    )
    assert isinstance(reply.choices[0].message.parsed, Verdict)


def test_parameters_that_ask_for_nothing_pass(server):
    idle = {"frequency_penalty": 0.0, "logit_bias": {}, "logprobs": False, "stop": None, "n": 1, "user": "a"}
    assert chat(server, "Greet me", **idle).choices[0].message.content == parrot.GREETING


def schema(**properties):
    return {"type": "json_schema", "json_schema": {"schema": {"type": "object", "properties": properties}}}


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        ("chat/completions", "frequency_penalty", 0.5),
        ("chat/completions", "logprobs", True),
        ("chat/completions", "tools", [{"type": "function"}]),
        ("chat/completions", "reasoning_effort", "low"),
        ("chat/completions", "response_format", {"type": "json_object"}),
        ("chat/completions", "response_format", schema(name={"type": "string"})),
        ("chat/completions", "response_format", schema(**{f"a{n}": {"type": "boolean"} for n in range(40)})),
        ("chat/completions", "messages", [{"role": "tool", "content": "4"}]),
        ("chat/completions", "messages", [{"role": "user", "content": [{"type": "image_url"}]}]),
        ("chat/completions", "messages", [{"role": "user", "content": "a"}, {"role": "assistant"}]),
        ("chat/completions", "max_tokens", 5000),
        ("chat/completions", "stream_options", {"include_usage": True}),
        ("chat/completions", "model", "plain"),
        ("completions", "logprobs", 0),
        ("completions", "echo", True),
        ("completions", "prompt", [1, 2]),
        ("completions", "prompt", " "),
        ("completions", "model", "intent"),
        ("embeddings", "dimensions", 8),
        ("embeddings", "input", [[1, 2]]),
        ("embeddings", "input", []),
        ("embeddings", "model", "intent"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, path, name, value):
    body = {
        "chat/completions": {"model": "parrot", "messages": [{"role": "user", "content": "Sing"}]},
        "completions": {"model": "parrot", "prompt": "Sing"},
        "embeddings": {"model": "encoder", "input": "Sing"},
    }[path]
    with pytest.raises(openai.BadRequestError) as caught:
        server.openai.post(path, cast_to=object, body=body | {name: value})
    assert (caught.value.param, caught.value.type) == (name, "invalid_request_error")


def test_a_wrong_path_or_method_has_the_same_shape_of_error(server):
    for path, status in ("/v1/responses", 404), ("/predict", 405):
        found, reply = server.call(path)
        assert found == status and path in reply["error"]["message"]


def test_our_own_label_gets_rows_or_the_reason(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    label = ["label", str(tiny.TICKETS), "--endpoint", server.url, "--model", "parrot", "--rows", "6", "-o"]
    assert main([*label, str(tmp_path / "a.jsonl"), "--labels", "billing,bug"]) == 0
    rows = list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines()))
    assert len(rows) == 6 and {row["label"] for row in rows} <= {"billing", "bug"}
    assert main([*label, str(tmp_path / "b.jsonl"), "--spans", "date"]) == 1
    assert """--extra-body '{"response_format": null}'""" in capsys.readouterr().err


@pytest.mark.parametrize("path", [*ENDPOINTS, "/v1/models/{model}"])
def test_schemathesis_finds_no_500_and_no_reply_outside_the_description(server, monkeypatch, path):
    monkeypatch.setenv("no_proxy", "*")
    described = server.call("/openapi.json")[1]
    names = [model.id for model in server.openai.models.list() if path in model.endpoints]
    (operation,) = schemathesis.openapi.from_dict(described)[path].values()
    cases = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]

    @usual_examples(25, suppress_health_check=list(HealthCheck))
    @given(st.one_of(cases), st.sampled_from(names or [""]))
    def fuzz(case, name):
        if isinstance(case.body, dict):  # Or nearly every case would end at a 404.
            case.body["model"] = name
        case.call_and_validate(base_url=server.url, checks=checks)

    fuzz()
