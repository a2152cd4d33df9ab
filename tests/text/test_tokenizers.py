import json
import pickle
import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from amxsmall.errors import DataError, ModelError, UsageError
from amxsmall.text.bpe import FIRST_MERGED_ID, LONGEST_RUN
from amxsmall.text.bpe_training import count_pieces, learn_merges, train_bpe, train_bpe_between
from amxsmall.text.tokenizer_file import tokenizer_from_json
from amxsmall.text.tokens import (
    AFTER_BLANK,
    ALL_CAPITALS,
    HAS_DIGIT,
    LINE_BREAKS,
    STARTS_WITH_CAPITAL,
    special_token_entry,
    token_features_reference,
)
from tests import tiny

FRAGMENTS = [
    *" \t\n\r\x00\x1c\x85\xa0\u200b\u3000\ufeff\ufffd\u0301#!.'$≠¿…aAbBn7½éÉİßΣ中文한😀",
    *["the", " The", " cat", "CAT", "s", "ing", "2024", "[CLS]", "<|start|>", "a" * 31, " " * 31, "!" * 31],
]
CORPUS = ["".join(np.random.default_rng(seed).choice(np.array(FRAGMENTS, object), 60)) for seed in range(30)]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "the", "cat", "cats", "CAT", "The", "aa", "20", "##24", "##ing", "##aaa"]
PIECES += [
    *"#!.'=[]中",
    *(prefix + c for prefix in ("", "##") for c in "aAbBeéisn27σ\u0301\u1112\u1161\u11ab"),
]

# Characters whose properties are the same in every version of Unicode that Python or Hugging Face uses.
texts = st.lists(st.sampled_from(FRAGMENTS) | st.characters(max_codepoint=0x24F), max_size=30).map("".join)
any_texts = texts | st.text(st.characters(exclude_categories=()))


def word_piece_document(**options):
    defaults = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    return {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [special_token_entry(name, n) for n, name in enumerate(PIECES[:3])],
        "normalizer": {"type": "BertNormalizer", **defaults, **options},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 32,
            "vocab": {piece: n for n, piece in enumerate(PIECES)},
        },
    }


def word_pieces(**options):
    return tokenizer_from_json(json.dumps(word_piece_document(**options)))


@pytest.fixture(scope="module")
def kinds():
    return {
        "cased": train_bpe(CORPUS, 500),
        "folded": train_bpe(CORPUS, 500, fold_case=True),
        "word pieces": word_pieces(),
        "unigram": tiny.multilingual_encoder(["中文"]).tokenizer,
    }


every_kind = pytest.mark.parametrize("kind", ["cased", "folded", "word pieces", "unigram"])


def slices(tokenizer, text):
    tokens = tokenizer.encode([text])
    return [text[start:end] for start, end in zip(tokens.starts, tokens.ends, strict=True)]


def rows(tokens):
    columns = np.stack([tokens.ids, tokens.features, tokens.starts, tokens.ends], axis=1)
    return [columns[start:end].tolist() for start, end in pairwise(tokens.bounds)]


def assert_hugging_face_agrees(tokenizer, text):
    theirs = pytest.importorskip("tokenizers").Tokenizer.from_str(tokenizer.to_json())
    theirs.encode_special_tokens = True
    assert tokenizer.encode([text]).ids.tolist() == theirs.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("kind", ["cased", "folded"])
@given(text=texts)
@example(text="ΟΔΟΣ " + "İ" * 40 + " " * (LONGEST_RUN + 1) + "x" + " " * LONGEST_RUN + "7  ")
def test_hugging_face_agrees_on_byte_pairs(kinds, kind, text):
    assert_hugging_face_agrees(kinds[kind], text)


@given(
    text=texts,
    options=st.fixed_dictionaries(
        dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], st.booleans())
        | {"strip_accents": st.none() | st.booleans()}
    ),
)
@example(text="a" * 32 + " " + "a" * 33 + " [CLS] ab中a", options={})
def test_hugging_face_agrees_on_word_pieces(text, options):
    assert_hugging_face_agrees(word_pieces(**options), text)


@pytest.mark.parametrize(("lowercase", "pieces"), [(True, "the cat"), (False, "The CAT")])
def test_the_older_files_of_bert_itself_name_no_kind(lowercase, pieces):
    document = word_piece_document(lowercase=lowercase)
    del document["model"]["type"]
    tokenizer = tokenizer_from_json(json.dumps(document))
    assert tokenizer.decode(tokenizer.encode(["The CAT"]).ids) == pieces


@given(text=texts | st.text())
def test_cased_byte_pairs_decode_to_the_very_string(kinds, text):
    assert kinds["cased"].decode(kinds["cased"].encode([text]).ids) == text


