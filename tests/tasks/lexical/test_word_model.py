import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.sparse import csr_array

from amxsmall.errors import DataError, ModelError
from amxsmall.model import folder
from amxsmall.tasks.lexical import svm, training, word_model
from amxsmall.tasks.lexical.cascade import PREFIX, first_tier_from, stored_arrays
from amxsmall.tasks.lexical.training import WordTraining
from amxsmall.text.bags import MOST_WORDS, Vocabulary, bag_reference
from amxsmall.text.words import features_reference
from tests.tiny import FIXTURES

TOPICS = ["refund", "delivery", "password"]
FILLER = ["my", "the", "please", "is", "where", "help", "today", "about", "new", "again"]
MANY = 300  # Labels, which make the weights sparse.
texts = st.lists(st.text() | st.lists(st.sampled_from([*TOPICS, *FILLER, "w7"])).map(" ".join), max_size=5)


def topic_rows(counts, seed=0, topics=TOPICS):
    """Texts sorted by label, each with its topic's word among others."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(counts)), counts)
    texts = [" ".join(rng.permutation([topics[label], *rng.choice(FILLER, 4)])) for label in labels]
    return texts, labels[:, None] == np.arange(len(counts))


def many_rows(each, seed=0, labels=MANY):
    return topic_rows([each] * labels, seed, [f"w{label}" for label in range(labels)])


def fit(texts, targets, **more):
    return WordTraining(texts, targets, seed=0, **more).learn()


def accuracy(model, texts, targets_NC):
    return targets_NC[np.arange(len(texts)), model.scores(texts).argmax(axis=1)].mean()


def vector_reference(features, text):
    """With a last column for all unknown features."""
    column = {hashed: number for number, hashed in enumerate(features.hashes_F.tolist())}
    (bags,) = Vocabulary(MOST_WORDS).read([text], 0)
    entries = [(hashed, 1.0) for hashed in bags.pairs.columns.tolist()]
    for word, weight in bag_reference(text, features.lead)[0].items():
        entries += [(hashed, weight * value) for hashed, value in features_reference(word)[0]]
    vector_F, squares = np.zeros(len(features.idf_F)), 0
    for hashed, value in entries:
        vector_F[column.get(hashed, -1)] += value * features.idf_F[column.get(hashed, -1)]
        squares += (value * features.idf_F[column.get(hashed, -1)]) ** 2
    return vector_F / max(squares, 1) ** 0.5


@pytest.fixture(scope="module", params=["dense", "sparse"])
def model(request):
    return fit(*topic_rows([30, 30, 30])) if request.param == "dense" else fit(*many_rows(3))


@pytest.mark.parametrize("in_two_steps", [False, True])
def test_the_solver_reaches_the_minimum_of_its_objective(monkeypatch, in_two_steps):
    for name, value in {
        "MOST_EPOCHS": 300,
        "LATER_EPOCHS": 300,
        "TOLERANCE": 1e-4,
        "BYTE_BUDGET": 800,
    }.items():
        monkeypatch.setattr(training, name, value)
    texts, _ = topic_rows([10, 10, 10])
    rng = np.random.default_rng(0)
    targets_NC, weight_N = rng.random((30, 3)) < [0.1, 0.5, 0.9], rng.integers(0, 4, 30)
    learning = WordTraining(texts, targets_NC, seed=0, weight_N=weight_N)
    if in_two_steps:
        learning.learn(np.arange(30) < 20)
    model = learning.learn()

    x_NF = np.array([[*vector_reference(model.features, text)[:-1], 1] for text in texts])
    weight_N = weight_N / weight_N[weight_N > 0].mean()
    positives_C, y_NC = weight_N @ targets_NC, np.where(targets_NC, 1, -1)
    costs_NC = (
        np.where(targets_NC, svm.positive_costs(positives_C, weight_N.sum()), svm.COST) * weight_N[:, None]
    )

    def scores(flat):
        return x_NF @ flat.reshape(-1, 3) + 2 * positives_C / weight_N.sum() - 1

    def objective(flat):
        return flat @ flat / 2 + np.sum(costs_NC * np.maximum(0, 1 - y_NC * scores(flat)) ** 2)

    assert_allclose(
        model.scores(texts), scores(minimize(objective, np.zeros(3 * x_NF.shape[1])).x), atol=0.01
    )


@given(texts=texts)
def test_scores_match_a_dense_product_and_ignore_batch_mates(model, texts):
    dense_FC, sparse_K, label_K, bounds = model.weights
    C = len(model.bias_C)
    weights_FC = (
        dense_FC[:, :C]
        if model.weights.is_dense
        else csr_array((sparse_K, label_K, bounds), (len(bounds) - 1, C))
    )
    for text, row in zip(texts, model.scores(["the filler", *texts])[1:], strict=True):
        assert_array_equal(model.scores([text])[0], row, strict=True)
        expected = vector_reference(model.features, text) * model.scales_F @ weights_FC + model.bias_C
        assert_allclose(row, expected, atol=1e-5)


def test_neither_the_cache_nor_threads_change_a_result(model, monkeypatch):
    rng = np.random.default_rng(0)
    words = np.array([*TOPICS, *FILLER, *(f"refund{number}" for number in range(30_000))])
    texts = [" ".join(words[rng.zipf(1.1, count) % len(words)]) for count in rng.integers(0, 6000, 24)]
    expected = model.scores(texts)
    monkeypatch.setattr(word_model, "MOST_CACHED_WORDS", MOST_WORDS + 2000)
    forgetful = pickle.loads(pickle.dumps(model))
    assert_array_equal(forgetful.scores(texts[::-1])[::-1], expected)
    assert forgetful._idle[0].vocabulary.size < len({word for text in texts for word in text.split()})
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(np.vstack(list(pool.map(lambda text: forgetful.scores([text]), texts))), expected)


@pytest.mark.parametrize("counts", [[600, 600, 600], [2000, 3, 3]])
def test_it_learns_from_sorted_or_imbalanced_rows(counts):
    assert accuracy(fit(*topic_rows(counts)), *topic_rows([20, 20, 20], seed=1)) >= 0.95


@pytest.mark.parametrize("labels", [30, MANY])
def test_rows_that_join_later_are_learnt_and_those_left_out_are_not(labels):
    texts, targets_NC = many_rows(8, labels=labels)
    learning, early_N = WordTraining(texts, csr_array(targets_NC), seed=0), ~targets_NC[:, :10].any(axis=1)
    new = [part[:10] for part in many_rows(1, 1, labels)]
    before, after, again = (learning.learn(wanted_N) for wanted_N in (early_N, None, early_N))
    assert max(accuracy(before, *new), accuracy(again, *new)) < 0.3
    assert accuracy(after, *new) == 1
    assert accuracy(after, *many_rows(1, 1, labels)) > 0.95


def test_naive_bayes_keeps_the_words_that_the_svm_can_do_without(monkeypatch):
    texts, targets_NC = (
        [f"sure{n % 2} rare{n % 2}x{n // 2}" for n in range(40)],
        np.eye(2, dtype=bool)[[0, 1] * 20],
    )
    plain = np.diff(fit(texts, targets_NC).scores(["rare1x3", "unseen"]))
    monkeypatch.setattr(WordTraining, "_bayes_helps", lambda *_: True)
    bayes = np.diff(fit(texts, targets_NC).scores(["rare1x3", "unseen"]))
    assert bayes[0] - bayes[1] > plain[0] - plain[1] > 0


def test_a_model_goes_on_from_another_with_a_new_label(model):
    C = len(model.bias_C)
    old = topic_rows([3] * 3, 1) if C == 3 else many_rows(1, 1)
    texts = [f"{word} {filler}" for word in ("voucher", old[0][0]) for filler in FILLER]
    updated = fit(texts, np.eye(C + 1, dtype=bool)[[0] * 10 + [1] * 10], start=(model, 1 + np.arange(C)))
    assert updated.scores(["a voucher"]).argmax() == 0
    assert np.mean(updated.scores(old[0]).argmax(axis=1) == 1 + old[1].argmax(axis=1)) > 0.85


def test_several_labels_a_row_and_a_label_that_no_row_has():
    texts = ["red", "round", "red round", "", "plain"] * 4
    targets_NC = np.array([["red" in text, "round" in text, False] for text in texts])
    assert_array_equal(fit(texts, targets_NC).scores(texts) > 0, targets_NC)


@pytest.mark.parametrize(
    "rows",
    [
        ["我想退款", "包裹没有到", "请给我退款吧", "我的包裹在哪里"],
        ["ฉันต้องการคืนเงิน", "พัสดุยังไม่มาถึง", "ขอคืนเงินด้วย", "พัสดุอยู่ที่ไหน"],
    ],
)
def test_two_rows_in_a_script_without_blanks(rows):
    assert fit(rows[:2], np.eye(2, dtype=bool)).scores(rows[2:]).argmax(axis=1).tolist() == [0, 1]


def test_with_only_empty_texts_it_learns_the_commoner_label():
    model = fit(["", " ", ""], np.eye(2, dtype=bool)[[1, 1, 0]])
    assert first_tier_from(stored_arrays(model)).scores(["anything"]).argmax() == 1
    assert_array_equal(model.scores([]), np.zeros((0, 2), np.float32), strict=True)


def test_a_second_fit_gives_the_same_scores():
    texts, targets_NC = topic_rows([90, 90, 90])
    assert_array_equal(fit(texts, targets_NC).scores(texts), fit(texts, targets_NC).scores(texts))


def test_the_arrays_keep_to_the_budget(monkeypatch):
    monkeypatch.setattr(training, "BYTE_BUDGET", 2000)
    assert 1900 < sum(array.nbytes for array in fit(*topic_rows([30, 30, 30])).arrays().values()) <= 2000


def test_targets_must_match_the_texts():
    with pytest.raises(DataError, match="2 texts"):
        fit(["a", "b"], np.eye(3, dtype=bool))


@pytest.mark.parametrize("damage", [lambda array: None, lambda array: array[1:], np.float64])
def test_a_missing_short_or_mistyped_array_is_refused(model, damage):
    for arrays in stored_arrays(model), folder.load(FIXTURES / "format-1/classifier").extras:
        for name, array in arrays.items():
            if (name, model.weights.is_dense) != (f"{PREFIX}bias", False):  # Its predictor checks that.
                with pytest.raises(ModelError, match="damaged"):
                    first_tier_from(arrays | {name: damage(array)})


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("format", 3, "format 3"),
        ("hashes", 0, "repeated hash"),
        ("idf", 0, "IDF"),
        ("lead", -1, "lead"),
        ("scales", np.nan, "finite"),
        ("labels", MANY, "out of range"),
        ("bounds", 10**9, "out of range"),
    ],
)
@pytest.mark.parametrize("model", ["sparse"], indirect=True)
def test_impossible_values_are_refused(model, name, value, cause):
    arrays = stored_arrays(model)
    with pytest.raises(ModelError, match=cause):
        first_tier_from(arrays | {PREFIX + name: np.full_like(arrays[PREFIX + name], value)})


def test_summing_a_label_s_rows_makes_no_copy_of_all_the_rows():
    rng = np.random.default_rng(0)
    texts = [" ".join(words) for words in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (4000, 40))]
    fitting = WordTraining(texts, np.eye(2)[rng.integers(2, size=len(texts))], seed=0)
    amounts = csr_array((np.ones(2, np.float32), np.arange(2), np.minimum(np.arange(len(texts) + 1), 2)))
    tracemalloc.start()
    try:
        assert sum(sums.nnz for _, sums in fitting._sums(amounts)) > 0
        assert tracemalloc.get_traced_memory()[1] < fitting._windows.indices.nbytes
    finally:
        tracemalloc.stop()
