import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from amxsmall.tasks.classification.stacking import MOST_COST, cascade_threshold
from tests.tiny import seeds


@given(st.integers(1, 3000), st.floats(0, 0.2), seeds)
def test_the_cascade_costs_no_more_than_it_may(rows, trouble, seed):
    rng = np.random.default_rng(seed)
    margins = rng.random(rows).round(2)  # With ties.
    lost = (rng.random(rows) < trouble * (1 - margins)) * rng.choice([1, 1, 1, -1], rows)
    threshold = cascade_threshold(margins, lost)
    assert threshold is None or lost[margins > threshold].sum() <= MOST_COST * rows


def test_the_cascade_skips_nearly_all_where_the_network_adds_nothing():
    margins = np.linspace(0, 1, 1000)
    assert cascade_threshold(margins, np.zeros(1000)) < 0.06
