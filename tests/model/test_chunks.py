import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from amxsmall.model.chunks import MARGIN, OWNED, Chunks, batch_by_size
from amxsmall.text.tokens import Tokens

START = -1
edges = st.sampled_from([0, 1, OWNED - 1, OWNED, OWNED + 1, OWNED + MARGIN, 2 * OWNED, 3 * OWNED + 7])


@given(st.lists(edges | st.integers(0, 2000), min_size=1, max_size=6))
def test_every_token_is_owned_once_and_read_only_with_its_own_text(lengths):
    numbers, chunks = np.arange(sum(lengths)), numbered_chunks(lengths)
    read = chunks.read(np.arange(len(chunks.text)))
    ids = read.batch.ids_T
    assert_array_equal(ids[read.owned_T], numbers)
    assert_array_equal(np.flatnonzero(ids == START), read.batch.bounds[:-1])
    text_of = np.repeat(np.arange(len(lengths)), lengths)
    assert_array_equal(text_of[ids[ids != START]], chunks.text[read.chunk_T[ids != START]])
    assert set(chunks.text) == set(range(len(lengths)))
    assert chunks.rows.max() <= 1 + OWNED + 2 * MARGIN


@given(st.lists(st.integers(0, 30), max_size=40), st.integers(1, 50), st.integers(1, 6))
def test_runs_cover_everything_in_order_within_their_limits(sizes, most_tokens, most_items):
    sizes = np.array(sizes, int)
    found = list(batch_by_size(sizes, most_tokens, most_items))
    assert [index for run in found for index in run] == list(range(len(sizes)))
    assert all(len(run) <= most_items and (len(run) == 1 or sizes[run].sum() <= most_tokens) for run in found)


@given(st.lists(edges | st.integers(0, 2000), min_size=1, max_size=6), st.integers(2, 600))
def test_a_crop_is_an_unbroken_stretch_of_its_own_chunk(lengths, most_rows):
    chunks = numbered_chunks(lengths)
    chosen = np.arange(len(chunks.text))[::-1]
    whole, cropped = chunks.read(chosen), chunks.read_cropped(chosen, most_rows, np.random.default_rng(0))
    for number in range(len(chosen)):
        all_ids, ids = (x.batch.ids_T[x.chunk_T == number] for x in (whole, cropped))
        assert (len(ids), ids[0]) == (min(len(all_ids), most_rows), START)
        assert set(ids) <= set(all_ids)
        assert (np.diff(ids[1:]) == 1).all()


def test_crops_reach_every_token_and_half_are_the_opening():
    read = numbered_chunks([100]).read_cropped(np.zeros(2000, int), 21, np.random.default_rng(0))
    assert set(read.batch.ids_T) == {START, *range(100)}
    assert 0.45 < np.mean(read.batch.ids_T[1::21] == 0) < 0.55


def numbered_chunks(lengths):
    """Each token's id is its index."""
    numbers, bounds = np.arange(sum(lengths)), np.cumsum([0, *lengths])
    return Chunks(Tokens(numbers, numbers % 16, numbers, numbers + 1, bounds, numbers % 3 == 0), START)