def test_half_a_surrogate_pair_keeps_its_bytes(kinds):
    text = "\ud83d\ude00 \udc80"
    assert kinds["cased"].spelling(kinds["cased"].encode([text]).ids) == text.encode(errors="surrogatepass")


def test_decoding_survives_half_a_character(kinds):
    assert kinds["cased"].decode([ord("a"), 0xE4, kinds["cased"].end_id]) == "a\ufffd<|end|>"


@pytest.mark.parametrize("kind", ["cased", "folded"])
@given(text=any_texts)
def test_byte_pair_offsets_cover_all_but_spaces_in_order(kinds, kind, text):
    tokens = kinds[kind].encode([text])
    covered = {n for start, end in zip(tokens.starts, tokens.ends, strict=True) for n in range(start, end)}
    assert {text[n] for n in covered ^ set(range(len(text)))} <= {" "}
    assert (np.diff(tokens.starts) >= 0).all() and (tokens.starts < tokens.ends).all()


def test_byte_pair_offsets_leave_out_a_leading_blank_and_share_a_split_character():
    tokenizer = train_bpe([" cat  i"] * 2, 300, fold_case=True)
    assert slices(tokenizer, "   CAT İ é 42") == [" ", " ", "CAT", "İ", " ", "é", "é", " ", "4", "2"]


def test_word_piece_offsets_slice_the_original_text():
    tokenizer = word_pieces()
    text = "\ufeffThé  CATİNG,中文 a\u200bb zebra 한"
    assert slices(tokenizer, text) == ["Thé", "CAT", "İNG", ",", "中", "文", "a", "b", "zebra", *"한한한"]
    assert tokenizer.decode(tokenizer.encode(["The CATING zebra!"]).ids) == "the cating [UNK] !"


def test_features_come_from_the_original_text():
    assert word_pieces().encode(["The CATing A.20"]).features.tolist() == [
        AFTER_BLANK | STARTS_WITH_CAPITAL,
        AFTER_BLANK | STARTS_WITH_CAPITAL | ALL_CAPITALS,
        0,
        AFTER_BLANK | STARTS_WITH_CAPITAL,
        0,
        HAS_DIGIT,
    ]


@every_kind
@given(batch=st.lists(any_texts, max_size=4))
def test_a_batch_is_its_texts_one_by_one_with_the_reference_features(kinds, kind, batch):
    together = rows(kinds[kind].encode(batch))
    assert together == [rows(kinds[kind].encode([text]))[0] for text in batch]
    for text, tokens in zip(batch, together, strict=True):
        for _, features, start, end in tokens:
            assert features == token_features_reference(text, start, end)


@every_kind
@given(batch=st.lists(texts, max_size=3))
@example(batch=["cat\r\ncat \u2028 cat cat\n", "\ncat"])
def test_a_token_knows_of_a_line_break_between_it_and_the_one_before(kinds, kind, batch):
    tokens, expected = kinds[kind].encode(batch), []
    for text, row in zip(batch, rows(tokens), strict=True):
        gaps = [text[before[3] : token[2]] for before, token in pairwise(row)]
        expected += [False] * bool(row) + [bool(set(gap) & set(LINE_BREAKS)) for gap in gaps]
    assert tokens.after_break.tolist() == expected


@pytest.mark.parametrize(
    ("text", "share"), [("the cats 中", 0), ("cat σσσ", 0.5), ("cat 文字文", 0.5), ("", 0)]
)
def test_unknown_text_and_foreign_letters_count_as_spelt_out(kinds, text, share):
    tokenizer = kinds["word pieces"]
    assert tokenizer.spelt_out_share(tokenizer.encode([text])) == share


@every_kind
def test_pickles_and_json_give_the_same_tokenizer(kinds, kind):
    tokenizer = kinds[kind]
    for copy in (pickle.loads(pickle.dumps(tokenizer)), tokenizer_from_json(tokenizer.to_json())):
        assert rows(copy.encode(CORPUS)) == rows(tokenizer.encode(CORPUS))
        assert copy.to_json() == tokenizer.to_json()


@every_kind
@pytest.mark.parametrize("character", "a !")
def test_a_run_of_a_million_characters_is_read_to_its_end(kinds, kind, character):
    assert kinds[kind].encode([character * 1_000_000 + "."]).ends[-1] == 1_000_001


@every_kind
def test_one_string_is_not_taken_for_a_batch_of_letters(kinds, kind):
    with pytest.raises(TypeError, match="Put it in a list"):
        kinds[kind].encode("cat")


