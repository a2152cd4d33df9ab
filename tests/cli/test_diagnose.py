import json
from dataclasses import replace

import numpy as np
import pytest

from amxsmall.cli.main import main
from amxsmall.lab.diagnostics.examination import examine
from amxsmall.lab.diagnostics.plot import draw, new_figure
from amxsmall.model import folder
from amxsmall.model.config import Experts
from amxsmall.model.weights import initial_weights
from tests import tiny
from tests.lab.patients import TEXTS, sample_for, trained


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder.save(trained().stored(), "model")
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))


@pytest.fixture
def diagnose(capsys):
    def run(*words, status=0):
        assert main(["diagnose", *map(str, words), "--json"]) == status
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run


def judged(report):
    return [name for name, check in report["checks"].items() if check["verdict"] != "skipped"]


def test_a_sound_model_shows_its_generations_beside_the_numbers(capsys):
    assert main(["diagnose", "model", "rows.jsonl"]) == 0
    shown = capsys.readouterr().out
    assert shown.startswith("Read all of rows.jsonl. Documents: 8.")
    assert shown.count(": ok\n") == 9
    assert "flour is mixed with water" in shown.partition("wrote")[2]


def test_a_failed_check_is_a_result_and_not_an_error(diagnose):
    stored = trained().stored()
    folder.save(replace(stored, weights=stored.weights | {"layers.1.mlp_norm": np.zeros(32)}), "ill")
    assert diagnose("model", "rows.jsonl")["healthy"]
    assert not diagnose("ill", "rows.jsonl")["healthy"]


def test_base_is_read_on_the_bundled_prose_and_says_what_was_left_out(diagnose):
    report = diagnose("base")
    assert (report["healthy"], report["documents"], judged(report)) == (True, 24, ["gains", "branches"])
    assert "no experts" in report["checks"]["swap"]["summary"]
    assert "language model" in report["checks"]["vocabulary"]["summary"]


def test_a_model_that_looks_both_ways_has_its_routing_checked(diagnose):
    config = replace((stored := tiny.encoder()).config, experts=Experts(4, 2, block=4))
    weights = initial_weights(config, np.random.default_rng(0))
    folder.save(replace(stored, config=config, weights=weights, details={"text_field": "label"}), "task")
    report = diagnose("task", tiny.TICKETS, "--text", "text")
    assert judged(report) == ["gains", "branches", "block_length", "expert_use"]
    assert diagnose("task", tiny.TICKETS)["tokens"] == len(stored.tokenizer.encode(tiny.LABELS).ids)


def test_the_sample_is_bounded_and_says_so(diagnose, tmp_path):
    (tmp_path / "long.txt").write_text(("many words " * 300 + "\n") * 50)
    report = diagnose("base", "long.txt", "--tokens", 900)
    assert [report[key] for key in ("documents", "tokens", "cut", "whole_file")] == [2, 960, 2, False]


def test_bad_rows_are_named_and_change_nothing_else(diagnose, tmp_path, capsys):
    rows = (tmp_path / "rows.jsonl").read_text()
    (tmp_path / "dirty.jsonl").write_text('{"text": 3}\n{"text"\n{"text": " "}\n' + rows)
    assert diagnose("model", "dirty.jsonl", status=3) == diagnose("model", "rows.jsonl") | {"rejected": 2}
    main(["diagnose", "base", "dirty.jsonl"])
    messages = capsys.readouterr().err
    assert "dirty.jsonl:1: no text" in messages
    assert "dirty.jsonl:2: " in messages


@pytest.mark.parametrize(
    ("words", "content", "status", "message"),
    [
        ("model x.jsonl", "", 1, "x.jsonl: no rows"),
        ("model x.jsonl", "{\n", 1, "x.jsonl:1: "),
        ("model x.jsonl", '{"text": ""}', 1, "no row that was read has text in 'text'"),
        ("model x.jsonl", '{"story": "a"}', 1, "The fields are 'story'"),
        ("x.jsonl", "", 1, "a model is a folder"),
        ("model --text story", "", 2, "describe a FILE"),
        ("model --plot x.doc", "", 2, "must end in one of"),
        ("model --plot no/x.png", "", 2, "there is no folder"),
    ],
)
def test_what_cannot_be_done_is_explained(words, content, status, message, tmp_path, capsys):
    (tmp_path / "x.jsonl").write_text(content)
    assert main(["diagnose", *words.split()]) == status
    assert message in capsys.readouterr().err


def test_the_plot_shows_the_curve_and_the_routing(diagnose, tmp_path):
    pytest.importorskip("matplotlib")
    findings, curve = examine(sample_for(trained().stored()), None), trained().history["curve"]
    draw(findings, curve, figure := new_figure())
    loss, _, routing = figure.axes
    assert list(loss.lines[1].get_ydata()) == [point["validation_loss"] for point in curve]
    assert sorted(routing.patches[0].get_data().values) == sorted(findings["expert_use"].rows[0]["shares"])

    diagnose("base", "rows.jsonl", "--plot", "base.svg")
    picture = (tmp_path / "base.svg").read_text(encoding="utf-8")
    assert "layers.2.mlp" in picture
    assert "Loss" not in picture
