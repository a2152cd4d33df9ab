"""Odd sources, slips in the call, and damage to the work folder."""

import json
import shutil
from pathlib import Path

import pytest

from amxsmall.model import folder
from amxsmall.model.language import LanguageModel
from tests.recipes.pretraining import MODEL, REST, log_of

SHORT = REST.replace("7680", "1536").replace("checkpoint_steps = 8", "checkpoint_steps = 2")


def reading(*sources):
    return SHORT.partition("[[phase]]")[0] + f'[[phase]]\nname = "all"\nsource = [{", ".join(sources)}]\n'


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_two_fields_of_one_file_are_told_apart(pretrain):
    write("rows.jsonl", [{"a": f"row {n}", "b": f"ROW {n}"} for n in range(9)])
    recipe = MODEL + reading(*(f'{{ path = "rows.jsonl", text = "{field}" }}' for field in "ab"))
    names = ["rows.jsonl (field a)", "rows.jsonl (field b)"]
    assert list(pretrain(recipe=recipe)[0]["validation"]) == names
    assert list(LanguageModel.load("model").history["source_tokens"]) == names


def test_a_field_that_is_always_empty_is_named(pretrain):
    write("rows.jsonl", [{"text": " ", "body": "Here."}] * 3)
    assert (
        "every row's text is empty"
        in pretrain(recipe=MODEL + reading('{ path = "rows.jsonl" }'), status=1)[1]
    )


def test_three_chat_rows_train_and_hold_nothing_out(pretrain):
    write("chat.jsonl", [{"prompt": f"Greet {n}", "response": "hello"} for n in range(3)])
    assert pretrain(recipe=MODEL + reading('{ path = "chat.jsonl", use = "chat" }'))[0]["validation"] == {}
    model = LanguageModel.load("model")
    assert len(model.tokenizer.encode([" hello"]).ids) == 1
    assert {point["validation_loss"] for point in model.history["curve"]} == {None}


def test_a_trained_model_needs_no_text_to_learn_a_probe_task(pretrain):
    pretrain(recipe=MODEL + SHORT)
    figures = pretrain("--from", "model", recipe=reading('{ probe = "shift" }'), output="more")[0]
    assert LanguageModel.load("more").history["source_tokens"]["shift"] == figures["tokens"]


def test_settings_that_do_less_than_they_seem_are_pointed_out(pretrain):
    recipe = (MODEL + SHORT).replace("share = 2", "share = 99").replace("chosen = 2", "chosen = 1")
    messages = pretrain(recipe=recipe)[1]
    assert "The phase 'anneal' is left out" in messages
    assert "chosen = 1" in messages


def test_a_budget_may_be_written_with_an_exponent(pretrain):
    assert 900 < pretrain(recipe=MODEL + SHORT.replace("1536", "1.024e3"))[0]["tokens"] <= 1024


def test_the_data_folder_is_not_a_pattern(pretrain):
    Path("data [old]").mkdir()
    shutil.move("prose.jsonl", "data [old]")
    figures = pretrain("--data", "data [old]", recipe=MODEL + reading('{ path = "*.jsonl" }'))[0]
    assert list(figures["validation"]) == ["*.jsonl"]


def test_a_job_does_not_write_into_what_it_reads(pretrain):
    assert "inside the source '.'" in pretrain(recipe=MODEL + reading('{ path = "." }'), status=2)[1]
    pretrain(recipe=MODEL + SHORT)
    assert "of its own" in pretrain("--from", "model", recipe=SHORT, status=2)[1]


@pytest.mark.parametrize(
    ("pattern", "content", "named"),
    [
        ("log.jsonl", b'{"ste', "log.jsonl"),
        ("log.jsonl", b'{"step": 1, "lr": 0.1}', "log.jsonl"),
        ("census-*", b"", "census-*"),
        ("tokens/merges-*", b"\xff", "tokens/merges-*"),
        ("tokens/*/training/ids", b"odd", "tokens/*/training"),
        ("tokens/*/held_out/lengths", b"", "tokens/*/held_out"),
        ("checkpoint.*", b"junk", "checkpoint.*"),
        ("checkpoint.*", b"\2\0\0\0\0\0\0\0{}", "checkpoint.*"),
    ],
)
def test_a_damaged_work_file_is_named_and_the_advice_works(pretrain, pattern, content, named):
    figures = pretrain(recipe=MODEL + SHORT)[0]
    before, (file,), (place,) = folder.fingerprint("model"), *map(Path("model.work").glob, (pattern, named))
    file.write_bytes(content)
    message = pretrain(recipe=MODEL + SHORT, status=1)[1].splitlines()[-1]
    assert f"{place}: " in message
    assert "move it away" in message.lower()
    assert file.read_bytes() == content
    place.rename("away")
    assert pretrain(recipe=MODEL + SHORT)[0]["validation"] == figures["validation"]
    assert (folder.fingerprint("model") == before) == (pattern != "log.jsonl")


def test_a_lost_log_costs_only_the_curve(pretrain):
    pretrain(recipe=MODEL + SHORT)
    log = Path("model.work/log.jsonl")
    log.write_text(log.read_text().splitlines()[0] + "\n")
    figures, messages = pretrain(recipe=MODEL + SHORT)
    assert "has lost lines" in messages
    assert figures["tokens_per_second"] == 512 / log_of("model")[0]["seconds"]
    assert [point["tokens"] for point in LanguageModel.load("model").history["curve"]] == [512]
