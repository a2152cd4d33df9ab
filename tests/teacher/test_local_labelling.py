"""`label --teacher`, with tiny models made here."""

import json
from pathlib import Path

import pytest

from amxsmall import Classifier
from amxsmall.cli.main import main
from amxsmall.teacher import local_labelling
from amxsmall.teacher.hub.heads import TaskTeacher
from tests.hub_models import HubModel
from tests.tiny import TEXTS

LABEL = ["label", "corpus.txt", "--teacher", "teacher", "--json", "-o"]


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(local_labelling, "BATCH_CHARACTERS", 300)
    HubModel(tmp_path / "teacher", "bert", "ForSequenceClassification", "xy")
    Path("corpus.txt").write_text("\n".join(TEXTS), encoding="utf-8")


def rows_of(name):
    return [json.loads(line) for line in Path(name).read_text(encoding="utf-8").splitlines()]


def test_rows_carry_the_teachers_probabilities_and_say_who_labelled_them():
    assert main([*LABEL, "rows.jsonl", "--rows", "40"]) == 0
    rows = rows_of("rows.jsonl")
    assert len(rows) == 40
    for row, answer in zip(rows, TaskTeacher("teacher").answer([row["text"] for row in rows]), strict=True):
        source = {"text": TEXTS[row["line"] - 1], "file": "corpus.txt", "line": row["line"]}
        assert row == answer | source | {"origin": "model-labelled", "teacher": "teacher"}


def test_an_interrupted_run_reads_only_the_rest_and_ends_as_an_unbroken_one(monkeypatch, capsys):
    assert main([*LABEL, "unbroken.jsonl", "--workers", "2"]) == 0
    answer, read = TaskTeacher.answer, []

    def interrupted(teacher, texts):
        if len(read) > 20:
            raise KeyboardInterrupt
        read.extend(texts)
        return answer(teacher, texts)

    with monkeypatch.context() as patch:
        patch.setattr(TaskTeacher, "answer", interrupted)
        assert main([*LABEL, "broken.jsonl", "--workers", "1"]) == 130
    assert not Path("broken.jsonl").exists()
    capsys.readouterr()
    assert main([*LABEL, "broken.jsonl"]) == 0
    assert json.loads(capsys.readouterr().out)["reused_rows"] == len(read)
    assert rows_of("broken.jsonl") == rows_of("unbroken.jsonl")


def test_another_teachers_answers_are_not_mixed_in(capsys):
    assert main([*LABEL, "rows.jsonl"]) == 0
    assert main([*LABEL, "rows.jsonl", "--multi-label"]) == 2
    assert "differs in --teacher" in capsys.readouterr().err
    assert main([*LABEL, "rows.jsonl", "--multi-label", "--restart"]) == 0
    assert all(isinstance(row["label"], list) for row in rows_of("rows.jsonl"))


def test_a_model_with_no_head_is_sent_to_distil(tmp_path, capsys):
    HubModel(tmp_path / "encoder")
    assert main(["label", "corpus.txt", "--teacher", "encoder", "-o", "rows.jsonl"]) == 1
    assert "amxsmall distil" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags", [["--endpoint", "http://127.0.0.1:1"], ["--temperature", "1"], ["--labels", "a,b"]]
)
def test_a_servers_flag_is_refused(capsys, flags):
    with pytest.raises(SystemExit):
        main([*LABEL, "rows.jsonl", *flags])
    assert flags[0] in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv", "rows.parquet"])
def test_train_learns_the_probabilities_and_reports_agreement(capsys, monkeypatch, name):
    pytest.importorskip("pyarrow")
    HubModel(Path("mixed"), "bert", "ForSequenceClassification", "xyz", positions=200).balance(TEXTS[::5])
    assert main(["label", "corpus.txt", "--teacher", "mixed", "-o", name]) == 0
    fit, given = Classifier.fit, {}
    monkeypatch.setattr(Classifier, "fit", lambda *args, **named: given.update(named) or fit(*args, **named))
    capsys.readouterr()
    assert main(["train", name, "-o", "student", "--epochs", "1"]) == 0
    assert "Agreement with the teacher, mixed" in capsys.readouterr().out
    assert given["probabilities"] is not None
