"""`train` reads what the teacher's commands write, and its model steers the next round."""

import json

import numpy as np
import pytest

import amxsmall
from amxsmall.cli.main import main
from tests.teacher.server import read_jsonl
from tests.teacher.test_synthesis import writer

TASKS = {
    "--labels low,high": lambda number: {"label": "low" if len(number) == 1 else "high"},
    "--labels low,high --multi-label": lambda number: {"labels": ["low", "high"][: int(number) % 3]},
    "--spans odd": lambda number: {"spans": [{"text": number, "label": "odd"}] * (int(number) % 2)},
}


def train(capsys, *files):
    assert main(["train", *files, "-o", "model", "--from", "scratch", "--epochs", "1", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("task", TASKS)
def test_a_second_round_labels_the_least_certain_of_the_rest(command, server, capsys, task):
    server.teach = lambda request: request.say(TASKS[task](request.data["text"].split()[-1]))
    command(f"label corpus.txt {task} --rows 40 -o first.csv")
    assert train(capsys, "first.csv")["task"] == ("extraction" if "spans" in task else "classification")
    rest = sorted({f"row {number}" for number in range(100)} - set(server.texts))
    certainty = dict(zip(rest, amxsmall.load("model").certainty(rest), strict=True))

    assert command(f"label corpus.txt {task} --rows 10 --uncertain model --exclude first.csv").status == 0
    chosen, ranked = [certainty[row["text"]] for row in read_jsonl()], sorted(certainty.values())
    np.testing.assert_allclose(chosen, ranked[:10], atol=1e-6)
    assert ranked[9] < ranked[-1]
    assert train(capsys, "first.csv", "out.jsonl")["rows"] == 50


def test_train_reads_synthesized_texts(command, server, capsys):
    server.teach = writer()
    command("synthesize --topics cards --depth 1 --labels yes,no")
    assert train(capsys, "out.jsonl")["rows"] == 50
    assert amxsmall.load("model").predict(["texts yes#9", "texts no#9"]).tolist() == ["yes", "no"]
