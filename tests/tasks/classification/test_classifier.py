import copy
import pickle
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix

import amxsmall
from amxsmall import Classifier
from amxsmall.errors import DataError, NotFittedError, TrainingError, UsageError
from amxsmall.model import folder
from amxsmall.tasks.classification.labels import name_as_words
from amxsmall.tasks.lexical.early_exit import network_scores
from amxsmall.tasks.shared import fine_tuning
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.estimator import predictor_of
from amxsmall.tasks.shared.starting import choose_start
from tests.tiny import LABELS, TEXTS, usual_examples

texts = st.lists(st.sampled_from([*TEXTS, "", " ".join(TEXTS)]) | st.text(), max_size=8)
options = st.builds(PredictionOptions, st.sampled_from(["fp32", "int8"]), st.booleans(), top_k=st.just(3))


@pytest.fixture
def quick(tiny_start):
    return Classifier(start=tiny_start, epochs=2)


def word_order_rows(count, seed):
    """The label is which of two words comes first. They are never adjacent, so n-grams cannot tell."""
    rng = np.random.default_rng(seed)
    firsts = rng.choice(["card", "parcel"], count).tolist()
    fill = [" ".join(rng.choice(["the", "my", "is", "on", "it", "to", "for"], 6)).split() for _ in firsts]
    other = {"card": "parcel", "parcel": "card"}
    rows = [" ".join([f[0], a, f[1], other[a], *f[2:]]) for a, f in zip(firsts, fill, strict=True)]
    return rows, firsts


def test_it_learns_its_rows(classifier):
    assert classifier.score(TEXTS, LABELS) > 0.95
    assert classifier.classes_.tolist() == sorted(set(LABELS))
    assert classifier.training_.validation["rows"] == 10


def test_the_network_learns_what_ngrams_cannot_and_the_cascade_stays_out_of_its_way(tiny_start):
    model = Classifier(start=tiny_start, epochs=12, learning_rate=0.01).fit(*word_order_rows(600, 0))
    scores = model.evaluate(*word_order_rows(300, 1))
    assert scores["accuracy"] > 0.95
    assert scores["skipped_network"] < 0.1


@given(texts, options)
def test_a_row_does_not_depend_on_its_batch_mates(classifier, texts, options):
    together = predictor_of(classifier).annotate(texts, options)
    alone = [predictor_of(classifier).annotate([text], options) for text in texts]
    assert together.columns == {name: [one.columns[name][0] for one in alone] for name in together.columns}
    assert together.tokens == sum(one.tokens for one in alone)


@usual_examples(10)
@given(st.integers(0, 3000), st.integers(0, 3000))
def test_the_network_reads_every_part_of_a_long_text(classifier, before, after):
    start, network = choose_start(classifier.start, None, [], 0), predictor_of(classifier).network("fp32")
    pair = ["the " * before + word + " my" * after for word in ("card", "parcel")]
    assert not np.array_equal(*network_scores(network, start.chunks(pair)))
    assert (
        predictor_of(classifier).annotate(pair[:1], PredictionOptions(cascade=False)).tokens > before + after
    )


def test_the_cascade_skips_easy_rows_and_can_be_turned_off(classifier):
    on, off = (predictor_of(classifier).annotate(TEXTS, PredictionOptions(cascade=c)) for c in (True, False))
    assert (on.skipped_network > 0, off.skipped_network) == (True, 0)
    assert on.tokens < off.tokens


def test_abstaining_and_ranking(classifier):
    rows = [*TEXTS[:5], "", "zzz"]
    p = classifier.predict_proba(rows)
    assert_allclose(p.sum(axis=1), 1, atol=1e-5)
    floor = round(float(np.median(p.max(axis=1))), 4)
    found = predictor_of(classifier).annotate(rows, PredictionOptions(min_confidence=floor, top_k=99))
    assert sum(found.label_counts.values()) == 4
    for label, confidence, top, p_C in zip(*found.columns.values(), p, strict=True):
        assert label == (classifier.classes_[p_C.argmax()] if confidence >= floor else None)
        assert_allclose([entry["confidence"] for entry in top], np.sort(p_C)[::-1], atol=1e-4)


