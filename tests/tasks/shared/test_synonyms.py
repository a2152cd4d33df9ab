import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from amxsmall.model.int8_table import Int8Table
from amxsmall.tasks.shared import synonyms
from amxsmall.tasks.shared.synonyms import NEIGHBOURS, Synonyms
from tests import tiny

GROUP = NEIGHBOURS + 1


def grouped_table(groups, rng):
    """Token i is near those of its group, i // GROUP, whatever their lengths. All share a large offset."""
    centres_VD = np.repeat(np.eye(groups, 16), GROUP, axis=0)
    noisy_VD = centres_VD + 0.02 * rng.standard_normal(centres_VD.shape)
    return (50 + noisy_VD * rng.uniform(1, 3, (len(noisy_VD), 1))).astype(np.float32)


@given(tiny.seeds, st.booleans())
def test_chosen_tokens_become_others_of_their_group_and_the_rest_stay(seed, is_int8):
    rng = np.random.default_rng(seed)
    table_VD = grouped_table(8, rng)
    table = Int8Table.of(table_VD - 50) if is_int8 else table_VD
    ids_T, chosen_T = rng.integers(len(table), size=200), rng.random(200) < 0.5
    new_T, before_VD = ids_T.copy(), np.array(table)
    Synonyms.of(table, ids_T).replace(new_T, chosen_T, rng)
    assert_array_equal(new_T != ids_T, chosen_T)
    assert_array_equal(new_T // GROUP, ids_T // GROUP)
    assert_array_equal(np.array(table), before_VD)


def test_past_the_limit_only_the_commonest_tokens_are_replaced(monkeypatch):
    rng = np.random.default_rng(0)
    table_VD, ids_T = grouped_table(4, rng), np.array([60, 3, 60, 9, 20, 20, 60])
    monkeypatch.setattr(synonyms, "MOST_COSINES", 2 * len(table_VD))
    monkeypatch.setattr(synonyms, "COSINES_AT_ONCE", 1)
    new_T = ids_T.copy()
    Synonyms.of(table_VD, ids_T).replace(new_T, np.ones(len(ids_T), bool), rng)
    assert_array_equal(new_T != ids_T, np.isin(ids_T, [20, 60]))
    assert_array_equal(new_T // GROUP, ids_T // GROUP)


def test_the_synonyms_are_the_same_in_blocks_of_any_size(monkeypatch):
    table_VD = grouped_table(4, np.random.default_rng(0))
    whole = Synonyms.of(table_VD, np.arange(len(table_VD)))
    monkeypatch.setattr(synonyms, "COSINES_AT_ONCE", 5 * len(table_VD))
    assert_array_equal(Synonyms.of(table_VD, whole.ids_U).synonyms_UK, whole.synonyms_UK)


def test_ties_go_to_the_first_tokens():
    found = Synonyms.of(np.ones((3 * GROUP, 4), np.float32), np.array([0, 2 * GROUP]))
    assert found.synonyms_UK.tolist() == [list(range(1, GROUP)), list(range(NEIGHBOURS))]
