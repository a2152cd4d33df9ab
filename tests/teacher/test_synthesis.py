from collections import Counter
from pathlib import Path

import pytest

from amxsmall.rows.reader import read_rows
from amxsmall.teacher.synthesis import EMPTY_TRIES
from tests.teacher.server import read_jsonl, read_rejects

TREE = "synthesize --topics cards,loans --breadth 2 --depth 2"


def asked_for(request):
    return request.body["response_format"]["json_schema"]["schema"]["required"][0]


def writer(count=None, also=()):
    """A teacher that begins with `also`, and gives `count` new items whatever was asked."""

    def teach(request):
        kind, data = asked_for(request), request.data
        stem, had = f"{kind} {data['topic'][-1]} {data.get('label', '')}", len(data["avoid"])
        texts = [*also, *(f"{stem}#{had + n}" for n in range(count or data["count"]))]
        request.say({kind: [{"name": x, "text": x, "instruction": x, "response": "Because."} for x in texts]})

    return teach


@pytest.mark.parametrize("teacher", [writer(), writer(1), writer(30), writer(also=["Same.", " same"])])
def test_the_tree_is_full_balanced_and_free_of_duplicates(command, server, teacher):
    server.teach = teacher
    status, figures, _ = command(f"{TREE} --labels yes,no --per-topic 3")
    rows = read_jsonl()
    assert (status, figures["topics"], figures["label_counts"]) == (0, 14, {"yes": 42, "no": 42})
    assert set(Counter((row["topic"], row["label"]) for row in rows).values()) == {3}
    topics = {row["topic"] for row in rows}
    assert Counter(topic.count(" > ") for topic in topics) == {0: 2, 1: 4, 2: 8}
    assert len({topic.split(" > ")[-1].lower().strip(".") for topic in topics}) == 14
    assert len({row["text"].lower().strip(".") for row in rows}) == 84
    assert all(f"{row['label']}#" in row["text"] or row["text"] == "Same." for row in rows)


def test_without_labels_the_rows_are_tasks(command, server):
    server.teach = writer()
    assert command("synthesize --topics sums --depth 0 --per-topic 4").figures["requests"] == 2
    common = {"response": "Because.", "topic": "sums", "origin": "model-written", "teacher": "big"}
    assert read_jsonl() == [{"instruction": f"tasks sums #{n}"} | common for n in range(4)]


def test_a_teacher_that_repeats_itself_is_given_up_on(command, server):
    server.teach = lambda request: request.say({"texts": ["One", "one!", "Shown", "...", {"text": None}]})
    Path("shown.csv").write_text("text,label\nshown,yes\n")
    Path("topics.csv").write_text("topic,description\ncards,Debit only\n")
    status, figures, _ = command("synthesize --topics topics.csv --depth 0 --labels yes --examples shown.csv")
    assert (status, figures["wanted"], figures["requests"]) == (3, 5, 1 + EMPTY_TRIES)
    assert [row["text"] for row in read_jsonl()] == ["One"] and figures["duplicates"] == 2 + 3 * EMPTY_TRIES
    told = {"scope": "Debit only", "examples": ["shown"], "avoid": ["One"], "count": 4}
    assert server.requests[-1].data.items() >= told.items()


def test_a_bad_reply_is_listed_and_made_up_for(command, server):
    server.teach, server.faults = writer(), [lambda request: request.say('{"tasks": [{"instr', "length")]
    status, figures, _ = command("synthesize --topics sums --depth 0")
    [reject] = read_rejects()
    assert (status, figures["rows"], reject["topic"]) == (3, 5, "sums") and "cut off" in reject["reason"]


@pytest.mark.parametrize("cap", [1, 4, 20])
def test_a_run_in_pieces_costs_and_gives_what_an_unbroken_one_does(command, server, cap):
    server.teach = writer(1, also=["Same"])
    line = f"{TREE} --per-topic 2"
    requests = command(f"{line} -o unbroken.jsonl").figures["requests"]
    assert command(f"{line} --max-requests {cap}").status == 1
    assert command(line).figures["requests"] == requests - cap
    assert read_jsonl() == read_jsonl("unbroken.jsonl")


def test_a_deeper_tree_pays_only_for_the_new_level(command, server):
    server.teach = writer()
    command(f"{TREE} --per-topic 1 --depth 1")
    assert command(f"{TREE} --per-topic 1").figures["requests"] == 4 + 8


def test_a_teachers_text_is_no_formula_in_a_table(command, server):
    server.teach = writer(also=["=1+1"])
    command("synthesize --topics sums --depth 0 --per-topic 1 -o out.csv")
    assert [row.fields["instruction"] for row in read_rows(["out.csv"])] == ["'=1+1"]
