from itertools import pairwise

import numpy as np
import pytest

from amxsmall.model import folder
from amxsmall.model.chunks import OWNED, Chunks
from amxsmall.tasks.extraction import mentions
from amxsmall.tasks.extraction.mentions import MentionReplacement
from amxsmall.tasks.extraction.tagging import Tagging

TOKENIZER = folder.load("base").tokenizer
NAMES = {"person": ["Ann", "bob the 2nd", "CY", "Di\nEve"], "place": ["Oslo", "the far north"]}
FRAMES = [
    ("ask ", "person", " now"),
    ("go\n", "place", ""),
    ("", "place", "!"),
    ("see (", "person", ") there"),
]


def replacement(rows, wanted=None):
    """Each row is what comes before a span, its label, its text and what follows."""
    texts = [before + name + after for before, _, name, after in rows]
    spans = [frozenset({(len(before), len(before + name), label)}) for before, label, name, _ in rows]
    chunks = Chunks(TOKENIZER.encode(texts), TOKENIZER.start_id)
    tags_T = Tagging([sorted(NAMES)], whole_words=False).tags(texts, chunks.tokens, spans)[0]
    wanted_N = np.ones(len(rows), bool) if wanted is None else np.array(wanted)
    return chunks, tags_T, MentionReplacement(chunks, tags_T, wanted_N)


def documents(chunked, tags_T):
    """All that the network and the loss see of each."""
    batch, tag_T = chunked.batch, chunked.of_owned(tags_T)
    columns = (batch.ids_T, batch.features_T, batch.after_break_T, tag_T, chunked.owned_T)
    return [tuple(tuple(column[a:b].tolist()) for column in columns) for a, b in pairwise(batch.bounds)]


def as_written(rows):
    chunks, tags_T, _ = replacement(rows)
    return documents(chunks.read(np.arange(len(chunks.text))), tags_T)


def drawn(rows, times, wanted=None):
    """For each chunk, the forms that it took."""
    chunks, tags_T, replace = replacement(rows, wanted)
    rng, chosen = np.random.default_rng(0), np.arange(len(chunks.text))
    batches = [replace(chunks.read(chosen), rng) for _ in range(times)]
    for chunked in batches:
        assert chunked.chunk_T.tolist() == chosen.repeat(np.diff(chunked.batch.bounds)).tolist()
    return list(zip(*(documents(chunked, tags_T) for chunked in batches), strict=True))


def test_a_row_becomes_the_same_sentence_written_with_each_name_of_its_label():
    rows = [(before, label, name, after) for before, label, after in FRAMES for name in NAMES[label]]
    for (before, label, _, after), forms in zip(rows, drawn(rows, 80), strict=True):
        assert set(forms) == set(as_written([(before, label, name, after) for name in NAMES[label]]))


def test_held_out_names_stand_in_for_none():
    rows = [("ask ", "person", "Ann", ""), ("ask ", "person", "CY", ""), ("ask ", "place", "Oslo", "")]
    ann, cy, oslo = as_written(rows)
    assert list(map(set, drawn(rows, 30, [True, False, False]))) == [{ann}, {ann, cy}, {oslo}]


def test_a_common_name_is_drawn_no_more_than_a_rare_one():
    rows = [("ask ", "person", "Ann", "")] * 50 + [("ask ", "person", "CY", "")]
    rare, common_rows = as_written(rows)[-1], drawn(rows, 20)[:-1]
    share = np.mean([form == rare for forms in common_rows for form in forms])
    assert share == pytest.approx(mentions.SHARE / 2, abs=0.05)


@pytest.mark.parametrize(
    ("before", "name"), [("", "a " * mentions.MOST_TOKENS + "a"), ("a " * (OWNED - 1), "a a")]
)
def test_a_long_span_or_one_that_crosses_chunks_stays(before, name):
    rows = [(before, "person", name, " a"), ("", "person", "Ann", "")]
    assert [set(forms) for forms in drawn(rows, 20)[:-1]] == [{form} for form in as_written(rows)[:-1]]
