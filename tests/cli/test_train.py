"""`train`, `eval` and `info`, on files."""

import copy
import csv
import json

import pytest

import amxsmall
from amxsmall.cli.main import build_parser, main
from tests.tiny import LABELS, ROWS, TEXTS, TICKETS


@pytest.fixture
def call(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, err = capsys.readouterr()
        return err.splitlines()[-1] if status else json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def train(call, tiny_start):
    return lambda *arguments, **kw: call(
        "train", "-o", "m", "--from", tiny_start, "--epochs", 2, *arguments, **kw
    )


def write_jsonl(name, rows):
    with open(name, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return name


def write_csv(name, rows, encoding="utf-8", **dialect):
    with open(name, "w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return name


def test_train_eval_run_and_info_agree(train, call):
    figures = train(TICKETS, "--json")
    assert (figures["task"], figures["rows"]) == ("classification", 120)
    assert figures["tokens_per_second"] == pytest.approx(figures["tokens"] / figures["seconds"])
    scores = call("eval", "m", TICKETS, "--json")
    call("run", "m", TICKETS, "-o", "out.jsonl", "--workers", 1)
    with open("out.jsonl") as file:
        right = [row["label"] == row["predicted_label"] for row in map(json.loads, file)]
    assert scores["accuracy"] == sum(right) / 120 > 0.9
    shown = call("eval", "m", write_jsonl("odd.jsonl", [{"text": TEXTS[0], "label": "other"}]))
    assert f"other -> {LABELS[0]}" in shown
    assert "coverage" in shown
    described = call("info", "m", "--json")
    assert described["labels"] == sorted(set(LABELS))
    assert described["stored_parameters"] > described["body_parameters"] > 0


def test_spans_train_an_extractor_from_json_or_a_table(train, call):
    assert (
        train(write_jsonl("a.jsonl", [{"text": r["text"], "spans": r["spans"]} for r in ROWS]), "--json")[
            "task"
        ]
        == "extraction"
    )
    expected = amxsmall.load("m").certainty(TEXTS).tolist()
    for spell in json.dumps, repr:
        train(write_csv("a.csv", [("text", "spans"), *((r["text"], spell(r["spans"])) for r in ROWS)]))
        assert amxsmall.load("m").certainty(TEXTS).tolist() == expected
    assert {"f1", "precision", "recall"} < call("eval", "m", TICKETS, "--json").keys()


def test_a_spreadsheet_gives_the_model_that_clean_json_gives(train):
    numbers = [sorted(set(LABELS)).index(label) for label in LABELS]
    train(write_jsonl("a.jsonl", [{"text": t, "label": n} for t, n in zip(TEXTS, numbers, strict=True)]))
    expected = amxsmall.load("m").predict_proba(TEXTS).tolist()
    rows = [
        ("Tickets",),
        (),
        (" Text", "LABEL "),
        *((t, f"{n} ") for t, n in zip(TEXTS, numbers, strict=True)),
    ]
    train(write_csv("a.csv", rows, "utf-8-sig", delimiter=";"))
    assert amxsmall.load("m").classes_.tolist() == list("01234")
    assert amxsmall.load("m").predict_proba(TEXTS).tolist() == expected


def test_later_commands_remember_the_fields(train, call):
    rows = write_csv(
        "a.csv", [("note", "kind", "text"), *((t, k, "-") for t, k in zip(TEXTS, LABELS, strict=True))]
    )
    assert "'note', 'kind'" in train(rows, status=1)
    assert (
        train(rows, "--text", "note", "--label", "kind", "--validation", rows, "--json")["validation"]["rows"]
        == 120
    )
    assert call("eval", "m", rows, "--json")["accuracy"] > 0.9


def test_lists_of_labels_go_through_every_output(train, call):
    pytest.importorskip("pyarrow")
    rows = write_jsonl(
        "a.jsonl", [{"text": r["text"], "labels": [s["label"] for s in r["spans"]]} for r in ROWS]
    )
    train(rows)
    scores = call("eval", "m", rows, "--json")
    assert scores["micro_f1"] > 0.8
    floor = scores["coverage"][-1]["min_confidence"]
    for out in "out.csv", "out.parquet", "out.jsonl":
        figures = call(
            "run", "m", rows, "-o", out, "--workers", 1, "--min-confidence", floor, "--top-k", 2, "--json"
        )
        assert figures["rows"] == 120
    with open("out.jsonl") as file:
        assert {type(json.loads(line)["predicted_label"]) for line in file} == {list, type(None)}


def test_a_model_with_numbers_for_labels_is_scored_on_their_text(call, tiny_start):
    flags = [label == "billing" for label in LABELS]
    amxsmall.Classifier(start=tiny_start, epochs=1).fit(TEXTS, flags).save("m")
    rows = write_csv("a.csv", [("text", "label"), *zip(TEXTS, flags, strict=True)])
    assert call("eval", "m", rows, "--json")["accuracy"] > 0.9


GOOD = '{"text": "a", "label": "x"}\n'
OTHER = '{"text": "b", "label": "y"}\n'


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "in.jsonl"),
        ("", [], "in.jsonl: no rows"),
        (GOOD * 2, [], "in.jsonl: Every row has the label 'x'"),
        (GOOD, ["--label", "nope"], "no field 'nope'"),
        (GOOD + "{oops\n", [], "in.jsonl:2"),
        (GOOD + '{"text": "b"}\n', [], "in.jsonl:2: 'label' is empty"),
        (GOOD + '{"label": "y"}\n', [], "in.jsonl:2: no text"),
        (GOOD + '{"text": "b", "label": {"a": 1}}\n', [], "in.jsonl:2: a label must be"),
        ('{"text": "a", "spans": [{"start": 0, "end": 5, "label": "x"}]}', [], "in.jsonl:1: the span [0, 5)"),
        (GOOD + OTHER, ["--learning-rate", "1e30"], "NaN"),
        (GOOD + OTHER, ["--from", "nowhere"], "nowhere: no such model"),
    ],
)
def test_bad_input_gives_one_line_and_keeps_the_old_model(
    train, classifier, tmp_path, content, flags, message
):
    classifier.save("m")
    before = {path: path.read_bytes() for path in (tmp_path / "m").iterdir()}
    if content is not None:
        (tmp_path / "in.jsonl").write_text(content)
    line = train("in.jsonl", *flags, status=1)
    assert line.startswith("amxsmall: ")
    assert message in line
    assert {path: path.read_bytes() for path in (tmp_path / "m").iterdir()} == before


