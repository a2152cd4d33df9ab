import json
import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from amxsmall.errors import ModelError, UsageError
from amxsmall.text import unigram
from amxsmall.text.tokenizer_file import tokenizer_from_json
from tests import tiny

LETTERS = [*"abfiAé.北京在яд😀"]
PIECES = [
    *LETTERS,
    "ab",
    "aab",
    "ba",
    "▁a",
    "▁ab",
    "▁fi",
    "...",
    "北京",
    "在北京",
    "▁北",
    "яд",
    "aaaaa",
    "xy",
]
FRAGMENTS = [*PIECES, *" \n\t\xa0\x01Ａﬁ…𝐚xyz?", "e\u0301", "<s>"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join)


def document(seed=0):
    """Scores in eighths add exactly, so ties are real and must be broken as the library breaks them."""
    scores = -np.random.default_rng(seed).integers(16, 80, len(PIECES)) / 8
    return tiny.unigram_document(dict(zip(PIECES, scores.tolist(), strict=True)))


def read(document):
    return tokenizer_from_json(json.dumps(document))


def slices(tokenizer, text):
    tokens = tokenizer.encode([text])
    return [text[start:end] for start, end in zip(tokens.starts, tokens.ends, strict=True)]


@pytest.fixture(scope="module")
def even():
    """With equal scores, the fewest pieces win."""
    return read(tiny.unigram_document(dict.fromkeys(PIECES, -5.0)))


@given(text=texts.filter(lambda text: "<s>" not in text), seed=st.integers(0, 5), is_pruned=st.booleans())
@example(text="xyz zxy?? ▁a▁▁ab aaaaaaab", seed=0, is_pruned=False)
def test_hugging_face_agrees_but_for_lone_markers(text, seed, is_pruned):
    ours = read(document(seed))
    ours = ours.pruned([text], len(LETTERS) + 7)[0] if is_pruned else ours
    theirs = pytest.importorskip("tokenizers").Tokenizer.from_str(ours.to_json())
    encoded = theirs.encode(text, add_special_tokens=False)
    expected = [token for token in encoded.ids if token != theirs.token_to_id(unigram.MARKER)]
    for _ in range(2):  # The second time, whole words are remembered.
        assert ours.encode([text]).ids.tolist() == expected


def test_a_character_that_only_begins_a_piece_may_stand_alone():
    """There is no piece x, and so a spelling that passes over xy needs an unknown token."""
    tokenizer = read(tiny.unigram_document({"xy": -5.0, "yab": -1.0, "a": -30.0, "b": -30.0}))
    assert slices(tokenizer, "xyab") == ["x", "yab"]


def test_offsets_slice_the_text_as_it_was_before_normalising(even):
    text = "\x01Ａe\u0301  ﬁ…\n在北京 z?z𝐚b"
    assert slices(even, text) == ["Ａ", "e\u0301", "ﬁ", "…", "在北京", "z?z", "𝐚b"]
    assert even.decode(even.encode(["ab ﬁ… z"]).ids) == "ab fi...<unk>"


@given(text=texts)
def test_offsets_cover_all_but_blanks_in_order(even, text):
    tokens = even.encode([text])
    covered = {n for start, end in zip(tokens.starts, tokens.ends, strict=True) for n in range(start, end)}
    shown = {n for n, character in enumerate(text) if character not in " \n\t\xa0▁"}
    assert covered <= shown and {text[n] for n in shown - covered} <= {"\x01"}
    assert (np.diff(tokens.starts) >= 0).all() and (tokens.starts < tokens.ends).all()


def test_the_name_of_a_special_token_is_plain_text(even):
    assert even.start_id not in even.encode(["<s> a<s>"]).ids


def test_a_text_may_have_more_tokens_than_characters():
    dots = read(tiny.unigram_document({".": -1.0}))
    assert dots.encode(["…" * 50]).starts.tolist() == np.repeat(np.arange(50), 3).tolist()


@pytest.mark.parametrize("unit", ["a", "aab", "z", "a ", "…"])
def test_the_steps_in_the_trie_grow_as_the_text_does(monkeypatch, unit):
    tokenizer, steps, child = read(document()), [], unigram._child.py_func
    monkeypatch.setattr(unigram, "_child", lambda *arguments: steps.append(1) or child(*arguments))
    monkeypatch.setattr(unigram, "longest_rule", unigram.longest_rule.py_func)
    for name in "_viterbi", "_write_pieces":
        monkeypatch.setattr(unigram, name, getattr(unigram, name).py_func)
    counts = []
    for repeats in 100, 400:
        steps.clear()
        with np.errstate(over="ignore"):
            tokenizer.encode([unit * repeats])
        counts.append(len(steps))
    assert counts[0] >= 100 and counts[1] <= 4.2 * counts[0]


def test_pruning_keeps_what_is_used_and_every_script_spellable(even):
    pruned, old_ids = even.pruned(["ab ab яд"], len(LETTERS) + 6)
    assert pruned.pieces() == [even.pieces()[token] for token in old_ids]
    assert set(pruned.pieces()) == {"<s>", "<pad>", "<unk>", "▁", *LETTERS, "▁ab", "яд"}
    assert [pruned.pieces()[token] for token in (pruned.start_id, pruned.unknown_id)] == ["<s>", "<unk>"]
    assert pruned.decode(pruned.encode(["在北京😀é..."]).ids) == "在北京😀é..."
    with pytest.raises(UsageError, match=f"need {len(LETTERS) + 4}"):
        even.pruned([], len(LETTERS))


def test_a_piece_that_often_lies_across_a_wall_is_retired_for_good(even):
    texts, boundaries = ["在北京", *["ab"] * 20], [(1, 3), (1,), *[(0, 2)] * 19]
    between = tokenizer_from_json(even.between(texts, boundaries).to_json())
    assert slices(between, "在北京 ab") == ["在", "北京", "ab"] and between.pieces() == even.pieces()
    assert slices(even, "在北京") == ["在北京"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: d["model"].update(byte_fallback=True), "falls back on bytes"),
        (lambda d: d["model"].update(unk_id=999), "out of range"),
        (lambda d: d["model"]["vocab"].pop(3), "needs the piece ▁"),
        (lambda d: d["model"]["vocab"].append(["q", float("nan")]), "a finite score"),
        (lambda d: d["model"]["vocab"].append(["q" * 65, -1]), "more than 64 characters"),
        (lambda d: d["added_tokens"][1].update(special=False), "added token '<pad>'"),
        (lambda d: d.update(normalizer={"type": "Lowercase"}), "has a Lowercase step"),
        (lambda d: d["normalizer"].update(precompiled_charsmap="AAAB"), "damaged"),
        (lambda d: d.update(pre_tokenizer=None), "need a Metaspace"),
        (lambda d: d["pre_tokenizer"]["pretokenizers"][1].update(prepend_scheme="first"), "every word"),
    ],
)
def test_a_file_that_would_be_read_otherwise_is_refused_with_the_cause(damage, cause):
    damaged = document()
    damage(damaged)
    with pytest.raises(ModelError, match=re.escape(cause)):
        read(damaged)
