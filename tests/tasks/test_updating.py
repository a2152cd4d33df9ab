"""An update learns its rows, and keeps what the model knew, or is refused."""

import json
import shutil
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

import amxsmall
from amxsmall import Classifier, Extractor, Scorer
from amxsmall.cli.main import main
from amxsmall.errors import DataError, UsageError
from amxsmall.model import folder
from amxsmall.tasks.classification.update import LabelUpdate
from amxsmall.tasks.extraction import update as span_update
from amxsmall.tasks.lexical import updating
from amxsmall.tasks.shared.estimator import predictor_of
from tests import tiny

COUNTS = Counter(word for text in tiny.TEXTS for word in text.split() if word.isalpha() and word.islower())
WORDS = [word for word, _ in COUNTS.most_common(44)]
FILLERS = WORDS[:12]
KEYWORDS = {label: WORDS[12 + 4 * at : 16 + 4 * at] for at, label in enumerate("abcdefgh")}
OLD = "abcefgh"  # The label that comes later is sorted among them.


def rows(labels, count, seed, words=KEYWORDS):
    rng, names = np.random.default_rng(seed), list(labels) * count
    drawn = ([*rng.choice(FILLERS, 5), *rng.choice(words[name], 2)] for name in names)
    return [" ".join(rng.permutation(row)) for row in drawn], names


def as_spans(texts, labels):
    def spans(text):
        words = text.split()
        starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
        found = ((at, word, x) for at, word in zip(starts, words, strict=False) for x in labels)
        return [(at, at + len(word), label) for at, word, label in found if word in KEYWORDS[label]]

    return texts, list(map(spans, texts))


def as_lists(texts, labels):
    return texts, [[label] for label in labels]


def as_scores(texts, labels):
    return texts, [100.0 + 10 * "abcdefgh".index(label) for label in labels]


@pytest.fixture(autouse=True)
def brief_rehearsals(monkeypatch):
    monkeypatch.setattr(updating, "MOST_REHEARSED", 800)
    monkeypatch.setattr(span_update, "SEARCHED", 400)


@pytest.fixture(scope="module")
def first(tiny_start, tmp_path_factory):
    place, train = tmp_path_factory.mktemp("first"), rows(OLD, 40, 0)
    settings = {"start": tiny_start, "epochs": 8, "learning_rate": 0.01}
    Classifier(**settings).fit(*train).save(place / "labels")
    Classifier(**settings).fit(*as_lists(*train)).save(place / "lists")
    Scorer(**settings).fit(*as_scores(*train)).save(place / "scores")
    Extractor(**settings).fit(*as_spans(train[0], "ace")).save(place / "spans")
    return place


@pytest.mark.parametrize(("start", "form"), [("labels", lambda *columns: columns), ("lists", as_lists)])
def test_updates_in_a_row_add_labels_and_keep_the_others_in_both_tiers(first, start, form, tmp_path):
    earlier, others = amxsmall.load(first / start), form(*rows("cefgh", 20, 1))
    model = Classifier(start=first / start).fit(*form(*rows("ad", 12, 2)))
    assert model.training_.update["added_labels"] == ["d"]
    assert model.training_.update["labels_without_rows"] == list("bcefgh")
    for seed, labels in enumerate(["ab", "b"]):
        model.save(tmp_path / "m")
        model = Classifier(start=tmp_path / "m").fit(*form(*rows(labels, 12, 3 + seed)))
    assert model.classes_.tolist() == list("abcdefgh")
    assert predictor_of(model).stacking == predictor_of(earlier).stacking
    for effort in "low", "high":
        before, after = (x.set_params(effort=effort).evaluate(*others) for x in (earlier, model))
        assert after["accuracy"] > before["accuracy"] - 0.02 > 0.9
        assert after["calibration_error"] < before["calibration_error"] + 0.03
    assert model.score(*form(*rows("d", 40, 5))) > 0.6
    assert np.mean(model.novelty(rows("d", 40, 5)[0]) > 0.95) < 0.3


