import unicodedata

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from amxsmall.text.characters import code_points
from amxsmall.text.ngrams import CHARACTERS, MOST_PER_CHARACTER, WINDOW, hash_window, hash_window_reference
from amxsmall.text.tfidf import Tfidf

texts = st.text(st.sampled_from("aabB  \n.ßé中😀ﷺ") | st.characters(exclude_categories=()), max_size=30)


def hashes(text):
    codes, _ = code_points([text])
    found = np.empty(MOST_PER_CHARACTER * (len(text) + 1), np.uint32)
    count = hash_window(codes, CHARACTERS.covering(codes), found)
    assert count <= MOST_PER_CHARACTER * len(text)
    return sorted(found[:count].tolist())


def test_hashes_are_those_that_saved_models_hold():
    # fmt: off
    assert hashes("Hi, É中") == [
        118357, 120826, 318721, 624215, 2044441, 3869899, 5483276, 6275516, 6275517, 7841929, 8533911,
        9039613, 9617451, 10042884, 10042885, 10752351, 12109363, 12900421, 13345157, 14273763, 14796811,
        15437711, 15455171, 16047655, 16428762,
    ]
    # fmt: on


@given(text=texts)
def test_hashes_match_their_reference(text):
    assert hashes(text) == sorted(hash_window_reference(text))


def test_case_blanks_and_the_form_of_accents_do_not_matter():
    assert hashes("café straße") == hashes(unicodedata.normalize("NFD", " CAFÉ\r\n STRASSE\n"))
    assert hashes("café") != hashes("cafe")


@given(seen=st.lists(texts, max_size=4), new=st.lists(texts, min_size=1, max_size=3))
@example(seen=["ab c", "b"], new=["ab " * (WINDOW // 2) + "c"])
def test_vectors_match_their_reference(seen, new):
    hashes_F = np.unique(np.array([hashed for text in seen for hashed in hashes(text)], np.int32))
    tfidf = Tfidf(hashes_F, 1 + (hashes_F % 7).astype(np.float32))
    batch = seen + new
    (rows,) = tfidf.vectors(batch)
    dense = csr_array((rows.values, rows.columns, rows.bounds), (len(batch), len(tfidf.hashes_F))).toarray()
    assert_allclose(dense, [tfidf.vector_reference(text) for text in batch], rtol=1e-5)
