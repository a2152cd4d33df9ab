"""Learning from a teacher's probabilities, and being scored against its answers."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import amxsmall
from amxsmall import Classifier, Extractor
from amxsmall.cli.main import main
from amxsmall.errors import DataError
from amxsmall.model.chunks import Chunks
from amxsmall.rows.options import ReadOptions
from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.classification.soft_labels import soft_targets
from amxsmall.tasks.examples import Fields, read_examples
from amxsmall.tasks.lexical.early_exit import network_scores
from amxsmall.tasks.lexical.training import WordTraining
from amxsmall.tasks.shared.estimator import predictor_of
from tests.tiny import SPANS, TEXTS

CHANCES = {"card": 0.98, "parcel": 0.7, "refund": 0.3, "password": 0.02}
WORDS = list(CHANCES) * 40
FILLED = [
    " ".join([word, *np.random.default_rng(n).choice(["my", "the", "is", "on"], 3)])
    for n, word in enumerate(WORDS)
]
P_N = np.array([CHANCES[word] for word in WORDS])
ROWS = [
    {
        "text": text,
        "label": "yes" if p > 0.5 else "no",
        "probabilities": {"yes": p, "no": round(1 - p, 2)},
        "origin": "model-labelled",
        "teacher": "big/model",
    }
    for text, p in zip(FILLED, P_N.tolist(), strict=True)
]


def by_word(values_N):
    return values_N.reshape(-1, len(CHANCES)).mean(axis=0)


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def test_the_ngrams_learn_how_sure_the_teacher_was():
    scores_N = WordTraining(FILLED, P_N[:, None], seed=0).learn().scores(FILLED)[:, 0]
    assert_allclose((by_word(scores_N) + 1) / 2, list(CHANCES.values()), atol=0.05)


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_network_learns_how_sure_the_teacher_was(tiny_start, multi_label):
    labels = [["yes"] * (row["label"] == "yes") if multi_label else row["label"] for row in ROWS]
    model = Classifier(start=tiny_start, epochs=15, learning_rate=0.01)
    predictor = predictor_of(model.fit(FILLED, labels, probabilities=[row["probabilities"] for row in ROWS]))
    tokenizer = predictor.stored.tokenizer
    logits_NC = network_scores(
        predictor.network("fp32"), Chunks(tokenizer.encode(FILLED), tokenizer.start_id)
    )
    assert_allclose(
        by_word(predictor.labels.probabilities(logits_NC)[:, -1]), list(CHANCES.values()), atol=0.1
    )


@pytest.mark.parametrize(
    ("chances", "expected"),
    [
        ({"a": 0.6, "b": 0.3, "c": 0.1}, [0.6, 0.3, 0.1]),
        ([0.6, 0.3, 0.1], [0.6, 0.3, 0.1]),
        ({"a": 0.6, "b": 0.2, "c": 0, "never chosen": 0.2}, [0.75, 0.25, 0]),
        ({"a": 0.1, "b": 0.9}, [1, 0, 0]),  # Someone corrected the label.
        ({"b": 0.9}, [1, 0, 0]),
        ({"other": 1}, [1, 0, 0]),
        (None, [1, 0, 0]),
    ],
)
def test_the_target_of_a_row_labelled_a(chances, expected):
    found = soft_targets(Labels(list("abc"), False), csr_array([[True, False, False]]), [chances]).toarray()
    assert_allclose(found, [expected], atol=1e-6)


def test_one_of_several_labels_may_be_corrected():
    found = soft_targets(
        Labels(list("abc"), True), csr_array([[True, True, False]]), [[0.8, 0.1, 0.4]]
    ).toarray()
    assert_allclose(found, [[0.8, 1, 0.4]], atol=1e-6)


def test_probabilities_are_read_from_every_format(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    files = [write(tmp_path / "a.jsonl", ROWS), str(tmp_path / "a.parquet")]
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), files[1])
    for spell in json.dumps, repr:
        files.append(str(tmp_path / f"{spell.__name__}.csv"))
        with open(files[-1], "w", newline="") as file:
            writer = csv.DictWriter(file, ROWS[0])
            writer.writeheader()
            writer.writerows(row | {"probabilities": spell(row["probabilities"])} for row in ROWS)
    for file in files:
        examples = read_examples([file], ReadOptions(), Fields(), Fields())
        assert examples.fit_arguments == {
            "probabilities": [pytest.approx(row["probabilities"]) for row in ROWS]
        }
        assert examples.teacher == "big/model"


@pytest.mark.parametrize("bad", [{"yes": 70}, {"yes": "high"}, [0.3, 0.7]])
def test_what_is_no_probability_is_named_by_its_line_and_left_unused(tmp_path, caplog, bad):
    file = write(tmp_path / "a.jsonl", [ROWS[0], ROWS[1] | {"probabilities": bad}])
    examples = read_examples([file], ReadOptions(), Fields(), Fields())
    assert examples.fit_arguments == {"probabilities": [pytest.approx(ROWS[0]["probabilities"]), None]}
    assert "a.jsonl:2: " in caplog.text


def test_a_bad_probability_from_python_is_refused():
    with pytest.raises(DataError, match=r"probabilities\[1\]: the probability of 'b' is 70"):
        Classifier().fit(["x", "y"], ["a", "b"], probabilities=[None, {"b": 70}])


def test_train_uses_them_and_eval_calls_its_score_agreement(tiny_start, tmp_path, capsys):
    def call(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    rows, folder = write(tmp_path / "a.jsonl", ROWS), tmp_path / "m"
    said = "Agreement with the teacher, big/model: 1.000"
    assert said in call("train", rows, "-o", folder, "--from", tiny_start, "--epochs", 2)
    model = Classifier(start=tiny_start, epochs=2)
    model.fit(FILLED, [row["label"] for row in ROWS], probabilities=np.stack([1 - P_N, P_N], axis=1).round(2))
    assert_array_equal(amxsmall.load(folder).predict_proba(FILLED), model.predict_proba(FILLED))
    assert said in call("eval", folder, rows)
    scores = json.loads(call("eval", folder, rows, "--json"))
    assert (scores["agreement"], scores["teacher"]) == (scores["accuracy"], "big/model")
    mixed = write(tmp_path / "b.jsonl", [*ROWS, {"text": "card", "label": "yes"}])
    assert "agreement" not in call("eval", folder, mixed, "--json")


def test_a_span_counts_for_as_much_as_the_teacher_was_sure_of_it(tiny_start, tmp_path):
    """Every text comes twice, and the two disagree about each span's label."""
    rows = [
        {"text": text, "spans": [span | {"label": label, "confidence": p} for span in spans]}
        for label, p in (("doubted", 0.2), ("sure", 0.9))
        for text, spans in zip(TEXTS[:40], SPANS, strict=False)
    ]
    examples = read_examples([write(tmp_path / "a.jsonl", rows)], ReadOptions(), Fields(), Fields())
    model = Extractor(start=tiny_start, epochs=40, learning_rate=0.01)
    model.fit(examples.texts, examples.answers, validation=(examples.texts[40:], examples.answers[40:]))
    found = [span["label"] for spans in model.predict(TEXTS[:40]) for span in spans]
    assert len(found) > 20
    assert set(found) == {"sure"}