def test_saving_and_pickling_change_nothing(classifier, tmp_path):
    classifier.save(tmp_path / "m")
    for other in amxsmall.load(tmp_path / "m"), pickle.loads(pickle.dumps(classifier)):
        assert_array_equal(other.predict_proba(TEXTS), classifier.predict_proba(TEXTS))
        assert other.epochs == classifier.epochs


def test_the_seed_decides_the_model(quick):
    first, again, other = (
        quick.set_params(seed=s).fit(TEXTS, LABELS).predict_proba(TEXTS) for s in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "names",
    [
        [10, 2, 33, -4, 5],
        [2**63 + 1, 2**63 + 2, -1, 0, 1],
        [0.5, 1.0, 2.0, 3.0, 4.0],
        ["=1", "é", "a b", "0", ""],
    ],
)
def test_labels_come_back_as_they_were_given(quick, tmp_path, names):
    labels = [names[sorted(set(LABELS)).index(label)] for label in LABELS]
    quick.fit(np.array(TEXTS), np.array(labels, object if names[2] == -1 else None)).save(tmp_path / "m")
    predicted = amxsmall.load(tmp_path / "m").predict(TEXTS).tolist()
    assert np.mean([a == b and type(a) is type(b) for a, b in zip(predicted, labels, strict=True)]) > 0.9


def test_many_labels_a_row(quick):
    rows = [[name for name in ("my", "the", "can") if name in text.lower().split()] for text in TEXTS]
    predicted = quick.fit(TEXTS, rows).predict(TEXTS)
    assert np.mean([set(p) == set(t) for p, t in zip(predicted, rows, strict=True)]) > 0.9
    assert [] in predicted
    matrix = np.array([[name in row for name in ("can", "my", "the")] for row in rows], int)
    assert [
        np.array(["can", "my", "the"])[row == 1].tolist() for row in quick.fit(TEXTS, matrix).predict(TEXTS)
    ] == predicted


def test_a_matrix_of_labels_may_be_sparse_or_plain_lists(quick, classifier):
    matrix = (np.array(LABELS)[:, None] == classifier.classes_).astype(int)
    assert classifier.score(TEXTS, matrix) == classifier.score(TEXTS, LABELS)
    matrix[0] = 0
    expected = quick.fit(TEXTS, matrix).predict(TEXTS)
    for form in matrix.tolist(), csr_matrix(matrix):
        assert_array_equal(quick.fit(TEXTS, form).predict(TEXTS), expected, strict=True)
        assert quick.score(TEXTS, form) == (expected == matrix).all(axis=1).mean()


def test_labels_are_scored_in_another_spelling(quick):
    numbers = [sorted(set(LABELS)).index(label) for label in LABELS]
    quick.fit(TEXTS, list(map(str, numbers)), validation=(TEXTS, [f"{n}.0" for n in numbers]))
    assert quick.score(TEXTS, numbers) == quick.training_.validation["accuracy"] > 0.9


def test_a_wrong_kind_of_argument_is_named(quick, classifier):
    with pytest.raises(UsageError, match="validation must be a pair"):
        quick.fit(TEXTS, LABELS, validation=0.1)
    with pytest.raises(UsageError, match="not by a Classifier"):
        quick.set_params(start=classifier).fit(TEXTS, LABELS)


def test_a_rare_label_is_still_predicted(quick):
    rare = ["my password is lost", "reset my password", "password forgotten"]
    common = [text for text, label in zip(TEXTS, LABELS, strict=True) if label != "account"]
    quick.set_params(epochs=10).fit(rare + common, ["rare"] * 3 + ["common"] * len(common))
    assert quick.predict(["lost password", common[0]]).tolist() == ["rare", "common"]


def test_one_row_a_label_is_enough(quick):
    quick.fit(["red apples", "fast cars"], ["fruit", "motor"])
    assert quick.predict(["apples", "cars"]).tolist() == ["fruit", "motor"]
    assert quick.training_.validation == {}
    assert quick.predict([]).shape == (0,)


