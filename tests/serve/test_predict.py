"""/predict against `run`, and what it refuses."""

import json
import re
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from pydantic import TypeAdapter, ValidationError

from amxsmall.cli.main import main
from amxsmall.serve.worker.schemas import OPTIONS, offered_options
from amxsmall.tasks.shared.annotation import OPTION_FLAGS
from tests import tiny

TEXTS = [*tiny.TEXTS[:30], "", "héllo 世界 🙂\u2028\n", "half \ud83d", " ".join(tiny.TEXTS * 3)]
ROWS = [{"id": n, "text": text, "more": {"title": f"Title {n}"}} for n, text in enumerate(TEXTS)]


@pytest.mark.parametrize(
    ("model", "flags", "options"),
    [
        ("intent", "", {}),
        (
            "intent",
            "--top-k 2 --no-cascade --precision fp32",
            {"top_k": 2, "cascade": False, "precision": "fp32"},
        ),
        (
            "intent",
            "--min-confidence 0.8 --keep id --prefix a_",
            {"min_confidence": 0.8, "keep": ["id"], "prefix": "a_"},
        ),
        ("intent", "--text more.title --text text", {"text": ["more.title", "text"]}),
        ("intent", "--effort low --explain", {"effort": "low", "explain": True}),
        ("spans", "", {}),
        ("spans", "--redact", {"redact": True}),
        ("reader", "--question Who?", {"question": "Who?"}),
        ("reader", "--question-field more.title", {"question_field": "more.title"}),
        ("length", "--where 'predicted_score > 1 and id < 9'", {"where": "predicted_score > 1 and id < 9"}),
        ("language", "--labels en,zh", {"labels": ["en", "zh"]}),
        ("encoder", "", {}),
        ("encoder", "--labels bill,parcel", {"labels": ["bill", "parcel"]}),
        ("kind=intent,found=spans", "--where 'kind == \"billing\"'", {"where": 'kind == "billing"'}),
    ],
)
def test_it_gives_the_bytes_that_run_writes(server, models, tmp_path, monkeypatch, model, flags, options):
    monkeypatch.chdir(models)
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    assert main(["run", model, str(source), "-o", str(out), "--workers", "1", *shlex.split(flags)]) == 0
    written = out.read_bytes().splitlines()
    reply = server.send("/predict", {"model": model, "rows": ROWS, **options}).getresponse().read()
    assert written and reply.startswith(b'{"rows": [' + b", ".join(written) + b"]")
    assert len(written) + len(json.loads(reply).get("dropped", [])) == len(ROWS)


def test_a_renamed_model_adds_its_usual_fields(server):
    assert server.predict("topic", ROWS[:3]) == server.predict("intent", ROWS[:3])


def test_a_body_as_windows_saves_it_keeps_every_digit(server):
    row = '{\r\n"text": "a\\nb", "price": 1.10, "big": 1e999\r\n}'
    body = f'\ufeff{{\r\n "rows": [\r\n  {row}\r\n ],\r\n "model": "intent"}}\r\n'
    reply = server.send("/predict", body.encode()).getresponse().read()
    assert b'"price": 1.10, "big": 1e999' in reply and json.loads(reply)["rows"][0]["text"] == "a\nb"


def test_clients_at_once_get_what_each_gets_alone(server):
    def ask(number):
        rows = [*ROWS[number : number + 1 + number % 5], {"text": None}]
        return server.predict(["intent", "spans"][number % 2], rows, strict=False, where="id != 7")

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(ask, range(24))) == list(map(ask, range(24)))


def test_a_bad_row_is_named_or_listed(server):
    rows = [*ROWS[:2] * 300, {"text": 5}, ROWS[0]]
    status, reply = server.call("/predict", {"model": "intent", "rows": rows})
    assert status == 400 and reply["error"]["message"].startswith("rows[600]: no text")
    reply = server.predict("intent", rows, strict=False)
    assert len(reply["rows"]) == 601 and [reject["index"] for reject in reply["rejects"]] == [600]