def merges_by_recounting(pieces):
    words = [(list(piece), count) for piece, count in pieces.items()]
    merges = []
    while True:
        counts = Counter(pair for word, count in words for pair in list(pairwise(word)) * count)
        best = min(counts, key=lambda pair: (-counts[pair], pair), default=None)
        if counts[best] < 2:
            return merges
        for word, _ in words:
            for n in range(len(word)):
                if tuple(word[n : n + 2]) == best:
                    word[n : n + 2] = [FIRST_MERGED_ID + len(merges)]
        merges.append(best)


@given(corpus=st.lists(st.text("aab é", max_size=40), max_size=8))
def test_training_matches_recounting_after_every_merge(corpus):
    pieces = count_pieces(corpus, fold_case=False)
    assert list(learn_merges(pieces)) == merges_by_recounting(pieces)


@given(
    data=st.data(), corpus=st.lists(st.text("ab 北京กรİ", max_size=12), max_size=6), fold_case=st.booleans()
)
def test_no_learnt_token_lies_across_a_wall(data, corpus, fold_case):
    corpus *= 2
    boundaries = [data.draw(st.sets(st.integers(0, len(text)), max_size=2)) for text in corpus]
    tokenizer = train_bpe_between(corpus, boundaries, 400, fold_case=fold_case)
    for offsets, row in zip(boundaries, rows(tokenizer.encode(corpus)), strict=True):
        assert not any(start < offset < end for *_, start, end in row for offset in offsets)


def test_boundaries_leave_the_other_merges():
    tokenizer = train_bpe_between(["我去北京了"] * 2, [(2, 4)] * 2, 400)
    assert slices(tokenizer, "我去北京了") == ["我去", "北京", "了"]


def test_a_boundary_between_blanks_holds_too():
    assert slices(train_bpe_between(["a  "] * 2, [(2,)] * 2, 400), "a  ") == ["a", " ", " "]


def test_training_gives_the_size_asked_for_or_stops_early():
    assert train_bpe(CORPUS, 300).vocabulary_size == 300
    assert train_bpe(["ab", "ab", "cd", "1212"], 1000).merges == [(ord("a"), ord("b"))]
    assert train_bpe([], 1000).encode(["hi"]).ids.tolist() == list(b"hi")
    with pytest.raises(UsageError, match="need 259"):
        train_bpe(CORPUS, 100)


@pytest.mark.parametrize("texts", ["the cat, the cat", None, ["the cat", float("nan")]])
def test_a_vocabulary_is_learnt_only_from_a_list_of_strings(texts):
    with pytest.raises(DataError, match=r"^texts"):
        train_bpe(texts, 300)


@pytest.mark.parametrize(
    ("kind", "damage", "cause"),
    [
        ("word pieces", lambda d: d.pop("model"), "it lacks 'model'"),
        ("word pieces", lambda d: d["model"].update(type="WordLevel"), "its model is 'WordLevel'"),
        ("word pieces", lambda d: d["model"]["vocab"].pop("cat"), "gaps or repeats"),
        ("word pieces", lambda d: d["model"].update(unk_token="<unk>"), "it lacks '<unk>'"),
        ("word pieces", lambda d: d["model"].update(max_input_chars_per_word=-1), "is -1"),
        ("word pieces", lambda d: d["added_tokens"][0].update(special=False), "added token '[PAD]'"),
        ("word pieces", lambda d: d.update(normalizer=None), "need a BertNormalizer"),
        ("cased", lambda d: d["model"]["merges"].reverse(), "does not match its merges"),
        ("cased", lambda d: d.update(pre_tokenizer={"type": "ByteLevel"}), "otherwise than ours"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_with_the_cause(kinds, kind, damage, cause):
    document = json.loads(kinds[kind].to_json())
    damage(document)
    with pytest.raises(ModelError, match=re.escape(cause)):
        tokenizer_from_json(json.dumps(document))


@pytest.mark.parametrize("text", ["", "[]", '{"model": {"type": "BP'])
def test_text_that_is_no_tokenizer_is_refused(text):
    with pytest.raises(ModelError, match="damaged or unsupported"):
        tokenizer_from_json(text)


def test_an_extended_vocabulary_gains_the_commonest_words_that_were_cut_up():
    old = word_pieces()
    new, spellings = old.extended(
        ["2024 2024 2024 Cating theing", "cating cats theing cating ab"], len(PIECES) + 2
    )
    assert [new.decode([token]) for token in range(len(PIECES), new.vocabulary_size)] == ["cating", "theing"]
    assert [old.decode(ids) for ids in spellings] == [new.decode([token]) for token in range(len(spellings))]
    assert tokenizer_from_json(new.to_json()).encode(["CATING"]).ids.tolist() == [len(PIECES)]
    with pytest.raises(UsageError, match="pieces already"):
        old.extended(["cating"], 3)