def test_an_update_teaches_new_words_and_stores_no_text(first, tmp_path):
    words = {"a": ["zebrawood", "quagga"], "b": ["xylophone", "jujube"]}
    new, test = rows("ab", 12, 0, words), rows("ab", 20, 1, words)
    model = Classifier(start=first / "labels").fit(*new)
    assert model.score(*test) > 0.9 > 0.6 > amxsmall.load(first / "labels").score(*test)
    model.save(tmp_path / "m")
    assert not any(b"zebrawood" in file.read_bytes() for file in (tmp_path / "m").iterdir())
    features = [len(folder.load(x).extras["ngrams.hashes"]) for x in (first / "labels", tmp_path / "m")]
    assert features[0] < features[1] < features[0] + 24 * 10


def test_rows_that_would_take_over_another_label_are_refused(first):
    texts, _ = rows("a", 60, 1)
    model = Classifier(start=first / "labels")
    for label in "b", "renamed":
        with pytest.raises(DataError, match=r"'a'.*Train on all the rows"):
            model.fit(texts, [label] * 60)
    assert not hasattr(model, "classes_")


def test_rows_that_spoil_the_validation_score_are_refused(first):
    model = Classifier(start=first / "labels", update=True)
    with pytest.raises(DataError, match=r"validation score would go from (0\.9|1)\S+ to 0\.[0-7]"):
        model.fit(rows("ab", 30, 1)[0], ["b", "a"] * 30, validation=rows("ab", 20, 2))


def test_a_little_forgetting_of_every_label_is_refused(first, monkeypatch):
    monkeypatch.setattr(LabelUpdate, "forgetting", lambda *_: dict.fromkeys(OLD, 0.05))
    with pytest.raises(DataError, match="about 5% of its other answers would change"):
        Classifier(start=first / "labels").fit(*rows("ab", 12, 1))


