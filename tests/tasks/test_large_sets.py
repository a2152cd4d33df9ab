"""What keeps a large training small changes no result, and makes no array of rows by labels."""

import json
import mmap
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, eye
from scipy.special import expit

import amxsmall
from amxsmall.errors import DataError
from amxsmall.model import folder
from amxsmall.model.network import Network
from amxsmall.rows.labelled import compact
from amxsmall.rows.options import ReadOptions
from amxsmall.tasks.classification import classifier, large_head, soft_labels
from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.examples import Fields, read_examples
from amxsmall.tasks.lexical import windows
from amxsmall.tasks.lexical.early_exit import network_scores
from amxsmall.text import token_store
from tests import facts, tiny
from tests.tiny import LABELS, SPANS, TEXTS

DOUBTED = [[span | {"confidence": 0.5} for span in spans] for spans in SPANS]


def in_small_pieces(patch):
    for name, size in {"BLOCK_CHARACTERS": 300, "BLOCK_TOKENS": 70, "MOST_CHARACTERS_IN_MEMORY": 0}.items():
        patch.setattr(token_store, name, size)
    patch.setattr(windows, "ENTRIES_AT_ONCE", 100)


@pytest.mark.parametrize("texts", [["", *TEXTS, "é\n世界", "", "long " * 200], [""], []])
def test_tokens_on_disk_are_those_in_memory(texts, tiny_start, monkeypatch):
    tokenizer = folder.load_tokenizer(tiny_start)
    in_small_pieces(monkeypatch)
    stored = token_store.stored_tokens(tokenizer, texts)
    assert len(texts) < 2 or isinstance(stored.ids.base.obj, mmap.mmap)
    token_store.release(stored)
    for name, column in vars(tokenizer.encode(texts)).items():
        assert_array_equal(getattr(stored, name), column)


@pytest.mark.parametrize(
    ("kind", "X", "y"),
    [
        (amxsmall.Classifier, TEXTS, LABELS),
        (amxsmall.Extractor, TEXTS, DOUBTED),
        (amxsmall.Answerer, *facts.questions(100, 0)),
    ],
    ids=["labels", "spans", "answers"],
)
def test_training_from_disk_gives_the_same_model(kind, X, y, tiny_start, tmp_path, monkeypatch):
    kind(start=tiny_start, epochs=1).fit(X, y).save(tmp_path / "memory")
    in_small_pieces(monkeypatch)
    kind(start=tiny_start, epochs=1).fit(X, y).save(tmp_path / "disk")
    assert folder.fingerprint(tmp_path / "disk") == folder.fingerprint(tmp_path / "memory")


def test_repacked_rows_keep_their_order(tmp_path, monkeypatch):
    rows = [row | {"probabilities": {row["label"]: n / 128}} for n, row in enumerate(tiny.ROWS)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    monkeypatch.setattr(compact, "REPACKED_ROWS", 7)
    found = read_examples([str(tmp_path / "a.jsonl")], ReadOptions(), Fields(label="label"), Fields())
    assert (found.texts, found.answers) == (TEXTS, LABELS)
    assert found.fit_arguments["probabilities"] == [row["probabilities"] for row in rows]


@pytest.mark.parametrize("form", ["teacher", "sparse teacher", "lists", "sparse matrix"])
def test_no_array_has_a_cell_for_each_row_and_label(form):
    N = 4000
    texts, labels, identity = list(map(str, range(N))), list(range(N)), csr_array(eye(N))
    y = {"lists": [[n, N - 1 - n] for n in labels], "sparse matrix": identity}.get(form, labels)
    chances = {"teacher": [{n: 0.75, (n + 1) % N: 0.25} for n in labels], "sparse teacher": identity}.get(
        form
    )
    tracemalloc.start()
    try:
        objective = classifier.LabelObjective(texts, y, chances)
        assert tracemalloc.get_traced_memory()[1] < N * N / 2
    finally:
        tracemalloc.stop()
    assert 5 in objective.rows.answers[5]


def test_a_sparse_matrix_of_labels_is_checked_as_a_dense_one_is():
    with pytest.raises(DataError, match="only 0 and 1"):
        classifier.LabelObjective(["a", "b"], csr_array([[0, 2], [1, 0]]), None)
    stored_zero = csr_array(([1, 0, 1], [0, 1, 1], [0, 2, 3]))
    assert classifier.LabelObjective(["a", "b"], stored_zero, None).rows.answers == [{0}, {1}]


@given(tiny.seeds, st.booleans(), st.integers(1, 6))
def test_soft_targets_are_the_likeliest_few_of_the_dense_ones(seed, multi_label, kept):
    rng = np.random.default_rng(seed)
    p_NC = rng.dirichlet(np.ones(6), 9).astype(np.float32)
    given_NC = p_NC > 0.5 if multi_label else p_NC == p_NC.max(axis=1, keepdims=True)
    expected_NC = p_NC * (p_NC >= np.sort(p_NC)[:, [-kept]])
    expected_NC /= 1 if multi_label else expected_NC.sum(axis=1, keepdims=True)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"MOST_ENTRIES": 0, "LEAST_KEPT": kept, "BLOCK_ROWS": 4}.items():
            patch.setattr(soft_labels, name, value)
        found = soft_labels.soft_targets(Labels(list("abcdef"), multi_label), csr_array(given_NC), p_NC)
    assert found.nnz == 9 * kept
    assert_allclose(found.toarray(), expected_NC, atol=1e-6)


