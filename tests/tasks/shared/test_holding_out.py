import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from amxsmall.tasks.shared.objective import MOST_TEXTS, hold_out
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
