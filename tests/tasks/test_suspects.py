import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import amxsmall
from amxsmall.cli.main import main
from amxsmall.tasks import suspects
from tests import tiny

COLOURS = ["red", "green", "blue", "white"]
WRONG = [3, 50, 101, 160]


def rows(count=200):
    """Texts that name their colour among other words."""
    rng, labels = np.random.default_rng(0), np.resize(COLOURS, count).tolist()
    return [
        f"{label} {' '.join(rng.choice(tiny.TEXTS[0].split(), 4))} {n}" for n, label in enumerate(labels)
    ], labels


def spoilt(answers, wrong):
    return [wrong(answer) if row in WRONG else answer for row, answer in enumerate(answers)]


def other(colour):
    return COLOURS[COLOURS.index(colour) - 2]


@pytest.mark.parametrize(
    "form", [str, COLOURS.index, lambda x: sorted([x, "paint"]), lambda x: [x] * (x != "red")]
)
def test_swapped_labels_come_first_with_the_right_suggestion(form, tiny_start):
    texts, labels = rows()
    given = list(map(form, spoilt(labels, other)))
    found = amxsmall.Classifier(start=tiny_start).suspects(texts, given)
    assert sorted((x["row"], x["text"], x["label"], x["suggested_label"]) for x in found) == [
        (row, texts[row], given[row], form(labels[row])) for row in WRONG
    ]
    suspicions = [x["suspicion"] for x in found]
    assert suspicions == sorted(suspicions, reverse=True)
    assert 0.75 < suspicions[-1] <= suspicions[0] <= 1


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_so_do_wrong_scores_even_beside_a_wild_one(unit, tiny_start):
    texts, labels = rows()
    scores = [unit * COLOURS.index(label) for label in spoilt(labels, other)]
    scores[7] = 1e5 * unit
    found = amxsmall.Scorer(start=tiny_start).suspects(texts, scores)[:5]
    assert [found[0]["row"], *sorted(x["row"] for x in found[1:])] == [7, *WRONG]
    for x in found:
        assert x["suggested_score"] / unit == pytest.approx(COLOURS.index(labels[x["row"]]), abs=0.5)


def test_repeats_do_not_vouch_for_each_other_and_a_lone_label_is_no_fault(tiny_start):
    texts, labels = rows()
    texts += ["Red zebra.", "red  zebra", "RED ZEBRA!", "red zebra", "green again", "mauve"]
    labels += ["blue"] * 4 + ["gren", "mauve"]
    found = amxsmall.Classifier(start=tiny_start).suspects(texts, labels)
    assert {x["row"]: x["suggested_label"] for x in found} == dict.fromkeys(range(200, 204), "red") | {
        204: "green"
    }


@pytest.mark.parametrize("form", [str, lambda x: [x]])
def test_a_label_is_not_suspect_for_being_rare(form, tiny_start):
    texts, rng = rows(1000)[0], np.random.default_rng(0)
    labels = [form("rare" if chance < 0.1 else "usual") for chance in rng.random(1000)]
    assert len(amxsmall.Classifier(start=tiny_start).suspects(texts, labels)) < 20


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40), st.integers(2, 5), tiny.seeds)
def test_each_label_is_spread_evenly_over_the_folds(labels, count, seed):
    targets = csr_array(np.eye(4)[labels])
    fold_N = suspects.assign_folds(
        list(map(str, range(len(labels)))), targets, count, np.random.default_rng(seed)
    )
    for label in set(labels):
        assert np.ptp(np.bincount(fold_N[np.array(labels) == label], minlength=count)) <= 1


@pytest.mark.parametrize("texts", [["a", "b"], ["a", "a!"], ["", "b", ""]])
def test_the_fewest_rows_are_no_error(texts, tiny_start):
    for kind in amxsmall.Classifier, amxsmall.Scorer:
        found = kind(start=tiny_start).suspects(texts, [0, 1, 0][: len(texts)])
        assert all(0 <= x["suspicion"] <= 1 for x in found)