def test_the_same_settings_find_each_requests_own_fields(server):
    rows = (
        [{"text": "Hello"}],
        [{"Body": "Hello"}],
        [{"k" * 10**5: dict.fromkeys(range(10**5)), "message": "Hello"}],
    )
    assert len({server.predict("intent", one)["rows"][0]["confidence"] for one in rows}) == 1


def test_a_field_may_have_an_empty_name(server):
    (row,) = server.predict("reader", [{"text": "Ada signed it.", "": "Who?"}], question_field="")["rows"]
    assert "predicted_answer" in row


def test_no_rows_give_no_rows(server):
    assert server.predict("intent", []) == {"rows": []}


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"model": "nobody"}, 404, "This server has encoder, intent"),
        ({"model": "base"}, 404, "no model 'base'"),
        ({"model": "parrot"}, 400, "Use /v1/chat/completions"),
        ({"model": None}, 400, "Missing required parameter: 'model'"),
        ({"rows": ["Hello"]}, 400, "rows[0]"),
        ({"rows": [{"words": "Hello"}]}, 400, "Name one with 'text'"),
        ({"rows": [{"text": "a", "confidence": 1}]}, 400, "'prefix'"),
        ({"topk": 2}, 400, "Unsupported parameter: 'topk'"),
        ({"top_k": "2"}, 400, "top_k"),
        ({"top_k": 0}, 400, "top_k"),
        ({"min_confidence": 2}, 400, "from 0 to 1"),
        ({"model": "spans", "top_k": 2}, 400, "no effect on spans"),
        ({"model": "reader"}, 400, "no question"),
        ({"model": "encoder", "labels": "labels.txt"}, 400, "valid list"),
        ({"model": "language", "labels": ["en", "elvish"]}, 400, "elvish"),
        ({"model": "spans", "patterns": {"id": "(a+)+$"}}, 400, "Unsupported parameter"),
        ({"where": "text ~ 'a+'"}, 400, "'where'"),
        ({"prefix": "x" * 70_000}, 413, "65,536"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_request_is_told_why(server, fields, status, words):
    found, reply = server.call("/predict", {"model": "intent", "rows": ROWS[:1]} | fields)
    assert found == status and words in reply["error"]["message"]
    assert reply["error"].keys() == {"message", "type", "param", "code"}


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"rows": [',
        b'{"rows": [{"a": NaN}]}',
        b'{"model": "caf\xe9"}',
        b"[" * 10**5,
        b"9" * 9999,
    ],
    ids=lambda body: str(body[:22]),
)
def test_a_body_that_is_no_json_object_is_refused(server, body):
    status, reply = server.call("/predict", body)
    assert (status, reply["error"]["code"]) == (400, "invalid_json")


def test_a_folder_is_not_opened_by_its_path(server, models):
    for name in str(models / "intent"), f"a={models / 'intent'}", f"intent,{models / 'spans'}":
        assert server.call("/predict", {"model": name, "rows": ROWS[:1]})[0] == 404


def test_the_options_of_run_are_offered_but_for_patterns():
    assert all(name in OPTIONS or "pattern" in name for name in OPTION_FLAGS)


def test_a_new_option_is_offered_unless_it_could_hold_a_pattern_or_a_path():
    @dataclass
    class Later:
        novelty: bool
        explain: int | None
        effort: Literal["low", "high"]
        mode: str
        pattern: str
        rule: re.Pattern
        rules: Sequence[str]
        lexicon: str | Path

    offered = offered_options(Later)
    assert list(offered) == ["novelty", "explain", "effort", "mode"]
    for value in "(a+)+", "../secret", "a.txt":
        with pytest.raises(ValidationError):
            TypeAdapter(offered["mode"]).validate_python(value)


def test_no_text_is_logged(server):
    secret = "the secret of row one"
    for fields in {}, {"top_k": secret}, {"model": secret}, {"rows": [{secret: secret}]}:
        server.call("/predict?q=secret", {"model": "intent", "rows": [{"text": secret}]} | fields)
    assert server.log.read_text().splitlines()[-1].startswith("Serving")
    assert b"secret" not in server.send("/metrics").getresponse().read()
