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
    numbers = np.arange(sum(lengths))
    bounds = np.cumsum([0, *lengths])
    chunks = Chunks(Tokens(numbers, numbers % 16, numbers, numbers + 1, bounds, numbers % 3 == 0), START)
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
