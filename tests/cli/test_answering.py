"""`train`, `eval`, `run` and `info` on question rows."""

import json
import os

import pytest

from amxsmall.cli.main import main
from amxsmall.tasks.answering.scores import answer_scores
from tests import facts
from tests.corpus.stand_in import read_jsonl

ROWS = facts.rows(100, 5)


@pytest.fixture
def call(capsys, tmp_path, monkeypatch, answerer):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    answerer.save("m")
    write("q.jsonl", ROWS)

    def run(*arguments, status=0):
        workers = ["--workers", "1"] if arguments[0] == "run" and "--workers" not in arguments else []
        assert main([*map(str, arguments), *workers]) == status
        out, err = capsys.readouterr()
        return err.splitlines()[-1] if status in (1, 2) else json.loads(out) if "--json" in arguments else out

    return run


def write(name, rows):
    with open(name, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return name


def test_eval_scores_what_run_writes(call):
    for floor in (), ("--min-confidence", 0):
        scores = call("eval", "m", "q.jsonl", "--json", *floor)
        counts = call("run", "m", "q.jsonl", "-o", "out.jsonl", "--json", *floor)["label_counts"]
        rows = read_jsonl("out.jsonl")
        assert list(rows[0]) == [*ROWS[0], "predicted_answer", "confidence"]
        predicted = [row["predicted_answer"] for row in rows]
        assert answer_scores(predicted, [row["answers"] for row in ROWS]).items() <= scores.items()
        assert counts.get("abstained", 0) == predicted.count(None)
        assert (None in predicted) == (not floor)
    assert "(in use)" in call("eval", "m", "q.jsonl")


def test_a_model_remembers_its_fields(call):
    write("own.jsonl", ({"doc": x["context"], "ask": x["question"], "gold": x["answers"]} for x in ROWS))
    fields = "--text", "doc", "--question-field", "ask", "--label", "gold"
    figures = call("train", "own.jsonl", "-o", "n", "--from", "m", "--epochs", 1, *fields, "--json")
    assert (figures["task"], figures["rows"], figures["validation"]["rows"]) == ("answering", 100, 10)
    assert call("eval", "n", "own.jsonl", "--json")["rows"] == 100
    assert call("run", "n", "own.jsonl", "-o", "out.csv", "--json")["rows"] == 100
    assert call("info", "n", "--json").items() >= {"text_field": "doc", "question_field": "ask"}.items()


def test_one_question_for_every_row_on_any_number_of_workers(call, answerer):
    passages = [row["context"] for row in ROWS] + [""]
    write("texts.jsonl", ({"text": passage, "question": 7} for passage in passages))
    for workers in 1, 2:
        call(
            "run", "m", "texts.jsonl", "--question", "What is the box?", "-o", "o.jsonl", "--workers", workers
        )
        found = [row["predicted_answer"] for row in read_jsonl("o.jsonl")]
        assert found == answerer.predict(passages, "What is the box?")


def test_another_question_does_not_resume_the_run(call):
    call("run", "m", "q.jsonl", "--question", "What is the box?", "-o", "out/")
    assert "different --question." in call(
        "run", "m", "q.jsonl", "--question", "Who?", "-o", "out/", status=2
    )


def test_rows_with_a_bad_question_are_rejected(call):
    questions = "Who?", "", None, "Why? " * 300, "Who?"
    write("bad.jsonl", ({"context": "The box is 11.", "question": question} for question in questions))
    assert call("run", "m", "bad.jsonl", "-o", "o.jsonl", "--json", status=3)["rows"] == 2
    assert [reject["line"] for reject in read_jsonl("o.jsonl.rejects.jsonl")] == [2, 3, 4]


def test_wrong_calls_are_explained(call, classifier):
    classifier.save("labels")
    write("texts.jsonl", [{"text": "The box is 11.", "label": "a"}])
    for message, *arguments in (
        ("Ask one with --question", "run", "m", "texts.jsonl"),
        ("the question is empty", "run", "m", "texts.jsonl", "--question", ""),
        ("leave out --question-field", "run", "m", "q.jsonl", "--question", "Who?", "--question-field", "x"),
        ("both the passage and the question", "run", "m", "q.jsonl", "--text", "question"),
        ("does not answer questions", "run", "labels", "texts.jsonl", "--question", "Who?"),
        ("does not apply to this model", "run", "m", "q.jsonl", "--top-k", 2),
        ("is for questions", "train", "texts.jsonl", "--false-answers", 0.1),
    ):
        assert message in call(*arguments, "-o", "out.jsonl", status=2)