@pytest.mark.parametrize("teacher", [False, True])
def test_a_large_head_learns_from_a_sample_of_the_labels(teacher, tiny_start, monkeypatch, caplog):
    """It starts from means that are all alike here, so what it knows comes from the steps."""
    monkeypatch.setattr(classifier, "LEAST_LABELS", 2)
    monkeypatch.setattr(large_head, "NEGATIVES", 16)
    monkeypatch.setattr(large_head, "SHARPNESS", 0)
    words = sorted({word for text in TEXTS for word in text.lower().split() if word.isalpha()})[:64]
    chances = [{word: 0.9, words[0]: 0.1} if n else None for n, word in enumerate(words)] if teacher else None
    caplog.set_level("INFO", "amxsmall")
    model = amxsmall.Classifier(start=tiny_start, epochs=30, learning_rate=0.03)
    model.fit(words, words, validation=(words, words), probabilities=chances)
    last = [message for message in caplog.messages if message.startswith("epoch")][-1]
    assert float(last.split()[-1]) > 0.5  # The network's own score.


def test_a_large_head_starts_from_its_labels_means_without_the_held_out_rows(tiny_start, monkeypatch):
    monkeypatch.setattr(classifier, "LEAST_LABELS", 2)

    def head(texts):
        objective = classifier.LabelObjective(texts, LABELS, None)
        objective.split(None, 0, np.arange(0, len(texts), 3))
        return objective.set_up(tiny_start, None, 0).start.weights["head.rows"]

    assert_array_equal(head([x if n % 3 else "other" for n, x in enumerate(TEXTS)]), head(TEXTS))
    rng, label_N = np.random.default_rng(0), np.arange(300) % 50
    x_ND = 5 + rng.normal(size=(50, 32))[label_N] + 0.3 * rng.normal(size=(300, 32))
    rows_CD = large_head.imprinted(x_ND[:100], csr_array(label_N[:100, None] == np.arange(50)))
    assert_array_equal((x_ND @ rows_CD[:, :-1].T + rows_CD[:, -1]).argmax(axis=1), label_N)


def test_a_large_head_for_several_labels_a_row_starts_ranked_and_at_their_frequency(tiny_start, monkeypatch):
    monkeypatch.setattr(classifier, "LEAST_LABELS", 2)
    sets = [[f"row {n}", label] for n, label in enumerate(LABELS)]
    objective = classifier.LabelObjective(TEXTS, sets, None)
    objective.split(None, 0, np.array([], int))
    start, chunks, *_ = objective.set_up(tiny_start, None, 0)
    logits_NC = network_scores(Network.for_inference(start.config, start.weights, "fp32"), chunks)[
        : len(sets)
    ]
    names = sorted({name for row in sets for name in row})
    assert (
        np.mean([names[best] in row for best, row in zip(logits_NC.argmax(axis=1), sets, strict=True)]) > 0.9
    )
    assert 0.5 < expit(logits_NC).sum(axis=1).mean() < 10
    amxsmall.Classifier(start=tiny_start, epochs=1).fit(TEXTS, sets)
