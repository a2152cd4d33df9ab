import json
import os
import re
import subprocess
from dataclasses import replace

import pytest

from amxsmall.cli.main import main
from amxsmall.stages.models import Model
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.inputs import TEXT
from tests.corpus.stand_in import FirstWord, model, read_jsonl, start, write_corpus
from tests.stages.toys import Finder, Length


@pytest.fixture
def amxsmall_run(tmp_path, monkeypatch, capsys):
    """Runs in `tmp_path` with a stand-in for the model. Returns the status, the output and the messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(
        Model, "load", lambda name: model(FirstWord(roles=(replace(TEXT, trained_on=("words",)),)))
    )
    return lambda line, models="model": (
        main(["run", models, "--workers", "1", *line.split()]),
        *capsys.readouterr(),
    )


def test_the_summary(tmp_path, amxsmall_run):
    (tmp_path / "in.csv").write_text("text,words\nx,a b\nx,c\nx,c d\nx,\n")
    status, out, messages = amxsmall_run("in.csv -o out.csv")
    assert status == 0 and "'words'" in messages
    assert out.startswith("4 rows in") and "25.0% of the rows skipped" in out and "2  c\n" in out
    figures = json.loads(amxsmall_run("in.csv -o out.csv --json --precision fp32")[1])
    expected = {"rows": 4, "rejected": 0, "tokens": 5, "skipped_network": 0.25, "precision": "fp32"}
    assert figures.items() >= (expected | {"label_counts": {"c": 2, "a": 1}}).items()
    assert figures["tokens_per_second"] == 5 / figures["seconds"] and figures["backend"] == "words"


def test_bad_rows_exit_3_or_under_strict_1(tmp_path, amxsmall_run):
    write_corpus(tmp_path / "in.jsonl", 10, bad_every=4)
    status, _, messages = amxsmall_run("in.jsonl -o out.jsonl --strict")
    assert status == 1 and "amxsmall: in.jsonl:4: broken JSON" in messages
    assert os.listdir() == ["in.jsonl"]
    status, out, _ = amxsmall_run("in.jsonl -o out.jsonl --rejects bad.jsonl")
    assert status == 3 and "2 rejected; see bad.jsonl" in out
    assert [reject["line"] for reject in read_jsonl("bad.jsonl")] == [4, 8]
    assert len(read_jsonl("out.jsonl")) == 8


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("absent.csv -o out.csv", 1, "absent.csv: no such file"),
        ("in.csv -o out.csv --text body", 1, "in.csv: no field 'body'. The fields are 'text'"),
        ("in.csv data/other.csv -o out.csv", 1, "data/other.csv: no field 'text'"),
        ("empty.csv -o out.csv", 1, "empty.csv: no rows"),
        ("in.csv -o out.csv --format jsonl", 1, "in.csv:1: broken JSON"),
        ("in.csv -o out.csv --delimiter ;;", 2, "--delimiter takes one character"),
        ("in.csv -o out.csv --shard 2/2", 2, "shards count from 0"),
        ("in.csv -o out.xlsx", 2, "out.xlsx: an output is .jsonl"),
        ("in.csv -o - --output-format parquet", 2, "Parquet cannot be streamed"),
        ("in.csv -o in.csv", 2, "in.csv is both an input and an output"),
        ("in.csv -o link.csv", 2, "in.csv is both an input and an output"),
        ("in.csv -o ./", 2, "in.csv is both an input and an output"),
        ("in.csv -o out.csv --rejects in.csv", 2, "in.csv is both an input and an output"),
        ("in.csv -o out.csv --rejects out.csv", 2, "out.csv would be written twice"),
        ("data -o data/out/ --text x", 2, "is inside an input folder"),
        ("in.csv -o out.csv --where lang==1", 2, "in.csv: no field 'lang'"),
        ("in.csv -o out.csv --dropped rest.csv", 2, "so it needs that flag"),
        ("in.csv -o out.csv --where text --dropped in.csv", 2, "in.csv is both an input and an output"),
        ("in.csv -o out.csv --where text --dropped out.csv", 2, "out.csv would be written twice"),
        ("in.csv -o out.csv --where text --dropped in.txt/rest.csv", 1, "not a folder that you can write to"),
        ("in.csv -o out.csv --split-by text", 2, "give -o a folder"),
        ("in.csv -o out/ --split-by lang", 2, "in.csv: no field 'lang'"),
        ("in.csv -o out/ --split-by confidence", 2, "confidence is a number or a list"),
        ("in.csv -o out.csv --redact", 2, "needs a model that finds them"),
        ("in.csv -o out.csv --question Who?", 2, "does not answer questions"),
        ("in.csv -o https://127.0.0.1/out.csv", 2, "a web address can only be read"),
        ("in.csv in.txt -o out/ --output-format csv", 2, "in.csv and in.txt would both be written"),
    ],
)
def test_a_mistake_gets_one_line_and_touches_nothing(tmp_path, amxsmall_run, line, status, message):
    (tmp_path / "data").mkdir()
    files = {
        "in.csv": "text\nhi\n",
        "in.txt": "hi",
        "empty.csv": "",
        "out.csv": "old",
        "data/other.csv": "x\n1\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "link.csv").symlink_to("in.csv")
    before = sorted(tmp_path.rglob("*"))
    found, out, messages = amxsmall_run(line)
    assert (found, out) == (status, "") and message in messages.splitlines()[-1]
    assert sorted(tmp_path.rglob("*")) == before
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_a_pipe_through_two_workers(tmp_path):
    corpus = write_corpus(tmp_path / "in.jsonl", 1000, bad_every=600)
    with start("-", "-o", "-", "--workers", 2, stdin=subprocess.PIPE) as process:
        out, messages = process.communicate(corpus.read_bytes())
    assert [json.loads(line)["id"] for line in out.splitlines()] == [i for i in range(1000) if i != 599]
    assert process.returncode == 3 and b"Rejected <stdin>:600" in messages and b"999 rows" in messages


def test_a_field_too_late_for_the_header_of_a_pipe_is_reported(tmp_path):
    content = write_corpus(tmp_path / "in.jsonl", 1000).read_bytes() + b'{"text": "z", "late": 1}'
    with start("-", "-o", tmp_path / "out.csv", "--workers", 1, stdin=subprocess.PIPE) as process:
        assert b"<stdin>:1001: the field 'late' is not in the header" in process.communicate(content)[1]
    assert len((tmp_path / "out.csv").read_bytes().splitlines()) == 1001


def test_a_reader_that_leaves_early_gets_no_traceback(tmp_path):
    corpus = write_corpus(tmp_path / "in.jsonl", 5000)
    with start(corpus, "-o", "-", "--workers", 2, "--text", "text") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("out", ["out.jsonl", "-"])
def test_a_named_rejects_file_is_replaced_only_by_rejects(tmp_path, amxsmall_run, out):
    (tmp_path / "mine.jsonl").write_text("notes\n")
    write_corpus(tmp_path / "in.jsonl", 10)
    status, _, messages = amxsmall_run(f"in.jsonl -o {out} --rejects mine.jsonl")
    assert status == 0 and "mine.jsonl is older than this run" in messages
    assert (tmp_path / "mine.jsonl").read_text() == "notes\n"
    write_corpus(tmp_path / "in.jsonl", 10, bad_every=4)
    amxsmall_run(f"in.jsonl -o {out} --rejects mine.jsonl")
    assert [reject["line"] for reject in read_jsonl("mine.jsonl")] == [4, 8]


def test_the_summary_of_several_stages(tmp_path, amxsmall_run, monkeypatch):
    monkeypatch.setattr(Model, "load", lambda name: model({"model": FirstWord, "length": Length}[name]()))
    (tmp_path / "in.csv").write_text(
        "title,text\n" + "".join(f"{'ab'[n % 2]},{'x' * n}\n" for n in range(1, 200))
    )
    line = "in.csv -o out.csv --text title --text text --where first=='a' --where size>=53 --limit 100"
    status, out, _ = amxsmall_run(line, "first=model,size=length")
    assert status == 0 and "26 kept and 74 dropped" in out
    assert re.search(r'--where first == "a" +100 +50\nsize +50 +50\n--where size >= 53 +50 +26\n', out)
    assert re.search(r" 8  from 16 +#{40}\n", out) and "min 5, " in out and "max 103" in out
    assert f'title: "a", text: "{"x" * 50}", first: "a"' in out
    figures = json.loads(amxsmall_run(f"{line} --json", "first=model,size=length")[1])
    assert amxsmall_run("in.csv -o out.csv", "first=model,size=length")[2].count("Using the field") == 1
    assert (figures["rows"], figures["dropped"], len(figures["samples"])) == (26, 74, 3)
    assert figures["stages"][2]["scores"]["size"]["quantiles"]["0.5"] == pytest.approx(53, abs=0.1)


def test_the_summary_shows_spans_in_brief(tmp_path, amxsmall_run, monkeypatch):
    monkeypatch.setattr(Model, "load", lambda _: model(Finder()))
    (tmp_path / "in.csv").write_text("text\nfrom Ann Lee to Bo\n")
    assert 'spans: "NAME: Ann Lee; NAME: Bo"' in amxsmall_run("in.csv -o a.csv")[1]
    assert "Ann" not in amxsmall_run("in.csv -o b.csv --redact")[1]


def test_a_models_saved_options_hold_and_a_flag_that_it_lacks_is_reported(
    tmp_path, amxsmall_run, monkeypatch
):
    class Saved(FirstWord):
        defaults = PredictionOptions(precision="fp32")

        def option_names(self, given):
            return ["precision"]

    monkeypatch.setattr(Model, "load", lambda name: model(Saved()))
    write_corpus(tmp_path / "in.jsonl", 3)
    _, out, messages = amxsmall_run("in.jsonl -o out.csv --no-cascade")
    assert "fp32" in out and "--no-cascade has no effect on this model" in messages
    assert "int8" in amxsmall_run("in.jsonl -o out.csv --precision int8")[1]
    status, _, messages = amxsmall_run("in.jsonl -o out.csv --labels a,b")
    assert status == 2 and "does not apply to this model" in messages
