import json

import pytest

import amxsmall
from amxsmall import Pipeline
from amxsmall.errors import ModelError
from amxsmall.model.folder import SHIPPED
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.estimator import predictor_of

LETTER = (
    "My name is Sarah O'Connor and I moved to Manchester last year. Please write to billing@example.co.uk or "
    "call +44 20 7946 0958. The card is 4111 1111 1111 1111."
)


def redacted(text, **options):
    return Pipeline("pii", prediction=options, redact=True).apply([{"text": text}]).rows[0]["text"]


def test_it_removes_the_whole_of_each_thing():
    assert redacted(LETTER) == (
        "My name is [person] and I moved to [location] last year. Please write to [email] or "
        "call [phone]. The card is [card]."
    )


def test_the_labels_of_patterns_need_no_network():
    assert redacted(LETTER, labels=["email"]) == LETTER.replace("billing@example.co.uk", "[email]")
    predictor = predictor_of(amxsmall.load("pii"))
    assert predictor.annotate([LETTER], PredictionOptions(labels=["email", "card"])).tokens == 0


def test_it_shares_its_weights_and_a_copy_stands_alone(tmp_path):
    assert {file.name for file in (SHIPPED / "pii").iterdir()} == {"README.md", "config.json"}
    model = amxsmall.load("pii")
    model.save(tmp_path / "copy")
    assert amxsmall.load(tmp_path / "copy").predict([LETTER]) == model.predict([LETTER])
    config = tmp_path / "copy" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"built_in_patterns": ["passport"]}))
    with pytest.raises(ModelError, match="no pattern 'passport'"):
        amxsmall.load(tmp_path / "copy")


def test_a_name_is_found_after_an_escaped_line_break():
    (spans,) = amxsmall.load("pii").predict([r'{"msg": "The payment failed.\r\nPeter Novak\nSales"}'])
    assert "Peter Novak" in [span["text"] for span in spans]