def test_a_model_that_has_learnt_the_rows_is_not_asked(classifier, tmp_path):
    classifier.save(tmp_path / "m")
    labels = [*tiny.LABELS[1:5], *tiny.LABELS[4:]]
    found = amxsmall.Classifier(start=tmp_path / "m").suspects(tiny.TEXTS, labels)
    assert found == amxsmall.Classifier(start="base").suspects(tiny.TEXTS, labels) != []


def test_every_row_is_scored_once_in_blocks_that_shrink_with_the_labels(tiny_start, monkeypatch):
    monkeypatch.setattr(suspects, "BLOCK_SCORES", 100)
    texts, targets = rows()[0], np.eye(20)[np.arange(200) % 20]
    blocks = list(suspects.held_out_scores(texts, targets, "one label", tiny_start, 0))
    assert sorted(row for block in blocks for row in block.row_B) == list(range(200))
    assert max(block.words_BC.size for block in blocks) == 120


@pytest.fixture
def train(tiny_start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: main(["train", *line.split(), "--from", str(tiny_start), "--epochs", "1"])


@pytest.mark.parametrize("name", ["s.csv", "m/s.jsonl.gz", "new/s.parquet"])
def test_train_writes_them_with_their_file_and_line(name, train, tiny_start, tmp_path, capsys):
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
    texts, labels = rows()
    texts[3], labels = f'={texts[3]},\n"é"', spoilt(labels, other)
    with open("a.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("body", "kind"), *zip(texts[:100], labels, strict=False)])
    lines = [json.dumps({"body": text, "kind": label}) for text, label in zip(texts, labels, strict=True)]
    (tmp_path / "b.jsonl").write_text("\n".join(lines[100:]))
    assert train(f"a.csv b.jsonl -o m --text body --label kind --suspects {name}") == 0
    assert f"Suspect rows: 4, listed in {name}" in capsys.readouterr().out

    places = {3: ["a.csv", 5], 50: ["a.csv", 53], 101: ["b.jsonl", 2], 160: ["b.jsonl", 61]}
    found = [list(x.values()) for x in amxsmall.Classifier(start=tiny_start).suspects(texts, labels)]
    expected = [
        [*places[row], "'" * (row == 3 and name == "s.csv") + text, *rest] for row, text, *rest in found
    ]
    written = [row.fields for row in amxsmall.read_rows([name])]
    assert " ".join(written[0]) == "source_file source_line text label suggested_label suspicion"
    assert [list(map(str, row.values())) for row in written] == [list(map(str, row)) for row in expected]


def test_with_no_suspects_a_table_still_has_its_header(train, tmp_path):
    (tmp_path / "a.tsv").write_text("\n".join(["text\tlabel", *map("\t".join, zip(*rows(), strict=True))]))
    assert train("a.tsv -o m --suspects s.csv") == 0
    assert (
        tmp_path / "s.csv"
    ).read_text() == "source_file,source_line,text,label,suggested_label,suspicion\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--suspects a.jsonl", "both an input and an output"),
        ("--suspects v.jsonl --validation v.jsonl", "both an input and an output"),
        ("--suspects s.xlsx", "an output is .jsonl"),
        ("--suspects -", "name a local file"),
        ("--suspects .", "name a local file"),
        ("--suspects a.jsonl/s.csv", "cannot write in"),
        (f"--suspects {'s' * 240}.csv", "cannot write in"),
        ("--suspects m.csv", "the model needs that name"),
        ("--suspects s.csv --task spans", "is for labels and scores"),
    ],
)
def test_what_cannot_work_is_refused_before_training(flags, message, train, tmp_path, capsys):
    for name in "a.jsonl", "v.jsonl":
        (tmp_path / name).write_bytes(tiny.TICKETS.read_bytes())
    assert train(f"a.jsonl -o m.csv {flags}") == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "v.jsonl"]
