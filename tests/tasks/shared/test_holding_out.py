import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amxsmall.tasks.answering.answerer import AnswerObjective
from amxsmall.tasks.classification.classifier import LabelObjective
from amxsmall.tasks.extraction.extractor import SpanObjective
from amxsmall.tasks.scoring.scorer import ScoreObjective
from amxsmall.tasks.shared.objective import MOST_TEXTS, hold_out, warn_of_overlap
from tests.tiny import seeds


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), seeds)
def test_holding_out_takes_a_tenth_of_each_label_and_keeps_repeats_together(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts).tolist()
    texts = [f"row {row}" for row in range(len(labels))]
    copies = [f" {text.upper()}! " for text in texts]
    first, second = hold_out(texts + copies, labels * 2, seed).reshape(2, -1)
    assert first.tolist() == second.tolist()
    assert np.bincount(labels, first).tolist() == [(count + 5) // 10 for count in counts]


def test_a_large_set_of_small_labels_still_gives_validation_rows():
    rows = np.arange(100_000)
    assert hold_out(rows.astype(str).tolist(), (rows // 10).tolist(), 0).sum() == MOST_TEXTS


SPELLINGS = ["e mail no {}", "E-mail no. {}", "email_no\t{}!", "ｅｍａｉｌ no {}…"]
COPIES = [spelling.format(number) for spelling in SPELLINGS for number in range(30)]
OBJECTIVES = {
    "labels": lambda: LabelObjective(COPIES, ["a", "b", "b"] * 40, None),
    "scores": lambda: ScoreObjective(COPIES, list(range(120))),
    "spans": lambda: SpanObjective(COPIES, [[(0, len(text), text[0])] for text in COPIES]),
    "answers": lambda: AnswerObjective([(x, f"Why {len(x)}?") for x in COPIES], [[x] for x in COPIES], None),
}


@pytest.mark.parametrize("task", OBJECTIVES)
def test_every_task_keeps_the_spellings_of_a_text_on_one_side(task):
    held_SN = OBJECTIVES[task]().split(None, 0).reshape(len(SPELLINGS), -1)
    assert held_SN.any() and (held_SN == held_SN[0]).all()


@pytest.mark.parametrize("task", OBJECTIVES)
def test_validation_rows_that_are_training_rows_are_counted(task, caplog):
    objective = OBJECTIVES[task]()
    texts = ["EMAIL NO 3", "email no 31", "e.mail no 4"]
    inputs = [(text, "why 11") for text in texts] if task == "answers" else texts
    answers = [[(0, 5, "e")]] * 3 if task == "spans" else objective.rows.answers[:3]
    objective.split((inputs, answers), 0)
    assert "also training rows" in caplog.text and "2 of 3" in caplog.text


def test_vowel_signs_are_not_punctuation(caplog):
    warn_of_overlap(["दिल", "?"], ["दाल", "!"])
    assert not caplog.text