def test_base_is_an_encoder(call):
    assert call("info", "base", "--json")["task"] == "encoder"


def test_what_run_wrote_can_be_scored_and_learnt(train, call):
    train(
        write_csv("a.csv", [("text", "label"), *((t, f"+{k}") for t, k in zip(TEXTS, LABELS, strict=True))])
    )
    expected = amxsmall.load("m").classes_.tolist()
    call("run", "m", "a.csv", "-o", "out.csv", "--workers", 1)
    assert call("eval", "m", "out.csv", "--label", "predicted_label", "--json")["accuracy"] == 1
    train("out.csv", "--label", "predicted_label")
    assert amxsmall.load("m").classes_.tolist() == expected


def test_running_out_of_memory_is_one_line(train, monkeypatch):
    def too_large(*_, **__):
        raise MemoryError("Unable to allocate 90 GiB")

    monkeypatch.setattr(amxsmall.Classifier, "fit", too_large)
    assert train(TICKETS, status=1) == "amxsmall: out of memory. Unable to allocate 90 GiB"


def test_text_fields_are_joined_and_remembered(train, call):
    halves = [(text[:20], text[20:]) for text in TEXTS]
    rows = [{"title": a, "body": b, "label": k} for (a, b), k in zip(halves, LABELS, strict=True)]
    train(
        write_jsonl("a.jsonl", [{"text": f"{x['title']}\n\n{x['body']}", "label": x["label"]} for x in rows])
    )
    expected = call("eval", "m", "a.jsonl", "--json")
    train(write_jsonl("b.jsonl", rows), "--text", "title", "--text", "body")
    assert amxsmall.load("m").text_field == ["title", "body"]
    assert call("eval", "m", "b.jsonl", "--json") == expected


def test_a_flag_that_names_one_thing_refuses_two(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", str(TICKETS), "-o", "m", "--task", "labels", "--task", "spans"])
    assert "takes one value" in capsys.readouterr().err


def test_a_setting_that_is_overridden_is_reported(capsys):
    flags = "--seed 1 --epochs 2 --seed 3 --epochs 2"
    args = build_parser().parse_args(["train", "a.csv", "-o", "m", *flags.split()])
    assert args.seed == 3
    assert capsys.readouterr().err == "--seed takes one value, so 3 replaces 1.\n"


def test_the_task_may_be_named(train):
    assert train(TICKETS, "--task", "spans", "--json")["task"] == "extraction"
    assert "holds spans" in train(TICKETS, "--task", "labels", "--label", "spans", status=1)


def test_eval_keeps_to_the_saved_options_unless_told(call, classifier):
    copy.copy(classifier).set_params(cascade=False, precision="fp32").save("exact")
    classifier.save("usual")
    exact = call("eval", "usual", TICKETS, "--no-cascade", "--precision", "fp32", "--json")
    assert call("eval", "exact", TICKETS, "--json") == exact != call("eval", "usual", TICKETS, "--json")
    assert call("eval", "exact", TICKETS, "--precision", "int8", "--json") != exact


def test_eval_reports_a_flag_that_does_not_apply(call, extractor, caplog):
    extractor.save("m")
    call("eval", "m", TICKETS, "--no-cascade", "--question-field", "q")
    assert "--no-cascade has no effect" in caplog.text
    assert "--question-field has no effect" in caplog.text
    assert "no label 'a'" in call("eval", "m", TICKETS, "--labels", "a,b", status=2)