def test_the_validation_score_is_of_a_model_that_has_not_learnt_those_rows(first):
    """Each row has a word of its own, so it can only be remembered."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("bdfgkmpqvxz"), 8)) for _ in range(200)]
    training = Classifier(start=first / "labels").fit([f"{x} {x}" for x in words], ["a", "b"] * 100).training_
    assert training.update["rows_after"] > 0.95 > 0.75 > training.validation["accuracy"]


def test_ample_rows_train_the_whole_network_on_from_its_head_and_words(first, tmp_path):
    words = KEYWORDS | {"a": ["zebrawood", "quagga"]}
    model = Classifier(start=first / "labels", epochs=1).fit(*rows("abcdefgh", 20, 1, words))
    assert model.training_.epochs == 1 and model.training_.update["added_labels"] == ["d"]
    for effort in "low", "high":  # No new row has the old words of this label.
        assert model.set_params(effort=effort).score(*rows("a", 40, 2)) > 0.8
    model.save(tmp_path / "m")  # It has now learnt more, so as many rows again are few.
    assert Classifier(start=tmp_path / "m").fit(*rows("abcdefgh", 20, 3)).training_.epochs == 0


def test_hundreds_of_labels_are_kept_and_added_to(tiny_start, tmp_path):
    pairs = [f"{a} {b}" for a, b in combinations(WORDS[12:], 2)][:300]
    texts = [f"{pair} {filler}" for filler in FILLERS[:4] for pair in pairs]
    earlier = Classifier(start=tiny_start, epochs=1).fit(texts, pairs * 4)
    earlier.save(tmp_path / "m")
    new = [f"zebrawood {word}" for word in WORDS[:24]]
    model = Classifier(start=tmp_path / "m").fit(new, ["new"] * 24)
    assert model.score(texts, pairs * 4) > earlier.score(texts, pairs * 4) - 0.02 > 0.8
    assert model.predict(["my zebrawood is on it"]) == "new"


def test_a_matrix_of_labels_stays_one_and_an_extractor_keeps_its_patterns(first, tiny_start, tmp_path):
    def matrix(texts, labels):
        return texts, np.array([[label == name for name in "abc"] for label in labels], int)

    Classifier(start=tiny_start, epochs=2).fit(*matrix(*rows("abc", 40, 0))).save(tmp_path / "m")
    model = Classifier(start=tmp_path / "m").fit(*matrix(*rows("a", 12, 1)), sample_weight=range(12))
    texts, true = matrix(*rows("abc", 10, 2))
    assert np.mean(model.predict(texts) == true) > 0.95

    amxsmall.load(first / "spans").set_params(patterns={"code": r"\d+"}).save(tmp_path / "e")
    lines = (
        json.dumps({"text": x, "spans": y}) for x, y in zip(*as_spans(rows("a", 12, 1)[0], "a"), strict=True)
    )
    (tmp_path / "new.jsonl").write_text("\n".join(lines))
    assert (
        main(["train", str(tmp_path / "new.jsonl"), "--from", str(tmp_path / "e"), "-o", str(tmp_path / "e")])
        == 0
    )
    assert amxsmall.load(tmp_path / "e").classes_.tolist() == ["a", "c", "code", "e"]


def test_ample_rows_go_on_from_an_extractors_head_and_a_scorers_scale(first):
    texts, labels = rows("acde", 250, 1)
    settings = {"epochs": 1, "learning_rate": 1e-6}  # So only what it starts from can score.
    extractor = Extractor(start=first / "spans", **settings).fit(*as_spans(texts, "acde"))
    assert extractor.classes_.tolist() == list("acde") and extractor.score(*as_spans(texts, "ace")) > 0.9
    scorer = Scorer(start=first / "scores", **settings).fit(*as_scores(texts, labels))
    assert scorer.training_.epochs == 1 and scorer.score(*as_scores(*rows(OLD, 10, 2))) > 0.6


def test_another_task_takes_only_the_network_unless_an_update_is_asked_for(first, tmp_path, caplog):
    texts, labels = rows("ad", 12, 1)
    capitals = ["X" if label == "d" else "A!" for label in labels]

    def classes(y, start="labels", **settings):
        return Classifier(start=first / start, epochs=1, **settings).fit(texts, y).classes_.tolist()

    assert classes(capitals) == ["A!", "X"] and "--update" in caplog.text
    assert classes(labels, update=False) == classes(labels, "spans") == classes(labels, "lists") == ["a", "d"]
    assert classes([label == "a" for label in labels]) == [False, True]
    assert classes([["a", "d"] if label == "a" else [] for label in labels]) == ["a", "d"]
    assert classes(["X"] * 12 + ["a"] * 12, "lists", update=False) == ["X", "a"]
    assert classes(["X" if label == "d" else "A" for label in labels]) == ["X", *OLD]
    with pytest.raises(DataError, match="one label a row"):
        classes([["a", "d"]] * 24, update=True)
    with pytest.raises(UsageError, match="is for extraction"):
        classes(labels, "spans", update=True)


def test_numbered_labels_are_the_same_labels_only_if_the_model_knows_them(tiny_start, tmp_path):
    texts, labels = rows("abc", 40, 0)
    numbers = ["abc".index(label) for label in labels]
    Classifier(start=tiny_start, epochs=2).fit(texts, numbers).save(tmp_path / "m")
    model = Classifier(start=tmp_path / "m", epochs=1)
    assert model.fit(rows("ab", 12, 1)[0], [0, 1] * 12).classes_.tolist() == [0, 1, 2]
    assert model.fit(rows("aabb", 6, 1)[0], [0, 1] * 12).classes_.tolist() == [0, 1]


def test_a_scorer_keeps_its_scale(first):
    earlier, others = amxsmall.load(first / "scores"), as_scores(*rows("abcefg", 20, 1))
    texts, _ = rows("h", 24, 2, {"h": ["zebrawood", "quagga"]})
    model = Scorer(start=first / "scores").fit(texts, [170] * 24)
    assert predictor_of(model).scale == predictor_of(earlier).scale
    assert model.score(*others) > earlier.score(*others) - 0.02 > 0.8
    assert model.predict(texts).mean() > 160 > 150 > earlier.predict(texts).mean()
    with pytest.raises(DataError, match="far off its scale"):
        Scorer(start=first / "scores", update=True).fit(texts, [1, 5] * 12)


def test_an_extractor_keeps_the_labels_that_the_rows_do_not_mark(first):
    new, test = as_spans(rows("adcd", 6, 1)[0], "ad"), as_spans(rows("acde", 20, 2)[0], "acde")
    model = Extractor(start=first / "spans", learning_rate=0.005).fit(*new)
    assert [x["label"] for x in model.evaluate(*test)["labels"] if x["f1"] > 0.9] == list("acde")
    assert {x["label"] for x in model.training_.validation["labels"]} <= {"a", "d"}
    only_new = as_spans(new[0], "d")
    assert Extractor(start=first / "spans", epochs=1).fit(*only_new).classes_.tolist() == ["d"]


def test_an_extractor_that_finds_only_some_labels_finds_a_new_one_too(first, tmp_path):
    place, new = str(tmp_path / "e"), tmp_path / "new.jsonl"
    amxsmall.load(first / "spans").set_params(labels=["a"]).save(place)
    columns = as_spans(rows("ad", 12, 1)[0], "ad")
    new.write_text("\n".join(json.dumps({"text": x, "spans": y}) for x, y in zip(*columns, strict=True)))
    assert main(["train", str(new), "--from", place, "-o", place, "--learning-rate", "0.005"]) == 0
    assert amxsmall.load(place).labels == ["a", "d"]


@pytest.mark.parametrize("name", ["classifier", "multi-label"])
def test_a_classifier_of_format_1_is_updated(name, tmp_path):
    start = tiny.FIXTURES / "format-1" / name
    earlier, texts = amxsmall.load(start), [f"Praise to you, and thanks for {word}" for word in WORDS[:24]]
    Classifier(start=start).fit(texts, [["aa"] if name == "multi-label" else "aa"] * 24).save(tmp_path / "m")
    model = amxsmall.load(tmp_path / "m")
    assert model.classes_.tolist() == ["aa", *earlier.classes_]
    assert model.predict_proba([f"Praise to you, and thanks for {x}" for x in WORDS[24:]])[:, 0].mean() > 0.5
    true = [[x["label"] for x in spans] for spans in tiny.SPANS] if name == "multi-label" else tiny.LABELS
    assert model.score(tiny.TEXTS, true) > earlier.score(tiny.TEXTS, true) - 0.03  # It has many near ties.


def test_train_updates_in_place_and_says_what_its_score_covers(first, tmp_path, monkeypatch, capsys):
    def train(columns, *flags, status=0):
        lines = (json.dumps({"text": text, "label": label}) for text, label in zip(*columns, strict=True))
        (tmp_path / "new.jsonl").write_text("\n".join(lines))
        assert main(["train", "new.jsonl", "--from", "up", "-o", "up", *flags]) == status
        return "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    amxsmall.load(first / "labels").set_params(effort="high").save("up")
    fingerprint = folder.fingerprint("up")
    assert "Train on all the rows" in train((rows("a", 60, 1)[0], ["b"] * 60), status=1)
    assert folder.fingerprint("up") == fingerprint

    said = train(rows("yz", 12, 1, {"y": ["zebrawood"], "z": ["quagga"]}))
    assert "Labels kept: 7. Added: y, z." in said and "have 2 of the 9 labels" in said
    assert "2 rows: accuracy 1.000 (95% interval 0.158 to 1.000)" in said
    assert amxsmall.load("up").effort == "high" and amxsmall.load("up").score(*rows(OLD, 10, 2)) > 0.95
    train(rows("ab", 12, 1), "--no-update", "--epochs", "1")
    assert amxsmall.load("up").classes_.tolist() == ["a", "b"]

    shutil.copytree(first / "scores", "up", dirs_exist_ok=True)
    scorer = amxsmall.load("up")
    scorer.label_field = "label"
    scorer.save("up")
    assert "--task" in train(as_scores(*rows("ab", 12, 1)), status=2)
    assert "mean absolute error went from" in train(as_scores(*rows("ab", 12, 1)), "--update")
