"""Question rows, in the shapes that people have them in."""

import csv
import json

import numpy as np
import pytest

from amxsmall.errors import DataError
from amxsmall.rows.options import ReadOptions
from amxsmall.tasks.answering.answers import Answer, locate_answer
from amxsmall.tasks.examples import Fields, Question, read_examples, read_questions

ASKED = {"context": "Ann met Ann's aunt.", "question": "Whose aunt?"}
SECOND = [Answer("Ann", 8)]
HUGGING_FACE = {"text": ["Ann", "Ann's"], "answer_start": [8, 8]}


def jsonl(folder, *rows):
    (folder / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [str(folder / "q.jsonl")]


def table(folder, row):
    with open(folder / "q.csv", "w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])
    return [str(folder / "q.csv")]


def read(files, **named):
    return read_examples(files, ReadOptions(), Fields(**named), Fields())


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"answers": [{"text": "Ann", "start": 8}]}, SECOND),
        ({"answers": [{"text": "Ann", "answer_start": 8}]}, SECOND),
        ({"answers": [{"text": "Ann", "start": None}]}, [Answer("Ann")]),
        ({"answers": HUGGING_FACE}, [*SECOND, Answer("Ann's", 8)]),
        ({"answers": ["Ann", "Ann's"]}, [Answer("Ann"), Answer("Ann's")]),
        ({"Answer": " Ann "}, [Answer("Ann")]),
        ({"answer": "Ann", "answer_start": 8}, SECOND),
        ({"answer": 1990}, [Answer("1990")]),
        ({"answer": "[sic] {1, 2}"}, [Answer("[sic] {1, 2}")]),
        ({"answers": {"text": [], "answer_start": []}}, []),
        ({"answers": []}, []),
        ({"answer": ""}, []),
        ({"answer": None}, []),
    ],
)
def test_every_shape_gives_the_same_in_json_and_in_a_table(tmp_path, fields, expected):
    row = ASKED | fields
    as_json = {key: json.dumps(x) if isinstance(x, list | dict) else x for key, x in row.items()}
    for write, fields in (jsonl, row), (table, row), (table, as_json):
        examples = read(write(tmp_path, fields))
        assert (examples.task, examples.texts) == ("answering", [tuple(ASKED.values())])
        assert examples.answers == [expected]


def test_arrays_as_pandas_prints_them(tmp_path):
    cell = {"text": np.array(["Ann", "Ann's"], object), "answer_start": np.array([8, 8], np.int32)}
    assert read(table(tmp_path, ASKED | {"answers": cell})).answers == [[*SECOND, Answer("Ann's", 8)]]


def test_squads_own_nested_file(tmp_path):
    asked = [
        {"question": "Whose aunt?", "answers": [{"text": "Ann", "answer_start": 8}], "is_impossible": False},
        {"question": "Whose uncle?", "answers": [], "plausible_answers": [{"text": "Ann"}]},
    ]
    articles = [{"title": "Ann", "paragraphs": [{"context": ASKED["context"], "qas": asked}]}]
    (tmp_path / "dev.json").write_text(json.dumps({"version": "v2.0", "data": articles}))
    assert read_questions([str(tmp_path / "dev.json")]) == [
        Question(ASKED["context"], "Whose aunt?", ("Ann",)),
        Question(ASKED["context"], "Whose uncle?", ()),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ASKED, "no field 'answers'"),
        (ASKED | {"answers": True}, "an answer must be text"),
        (ASKED | {"answers": [{"start": 3}]}, "an answer must be text"),
        (ASKED | {"answers": '["Ann", "An'}, "not valid JSON"),
        (ASKED | {"answers": [], "question": " "}, "the question is empty"),
        (ASKED | {"answers": [], "question": "Why? " * 300}, "the limit is 1,000"),
        ({"question": "Who?", "answers": []}, "'context' is missing"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, row, message):
    with pytest.raises(DataError, match=rf"q\.jsonl:2: .*{message}"):
        read_questions(jsonl(tmp_path, ASKED | {"answers": []}, row))


def test_a_file_with_no_answers_says_so(tmp_path):
    with pytest.raises(DataError, match=r"q\.jsonl:1: the row has no answers.*--label"):
        read(jsonl(tmp_path, ASKED))


def test_questions_can_still_be_classified(tmp_path):
    row = {"question": "Who?", "label": "person"}
    assert read(jsonl(tmp_path, row | {"text": "Who is it?"})).task == "classification"
    assert read(jsonl(tmp_path, row | {"answer": "Ann"}), text="question").task == "classification"


def test_corrected_predictions_can_be_learnt(tmp_path):
    row = {"body": "It is -x.", "ask": "What?", "predicted_answer": "'-x"}
    assert read(table(tmp_path, row), question="ask", label="predicted_answer").answers == [[Answer("-x")]]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([Answer("Ann")], (7, 10)),
        ([Answer("Ann", 0)], (0, 3)),
        ([Answer("Ann", 19)], (17, 20)),
        ([Answer("Bob"), Answer("AND ann")], (12, 20)),
        ([Answer("nn")], None),
    ],
)
def test_an_answer_is_found_in_its_passage(answers, expected):
    assert locate_answer("Annie, Ann, and\r\nAnn", answers) == expected