def test_training_stops_when_validation_stops_improving(quick, monkeypatch):
    monkeypatch.setattr(fine_tuning, "PATIENCE_STEPS", 0)
    quick.set_params(epochs=200).fit(TEXTS[:60], LABELS[:60], validation=(TEXTS[60:], LABELS[60:]))
    assert quick.training_.epochs < 100
    assert quick.training_.validation["accuracy"] == quick.score(TEXTS[60:], LABELS[60:])


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ([], [], "no rows"),
        (["a", "b"], ["x"], "2 texts but 1"),
        (["a", "b"], ["x", "x"], "Every row has the label 'x'"),
        (["a", "b"], [[], []], "No row has a label"),
        (["a", None], ["x", "y"], r"texts\[1\]"),
        (["a", "b"], ["x", float("nan")], r"labels\[1\]"),
        (["a", "b"], ["x", 1], "strings and some are numbers"),
        (["", " "], ["x", "y"], "Every row has the text ''"),
        ("ab", ["x", "y"], "must be a list"),
    ],
)
def test_bad_rows_are_named(quick, texts, labels, message):
    with pytest.raises(DataError, match=message):
        quick.fit(texts, labels)


@pytest.mark.parametrize(
    "setting",
    [{"epochs": 0}, {"seed": -1}, {"threads": 1.5}, {"precision": "fp4"}, {"preset": "paper"}, {"x": 1}],
)
def test_bad_settings_are_named(quick, setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        quick.set_params(**setting).fit(TEXTS, LABELS)


@pytest.mark.parametrize(("rate", "rows"), [(1e30, 120), (1e7, 8)])  # One step ends before its loss is NaN.
def test_a_training_that_diverges_leaves_no_model(quick, rate, rows):
    with pytest.raises(TrainingError, match="NaN or infinite"):
        quick.set_params(learning_rate=rate, epochs=1).fit(TEXTS[:rows], LABELS[:rows])
    with pytest.raises(NotFittedError):
        quick.predict(["a"])


def test_a_training_that_is_interrupted_leaves_the_old_model(classifier, monkeypatch):
    monkeypatch.setattr(fine_tuning.FineTuning, "learn_last", Mock(side_effect=KeyboardInterrupt))
    model = copy.copy(classifier).set_params(epochs=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(TEXTS, LABELS)
    assert_array_equal(model.predict_proba(TEXTS), classifier.predict_proba(TEXTS))


def test_scikit_learn_can_drive_it(quick):
    pandas, selection = pytest.importorskip("pandas"), pytest.importorskip("sklearn.model_selection")
    from sklearn.base import clone, is_classifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    frame = pandas.DataFrame({"text": TEXTS, "label": pandas.Categorical(LABELS)}, index=range(500, 620))
    assert is_classifier(quick)
    assert clone(quick).get_params() == quick.get_params()
    scores = selection.cross_val_score(quick, frame["text"], frame["label"], cv=2, scoring="f1_macro")
    assert scores.mean() > 0.3  # Chance is 0.2.
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows[["text"]]), quick)
    grid = {"classifier__epochs": [1, 2]}
    search = selection.GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", error_score="raise")
    assert search.fit(frame, frame["label"]).best_estimator_.score(frame, frame["label"]) > 0.9


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("card_arrival", "card arrival"),
        ("CardArrival", "Card Arrival"),
        ("rec.sport.hockey", "rec sport hockey"),
        ("体育", "体育"),
        *((code, "") for code in ("B12", "class_3", "A", "__", 7)),
    ],
)
def test_a_label_s_name_is_read_as_words_unless_it_is_a_code(name, words):
    assert name_as_words(name) == words


def test_with_few_rows_a_label_s_name_is_learnt_but_neither_counted_nor_held_out(quick):
    names = dict(
        zip(sorted(set(LABELS)), ["wombat_qux", "ZebuJig", "fjord", "onyx-kiwi", "yak"], strict=True)
    )
    model = quick.set_params(effort="low").fit(TEXTS, [names[label] for label in LABELS])
    assert model.predict(["wombat qux", "zebu jig", "fjord", "onyx kiwi", "yak"]).tolist() == [
        *names.values()
    ]
    assert (model.training_.rows, model.training_.validation["rows"]) == (len(TEXTS), 10)


def test_with_few_rows_the_network_learns_synonyms_that_no_row_has():
    texts, labels = [f"{n} {word}" for n in range(12) for word in ("dog", "blue")], [0, 1] * 12
    before, model = folder.load("base"), Classifier(epochs=3).fit(texts, labels)
    moved_V = (predictor_of(model).stored.weights["embedding"] != before.weights["embedding"]).any(axis=1)
    near_T, far_T = (before.tokenizer.encode([text]).ids for text in ("dogs puppy red green", "parliament"))
    assert moved_V[near_T].any()
    assert not moved_V[far_T].any()
