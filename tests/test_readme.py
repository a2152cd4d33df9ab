"""The README's own commands and code, run on files made from the bundled samples."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import amxsmall
from tests import tiny

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
SETTING_UP = ("make", "pip ", "python -m venv", "python3 -m venv", "source ", "git clone", "cd ", ".ci/run")
TRAINING, HELD_OUT = tiny.ROWS[:100], tiny.ROWS[100:]
LETTERS = {"The letter was signed by Maria Lopez in 2019.": "Maria Lopez", "Rain fell all day.": None}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.S | re.M)


def write_csv(name, rows):
    with open(name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((row["text"], row["label"]) for row in rows)])


def write_jsonl(name, texts):
    Path(name).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")


def read_jsonl(name):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


def test_the_shell_blocks_train_evaluate_run_and_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    write_csv("tickets.csv", TRAINING)
    write_csv("held_out.csv", HELD_OUT)
    write_jsonl("corpus.jsonl", LETTERS)
    Path("corpus").mkdir()
    texts, labels = ([row[key] for row in HELD_OUT] for key in ("text", "label"))
    write_jsonl("corpus/a.jsonl", texts[:12])
    write_jsonl("corpus/b.jsonl", texts[12:])

    lines = [line for block in blocks("sh") for line in block.splitlines() if not line.startswith(SETTING_UP)]
    shown = subprocess.check_output(["sh", "-ec", "\n".join(lines)], text=True)

    rows = read_jsonl("predictions/a.jsonl") + read_jsonl("predictions/b.jsonl")
    assert [row["text"] for row in rows] == texts
    assert [row["predicted_label"] for row in rows] == amxsmall.load("tickets").predict(texts).tolist()
    accuracy = sum(row["predicted_label"] == label for row, label in zip(rows, labels, strict=True)) / len(
        rows
    )
    assert accuracy >= 0.6  # Chance is 0.2.
    assert re.search(rf"accuracy\s+{accuracy:.3f}", shown, re.I)
    assert {row["text"]: row["predicted_answer"] for row in read_jsonl("answers.jsonl")} == LETTERS
    assert {row["predicted_label"] for row in read_jsonl("languages.jsonl")} == {"en"}
    assert {path.name for path in Path("kept").glob("topic=*")} >= {"topic=billing", "topic=delivery"}


def test_the_python_blocks_fit_a_classifier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"texts": tiny.TEXTS, "labels": tiny.LABELS}
    for code in blocks("python"):
        exec(code, names)
    assert names["model"].predict(["Where is my parcel?", "I was charged twice."]).tolist() == [
        "delivery",
        "billing",
    ]
