"""`fit` within a time, a number of tokens, the memory and the disk. The clock is a made-up one."""

import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import amxsmall
from amxsmall.cli.main import main
from amxsmall.errors import TrainingError, UsageError
from amxsmall.limits import free_memory
from amxsmall.rows.labelled import compact
from amxsmall.tasks.classification import classifier
from amxsmall.tasks.lexical import windows
from amxsmall.tasks.lexical.training import WordTraining
from amxsmall.tasks.shared import budgets, estimator, fine_tuning
from amxsmall.training.optimiser import AdamW
from tests import tiny
from tests.tiny import LABELS, TEXTS


@pytest.fixture
def clock(monkeypatch):
    """Only steps take time. It notes the share of the peak rate that each has."""
    clock = SimpleNamespace(now=time.perf_counter(), step_seconds=lambda: 10, factors=[], steps=[])
    clock.perf_counter = clock.process_time = lambda: clock.now
    step = AdamW.step

    def timed_step(optimiser, gradients):
        clock.factors.append(optimiser.schedule.factor(optimiser.steps_done))
        clock.steps.append(optimiser.steps_done)
        clock.now += clock.step_seconds()
        step(optimiser, gradients)

    monkeypatch.setattr(AdamW, "step", timed_step)
    for module in budgets, estimator, fine_tuning:
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.mark.parametrize("slows", [False, True])
def test_the_rate_cools_within_the_minutes_and_the_rest_is_fitted(slows, clock, tiny_start):
    clock.step_seconds = lambda: 20 if slows and len(clock.factors) > 15 else 10
    model = amxsmall.Classifier(start=tiny_start, epochs=1000, minutes=10).fit(TEXTS, LABELS)
    assert 0.85 * 600 < model.training_.seconds < 600
    ends = np.flatnonzero(np.diff(clock.steps) < 0)  # The held-out rows have a schedule of their own.
    factors = np.array(clock.factors[: ends[0] + 1])
    assert factors.max() > 0.9
    assert (np.diff(factors[factors.argmax() :]) < 0).all()
    assert factors[-1] < 0.1
    assert model.training_.validation["rows"] > 5
    assert model.score(TEXTS, LABELS) > 0.9


def test_ample_minutes_change_nothing_but_the_saved_setting(tiny_start, tmp_path):
    model = amxsmall.Classifier(start=tiny_start, epochs=2)
    usual = model.fit(TEXTS, LABELS).predict_proba(TEXTS)
    model.set_params(minutes=1000).fit(TEXTS, LABELS).save(tmp_path / "m")
    assert np.array_equal(model.predict_proba(TEXTS), usual)
    assert amxsmall.load(tmp_path / "m").minutes == 1000


def test_no_time_at_all_still_gives_a_model(tiny_start, tmp_path):
    flags = ["--from", str(tiny_start), "--minutes", "1e-9", "--label", "label"]
    assert main(["train", str(tiny.TICKETS), "-o", str(tmp_path / "m"), *flags]) == 0
    assert amxsmall.load(tmp_path / "m").score(TEXTS, LABELS) > 0.6


@pytest.mark.parametrize("minutes", [0, -1, np.nan, "5"])
def test_minutes_are_checked(minutes):
    with pytest.raises(UsageError, match="minutes"):
        amxsmall.Scorer(minutes=minutes).fit(TEXTS, range(len(TEXTS)))


@pytest.mark.parametrize(
    ("minutes", "rows", "step"), [(None, 4000, 1), (1, 4000, 9), (0.01, 4000, 20), (0.01, 300, 1)]
)
def test_validation_rows_are_thinned_to_the_time_but_200_stay(minutes, rows, step, clock):
    assert budgets.TimeLimit(minutes).validation_step(["x" * 1000] * rows, TEXTS) == step


