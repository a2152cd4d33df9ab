"""A `train` that is broken off and run again gives the model of an unbroken one."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import amxsmall
from amxsmall.cli.main import main
from amxsmall.errors import TrainingError
from amxsmall.model import folder
from amxsmall.model.tensor_file import read_tensors, write_tensors
from amxsmall.tasks.classification import classifier
from amxsmall.tasks.shared import fine_tuning, resuming
from amxsmall.training import checkpoint
from amxsmall.training.optimiser import AdamW
from tests import facts, tiny
from tests.fixtures.make_checkpoint import COMMAND, STEPS, interrupted_after
from tests.tiny import LABELS, SPANS, TEXTS

TASKS = {
    "labels": (amxsmall.Classifier, TEXTS, LABELS),
    "scores": (amxsmall.Scorer, TEXTS, list(map(len, TEXTS))),
    "spans": (amxsmall.Extractor, TEXTS, SPANS),
    "answers": (amxsmall.Answerer, *facts.questions(200, 0)),
}


@pytest.fixture
def steps(monkeypatch):
    """The number of each step that is taken."""
    taken, step = [], AdamW.step
    monkeypatch.setattr(AdamW, "step", lambda self, x: (taken.append(self.steps_done), step(self, x)))
    return taken


def break_off(model, X, y, place, after=3, **more):
    with pytest.raises(KeyboardInterrupt), interrupted_after(after):
        model.fit(X, y, checkpoint=place, **more)
    (file,) = place.iterdir()
    return file


def fingerprint(model, path):
    model.save(path)
    return (
        folder.fingerprint(path),
        model.training_.validation,
        model.training_.epochs,
        model.training_.tokens,
    )


@pytest.mark.parametrize("task", [*TASKS, "large head", "int8 table"])
def test_resumed_equals_unbroken(task, tiny_start, tmp_path, steps, monkeypatch):
    kind, X, y = TASKS.get(task, TASKS["labels"])
    if task == "large head":
        monkeypatch.setattr(classifier, "LEAST_LABELS", 2)
    if task == "int8 table":
        folder.save(tiny.multilingual_encoder(), tiny_start := tmp_path / "start")
    model, place = kind(start=tiny_start, epochs=3), tmp_path / "work"
    unbroken, whole = fingerprint(model.fit(X, y), tmp_path / "a"), steps.copy()
    learnt = whole.index(0, 1)  # The held-out rows have a schedule of their own.
    for after in (
        learnt // 3,
        2,
        learnt - learnt // 3 - 2,
    ):  # An epoch's end, inside one, and the held-out rows.
        break_off(model, X, y, place, after)
    steps.clear()
    assert fingerprint(model.fit(X, y, checkpoint=place), tmp_path / "b") == unbroken
    assert steps == whole[learnt:]
    assert not place.exists()


def test_an_early_stop_and_the_best_weights_survive(tiny_start, tmp_path, monkeypatch):
    monkeypatch.setattr(fine_tuning, "PATIENCE_STEPS", 0)
    model, X, y = amxsmall.Classifier(start=tiny_start, epochs=50), TEXTS[:32], LABELS[:32]

    def scoring(*scores):
        monkeypatch.setattr(
            classifier.LabelObjective, "validate", Mock(side_effect=[(x, 9999) for x in scores])
        )

    scoring(0.5, 0.9, *[0.1] * 5)
    unbroken = fingerprint(model.fit(X, y), tmp_path / "a")
    scoring(0.5, 0.9, *[0.1] * 5)
    break_off(model, X, y, tmp_path / "work", after=4)
    assert fingerprint(model.fit(X, y, checkpoint=tmp_path / "work"), tmp_path / "b") == unbroken
    assert model.training_.epochs == 7


@pytest.mark.parametrize(
    ("name", "settings", "arguments"),
    [
        ("seed", {"seed": 1}, {}),
        ("learning_rate", {"learning_rate": 0.01}, {}),
        ("start", {"start": tiny.FIXTURES / "format-1" / "encoder"}, {}),
        ("texts", {}, {"X": [*TEXTS[:-1], "another text"]}),
        ("answers", {}, {"y": [*LABELS[1:], LABELS[0]]}),
        ("sample_weight", {}, {"sample_weight": np.arange(1, len(TEXTS) + 1)}),
        ("probabilities", {}, {"probabilities": [{label: 0.9} for label in LABELS]}),
        ("validation rows", {}, {"validation": (TEXTS[:20], LABELS[:20])}),
    ],
)
def test_another_training_says_so_starts_afresh_and_keeps_the_file(
    name, settings, arguments, tiny_start, tmp_path, steps, caplog
):
    model = amxsmall.Classifier(start=tiny_start, epochs=1)
    file = break_off(model, TEXTS, LABELS, tmp_path / "work", after=2)
    steps.clear()
    model.set_params(**settings).fit(**{"X": TEXTS, "y": LABELS} | arguments, checkpoint=file.parent)
    assert f"{file} is from a training with other {name}, so" in caplog.text
    assert steps[0] == 0
    assert list(file.parent.iterdir()) == [file]


def test_the_same_rows_in_another_container_and_other_threads_resume(tiny_start, tmp_path, steps, caplog):
    model = amxsmall.Classifier(start=tiny_start, epochs=1)
    break_off(model, iter(TEXTS), np.array(LABELS), tmp_path / "work", after=2)
    steps.clear()
    model.set_params(threads=2).fit(tuple(TEXTS), LABELS, checkpoint=tmp_path / "work")
    assert steps[0] == 2
    assert "--threads 1, and now" in caplog.text


def test_sets_of_labels_have_one_digest_in_every_process():
    script = "from amxsmall.tasks.shared.resuming import _digest; print(_digest([set('abcdefg')]))"
    found = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "1"})
    assert found.decode().strip() == resuming._digest([list("abcdefg")])


def test_a_damaged_or_newer_file_is_named(tiny_start, tmp_path):
    model = amxsmall.Classifier(start=tiny_start, epochs=1)
    file = break_off(model, TEXTS, LABELS, tmp_path / "work", after=1)
    write_tensors(file, read_tensors(file) | {"amxsmall_format": np.array([checkpoint.FORMAT + 1])})
    with pytest.raises(TrainingError, match="Upgrade"):
        model.fit(TEXTS, LABELS, checkpoint=file.parent)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(TrainingError, match=f"{file.name}: cut short"):
        model.fit(TEXTS, LABELS, checkpoint=file.parent)


def test_a_checkpoint_that_cannot_be_written_stops_nothing(tiny_start, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(resuming, "EVERY_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "write_tensors", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
    amxsmall.Classifier(start=tiny_start, epochs=1).fit(TEXTS, LABELS, checkpoint=tmp_path / "work")
    assert "No space. Training goes on" in caplog.text
    assert not os.listdir(tmp_path)


def test_the_command_keeps_its_checkpoint_until_the_model_is_saved(tmp_path, monkeypatch, steps):
    monkeypatch.chdir(tmp_path)
    shutil.copy(tiny.TICKETS, "rows.jsonl")
    with interrupted_after(-1), monkeypatch.context() as patch:
        patch.setattr(folder, "save", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
        assert main(COMMAND) == 1
    (file,), first = Path("model.work").iterdir(), len(steps)
    file.with_name(f".{file.name}.0123abcd.partial").touch()  # As a kill leaves it.
    assert main(COMMAND) == 0
    assert len(steps) - first < first / 4
    assert sorted(os.listdir()) == ["model", "rows.jsonl"]


def test_todays_format_has_a_fixture():
    assert (tiny.FIXTURES / f"train-checkpoint-{checkpoint.FORMAT}").is_dir()


@pytest.mark.parametrize("fixture", sorted(tiny.FIXTURES.glob("train-checkpoint-*")), ids=lambda x: x.name)
def test_a_stored_checkpoint_resumes_whole_whatever_the_defaults_now_are(
    fixture, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(shutil.copytree(fixture, tmp_path / "copy"))
    monkeypatch.setattr(fine_tuning, "BATCH_TOKENS", 100)
    monkeypatch.setattr(classifier.LabelObjective, "held_out", None)
    saved, states, step = read_tensors(next(Path("model.work").iterdir())), [], AdamW.step

    def recorded_step(optimiser, gradients):
        states.append({name: array.copy() for name, array in optimiser.state().items()})
        step(optimiser, gradients)

    monkeypatch.setattr(AdamW, "step", recorded_step)
    assert main([*COMMAND, "--json"]) == 0
    for name, array in states[0].items():
        assert_array_equal(array, saved[name])
    taken = [state["steps_done"].item() for state in states]
    assert taken[: taken.index(0)] == list(range(STEPS, len(saved["batch_ends"])))
    assert json.loads(capsys.readouterr().out)["validation"]["rows"] == len(saved["held_out"])
    assert amxsmall.load("model").score(TEXTS, LABELS) > 0.9
