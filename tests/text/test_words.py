import unicodedata

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx

from amxsmall.text.bags import MOST_WORDS, WINDOW_BYTES, Vocabulary, bag_reference
from amxsmall.text.words import features_reference, split_reference, word_spans

pieces = st.sampled_from([*"aabB  \n\0.-ßé中文😀ﷺกขฃ한\u3000\xa0½", "long" * 9, "ж" * 15])
texts = st.lists(pieces | st.characters(exclude_categories=()), max_size=40).map("".join)


def row(rows, number):
    at = slice(*rows.bounds[number : number + 2])
    return list(zip(rows.columns[at].tolist(), rows.values[at].tolist(), strict=True))


def features(text):
    (bags,) = Vocabulary(MOST_WORDS).read([text], 0)
    return sorted(bags.new_words.columns.tolist() + bags.pairs.columns.tolist())


def test_hashes_are_those_that_saved_models_hold():
    assert features("Hi, É中文 กข") == [
        355905, 1086119, 1093344, 2714471, 2740088, 3388274, 4230016, 4358407, 4765339, 4879384,
        5013525, 6120264, 6275517, 7209288, 7476249, 10042884, 10843219, 11776203, 15382415, 16428762,
        16449185, 16498009,
    ]  # fmt: skip


@given(texts)
def test_words_match_their_reference(text):
    assert list(map(tuple, word_spans(text).tolist())) == split_reference(text)


def test_a_script_without_blanks_has_overlapping_words():
    text = "我想退款 ok สวัส"
    assert [text[a:b] for a, b in word_spans(text)] == "我想 想退 退款 款 ok สวั วัส ัส ส".split()  # noqa: SIM905


@given(texts, st.integers(0, 5))
@example("a b " * 200, 4)
@example("ﷺ" * 30 + " " + "¼" * 40 + " " + "a." * 20, 0)
def test_a_bag_and_its_features_match_their_references(text, lead):
    (bags,) = Vocabulary(MOST_WORDS).read([text], lead)
    values, opening = bag_reference(text, lead)
    assert row(bags.words, 0) == [(number, approx(value)) for number, value in enumerate(values.values())]
    for number, word in enumerate(values):
        assert row(bags.new_words, number) == [(x, approx(value)) for x, value in features_reference(word)[0]]
    stems = [features_reference(word)[1] for word in opening]
    pairs, hashes = list(zip(stems, stems[1:], strict=False)), bags.pairs.columns.tolist()  # noqa: RUF007
    assert len(set(zip(pairs, hashes, strict=True))) == len(set(pairs)) == len(set(hashes))


def test_case_blanks_and_the_form_of_accents_do_not_matter():
    assert features("café straße") == features(unicodedata.normalize("NFD", " CAFÉ\r\n STRASSE\n"))
    assert features("café") != features("cafe")


@given(
    st.sampled_from(["a ", "word ", "中", "ж", "x", "😀"]), st.integers(WINDOW_BYTES - 5, 3 * WINDOW_BYTES)
)
def test_every_part_of_a_long_text_is_in_a_window(unit, length):
    text = unit * (length // len(unit.encode()))
    vocabulary, found, share = Vocabulary(MOST_WORDS), 0, 0
    for bags in vocabulary.read([text], 0):
        words = [key.tobytes().rstrip(b"\0").decode() for key in vocabulary._table.keys[bags.words.columns]]
        sizes = [1 if unit in "中😀" else len(word) for word in words]
        found, share = found + np.rint(np.exp(bags.words.values - 1.0)) @ sizes, share + bags.share_B.sum()
    assert (found, share) == (len(text.replace(" ", "")), approx(1))
