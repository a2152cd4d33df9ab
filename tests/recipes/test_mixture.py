import json
from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from amxsmall.lab.diagnostics.sample import PROSE
from amxsmall.recipes.mix.cloze import clozes
from amxsmall.recipes.mix.mixture import PhaseSteps, batches
from amxsmall.recipes.mix.prepared import TokenisedSource
from amxsmall.recipes.mix.token_files import ANSWER, GIVEN, TEXT
from amxsmall.recipes.mix.weighted_source import WeightedSource
from amxsmall.recipes.next_token import answers_only, every_token
from amxsmall.text.bpe import BytePairTokenizer
from amxsmall.text.bpe_training import train_bpe

TEXTS = list(WeightedSource(path=PROSE.name).documents(PROSE.parent))
TOKENIZER = train_bpe(TEXTS, 400)


class Even:
    def __init__(self, length):
        self.length = length

    def order(self, rng):
        return ((number, self.length) for number in range(10**9))


@given(st.lists(st.tuples(st.integers(1, 50), st.floats(0.2, 5)), min_size=1, max_size=4))
def test_weights_are_shares_of_tokens_and_the_budget_is_never_passed(sources):
    lengths, weights = map(np.array, zip(*sources, strict=True))
    steps = list(batches([*map(Even, lengths)], [PhaseSteps(100, dict(enumerate(weights)))], 100, 0))
    tokens = np.bincount(np.concatenate(steps)[:, 0], minlength=len(sources)) * lengths
    assert len(steps) == 100
    assert 10_000 - 50 < tokens.sum() <= 10_000
    assert_allclose(tokens / 10_000, weights / weights.sum(), atol=0.02)


def test_a_phase_reads_only_its_sources_and_goes_on_where_the_last_stopped():
    steps = list(batches([Even(5), Even(5)], [PhaseSteps(1, {0: 1}), PhaseSteps(1, {0: 1, 1: 1})], 10, 0))
    assert [step.tolist() for step in steps] == [[[0, 0], [0, 1]], [[0, 2], [1, 0]]]


def test_token_files_hold_each_text_whole_and_on_one_side(tmp_path):
    source = TokenisedSource(WeightedSource(path=PROSE.name), PROSE.parent, TOKENIZER, 50, tmp_path)
    sides = []
    for file in source.training, source.held_out:
        assert file.lengths.max() == 50
        pieces = [file[number] for number in range(len(file))]
        assert all(piece.role_T.tolist() == [GIVEN] + [TEXT] * (len(piece.ids_T) - 1) for piece in pieces)
        joined = TOKENIZER.decode(np.concatenate([piece.ids_T[1:] for piece in pieces]))
        sides.append(joined.split("<|end|>")[:-1])
    assert Counter(sides[0] + sides[1]) == Counter(TEXTS)
    assert TEXTS[0] in sides[1]
    order = source.order(np.random.default_rng(0))
    first, second = ([next(order)[0] for _ in range(len(source.training))] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(len(source.training)))
    assert first != second


@pytest.mark.parametrize("count", [1, 2])
def test_of_a_few_long_texts_only_some_pieces_are_held_out(tmp_path, count):
    books = [" ".join(TEXTS[number::count]) for number in range(count)]
    (tmp_path / "books.jsonl").write_text("".join(json.dumps({"text": book}) + "\n" for book in books))
    source = TokenisedSource(WeightedSource(path="books.jsonl"), tmp_path, TOKENIZER, 50, tmp_path)
    pieces = len(source.held_out) + len(source.training)
    assert len(source.held_out) == -(-pieces // 64)
    assert (
        source.held_out.tokens + source.training.tokens == len(TOKENIZER.encode(books).ids) + count + pieces
    )


def test_every_way_to_read_a_path_has_a_name_of_its_own():
    chat = [{"use": "chat"} | way for way in ({"unanswerable": False}, {"answer_characters": 9})]
    sources = [WeightedSource(path="add", **way) for way in ({}, {"use": "cloze"}, {"text": "a"}, *chat)]
    assert len({source.name for source in [*sources, WeightedSource(probe="add")]}) == 6


@pytest.mark.parametrize("tokenizer", [TOKENIZER, BytePairTokenizer([(ord("\n"), ord("\n"))])])
def test_a_cloze_answer_is_in_its_passage_and_only_the_question_goes_unlearnt(tmp_path, tokenizer):
    made = [cloze for text in TEXTS for cloze in clozes(text, Random(0))]
    assert len(made) > 50
    assert all(f" {cloze.answer}" in cloze.passage and cloze.question.endswith("?") for cloze in made)
    source = TokenisedSource(
        WeightedSource(path=PROSE.name, use="cloze"), PROSE.parent, tokenizer, 50, tmp_path
    )
    ids, roles = source[0]
    given_part, text, answer = (tokenizer.decode(ids[roles == role]) for role in (GIVEN, TEXT, ANSWER))
    assert given_part.startswith("<|start|>User: ")
    assert given_part.endswith("?\nAgent:")
    assert answer.removesuffix("<|end|>") in text


def test_how_tokens_are_weighed():
    roles = np.array([GIVEN, TEXT, TEXT, ANSWER, ANSWER])
    assert every_token(roles, 8).tolist() == [0, 1, 1, 8, 8]
    assert answers_only(roles, 1).tolist() == [0, 0, 0, 0.5, 0.5]
    assert answers_only(roles[:3], 1).tolist() == [0, 0.5, 0.5]