def test_the_first_tier_out_of_time_learns_a_random_part(monkeypatch):
    monkeypatch.setattr(windows, "SAMPLE_CHARACTERS", sum(map(len, TEXTS)) // 2)
    order = np.argsort(LABELS)
    texts, targets = [TEXTS[row] for row in order], np.array(LABELS)[order, None] == np.unique(LABELS)
    read = windows.read_windows(texts, 0, 1000, None, deadline=0).text_R
    assert 0.4 < len(read) / len(texts) < 0.6
    assert targets[read].any(axis=0).all()
    scores = WordTraining(texts, targets, seed=0, seconds=0).learn().scores(texts)
    assert targets[read, scores[read].argmax(axis=1)].mean() > 0.6


@pytest.mark.parametrize("most", [500, 5000])
def test_default_training_reads_so_many_tokens_and_epochs_lift_that(most, tiny_start, monkeypatch):
    monkeypatch.setattr(classifier, "SCARCE", replace(classifier.SCARCE, most_tokens=most, batch_examples=2))
    model, validation = amxsmall.Classifier(start=tiny_start), (TEXTS[100:], LABELS[100:])
    capped = model.fit(TEXTS[:100], LABELS[:100], validation=validation).training_.tokens
    assert capped == pytest.approx(most, rel=0.2)
    assert model.score(TEXTS[:100], LABELS[:100]) > 0.9  # The first tier has read them all.
    assert model.set_params(epochs=5).fit(TEXTS[:100], LABELS[:100]).training_.tokens > 1.2 * most


def test_too_little_memory_is_refused_before_any_step(clock, tiny_start, monkeypatch):
    monkeypatch.setattr(budgets, "free_memory", lambda: budgets.NETWORK_BYTES + 20_000)
    with pytest.raises(TrainingError, match=r"120 rows need at least .* Train on a random \d\d of them"):
        amxsmall.Classifier(start=tiny_start).fit(TEXTS, LABELS)
    assert not clock.factors


def test_rows_that_fill_the_memory_are_refused_as_they_are_read(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(compact, "CHECKED_ROWS", 50)
    monkeypatch.setattr(compact, "free_memory", lambda: 5e6)
    assert main(["train", str(tiny.TICKETS), "-o", str(tmp_path / "m")]) == 1
    assert "tickets.jsonl:50: the first 50 rows leave only 5 MB" in capsys.readouterr().err


@pytest.mark.parametrize(("in_memory", "message"), [(100, "set TMPDIR"), (1e9, "the model needs")])
def test_too_little_disk_is_refused_before_any_step(
    in_memory, message, clock, tiny_start, tmp_path, monkeypatch
):
    monkeypatch.setattr(budgets, "MOST_CHARACTERS_IN_MEMORY", in_memory)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(TrainingError, match=message):
        amxsmall.Classifier(start=tiny_start).fit(TEXTS, LABELS, checkpoint=tmp_path / "work")
    assert not clock.factors


MACHINE = {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:    5000 kB\nSwapFree: 1000 kB"}
VERSION_2 = {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/memory.max": "max"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, np.inf),
        (MACHINE | VERSION_2, 6000 * 1024),
        (
            MACHINE
            | VERSION_2
            | {"sys/fs/cgroup/a/memory.max": "900", "sys/fs/cgroup/a/memory.stat": "anon 200\nfile 600"},
            700,
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/host/job\n1:cpu:/",
                "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "900",
                "sys/fs/cgroup/memory/job/memory.stat": "rss 1\ntotal_cache 500\ntotal_rss 300",
            },
            600,
        ),
        (
            {
                "proc/self/limits": "Max address space  9000  unlimited  bytes",
                "proc/self/status": "VmSize:\t 2 kB",
            },
            6952,
        ),
        ({"proc/self/limits": "Max address space  unlimited  unlimited  bytes"}, np.inf),
    ],
)
def test_free_memory_is_the_least_that_any_limit_leaves(files, expected, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_memory(tmp_path / "sys", tmp_path / "proc") == expected
