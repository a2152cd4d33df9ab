from collections import Counter
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from amxsmall.teacher.sampling import BATCH_ROWS, Candidate, draw_sample, least_certain


def sample(texts, size, seed=0):
    return [text for text, _ in draw_sample((Candidate(text, "") for text in texts), size, seed)]


@given(texts=st.lists(st.text("abé", max_size=3), max_size=60), size=st.integers(1, 20), data=st.data())
def test_a_sample_is_distinct_ignores_order_and_begins_a_larger_one(texts, size, data):
    drawn = sample(texts, size)
    assert len(set(drawn)) == len(drawn) == min(size, len(set(texts))) and set(drawn) <= set(texts)
    assert drawn == sample(data.draw(st.permutations(texts)), size) == sample(texts, size + 5)[:size]


def test_each_distinct_text_is_equally_likely():
    texts = [*map(str, range(20)), *["0"] * 20]
    counts = Counter(text for seed in range(500) for text in sample(texts, 4, seed))
    assert len(counts) == 20 and chisquare(list(counts.values())).pvalue > 0.01


def test_the_least_certain_are_found_across_batches():
    pool = [Candidate(str(number), "") for number in range(2 * BATCH_ROWS + 5)]
    student = SimpleNamespace(certainty=lambda texts: [abs(int(text) - BATCH_ROWS) / 1e4 for text in texts])
    assert [int(text) - BATCH_ROWS for text, _ in least_certain(pool, 3, student)] == [0, -1, 1]
