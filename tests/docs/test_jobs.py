"""The README and the job pages work as typed, and print what they say."""

import json
from pathlib import Path

import pytest

import amxsmall
from tests import tiny
from tests.docs.following import ROOT, differences, follow, within
from tests.hub_models import HubModel
from tests.teacher.server import server

__all__ = ["server"]

JOBS = ROOT / "docs/jobs"
# Counts must be exact. Scores come from a few dozen rows, where another processor acts like another seed.
CLOSE = within(absolute=0.15, relative=0.2)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(page):
    assert [line for pair in follow(page) for line in differences(*pair, CLOSE)] == []


def rows_of(path):
    return [row.fields for row in amxsmall.read_rows(path)]


def test_the_readme():
    check(ROOT / "README.md")
    assert {row["lang"] for row in rows_of("kept")} == {"en", "de"}
    assert {path.name for path in Path("kept").glob("topic=*")} == {
        "topic=cooking",
        "topic=science",
        "topic=sport",
    }


def test_curate():
    check(JOBS / "curate.md")
    kept, dropped = rows_of("kept"), rows_of("dropped")
    assert sorted(row["url"] for row in kept + dropped) == sorted(row["url"] for row in rows_of("crawl"))
    assert not [row for row in kept if {"!", "|"} & {*row["text"]}]  # The spam and the menus.


def test_label(server, monkeypatch):
    """A scripted server stands in for the chat model, and a tiny random network for the hub's."""
    truth = dict(zip(tiny.TEXTS, tiny.LABELS, strict=True))
    server.teach = lambda request: request.say({"label": truth[request.data["text"]]})
    monkeypatch.setenv("ENDPOINT", server.url)
    monkeypatch.setenv("CHAT_MODEL", "scripted")
    teacher = HubModel(
        Path("teacher").resolve(), head="ForSequenceClassification", labels=["sad", "glad"], positions=99
    )
    teacher.balance(tiny.TEXTS)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: teacher.folder)

    check(JOBS / "label.md")
    labelled = rows_of(["first.jsonl", "second.jsonl"])
    assert sorted(row["text"] for row in labelled) == sorted(server.texts) == sorted(set(server.texts))
    assert {row["predicted_label"] for row in rows_of("labelled.jsonl")} == set(tiny.LABELS)
    assert amxsmall.load("sentiment").classes_.tolist() == ["glad", "sad"]


def test_classify():
    check(JOBS / "classify.md")
    assert "Photosynthesis" in rows_of("other.csv")[-1]["text"] and len(rows_of("sorted.csv")) >= 4
    assert amxsmall.load("tickets-2").classes_.tolist() == sorted({*tiny.LABELS, "stock"})


def test_redact():
    check(JOBS / "redact.md")
    assert "ORD-204518" not in json.dumps(rows_of("clean.csv"))


def test_ask():
    check(JOBS / "ask.md")


def test_every_job_has_its_test_and_its_link():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for page in JOBS.iterdir():
        assert f"test_{page.stem}" in globals() and f"(docs/jobs/{page.name})" in readme


@pytest.mark.parametrize(
    ("printed", "agrees"),
    [("in 9 s\n40 rows: 0.85", True), ("in 9 s\n41 rows: 0.95", False), ("in 9 s\n40 rows: 0.55", False)],
)
def test_a_quoted_time_may_differ_but_not_a_count_or_a_score(printed, agrees):
    assert (differences("in ... s\n40 rows: 0.95\n", printed, CLOSE) == []) == agrees
    with pytest.raises(AssertionError, match="No such line"):
        differences("40 rows: 0.95\nin ... s\n", printed, CLOSE)
