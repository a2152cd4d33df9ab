import logging

import pytest

from amxsmall.errors import DataError
from amxsmall.rows.fields import TEXT_FIELDS, choose_field, field_value, text_of
from amxsmall.rows.reader import Row

FIELDS = {"ID": 1, " Text ": "hi", "post": {"Body": "deep", "n": None}, "a.b": "flat"}
ROWS = [Row(FIELDS, "c:d.jsonl:1")]


@pytest.mark.parametrize(
    ("wanted", "name", "value"),
    [("id", "ID", 1), ("text", " Text ", "hi"), ("POST.body", "post.Body", "deep"), ("a.b", "a.b", "flat")],
)
def test_a_field_is_found_however_it_is_spelt(wanted, name, value):
    assert choose_field(ROWS, wanted, (), "--text") == name
    assert field_value(FIELDS, name) == field_value(FIELDS, wanted) == value


def test_the_obvious_field_is_announced(caplog):
    with caplog.at_level(logging.INFO, "amxsmall"):
        assert choose_field(ROWS, None, TEXT_FIELDS, "--text") == " Text "
    assert "' Text '" in caplog.text


@pytest.mark.parametrize("wanted", [None, "label"])
def test_a_missing_field_names_the_file_the_candidates_and_the_flag(wanted):
    with pytest.raises(DataError, match=r"^c:d\.jsonl: .*'post\.Body'.*--label"):
        choose_field(ROWS, wanted, ["label"], "--label")


def test_with_no_flag_a_missing_field_is_to_be_renamed():
    with pytest.raises(DataError, match=r"no field 'label'\. .*rename one"):
        choose_field(ROWS, None, ["label", "class"], None)


def test_two_spellings_are_ambiguous():
    with pytest.raises(DataError, match="'Text', 'TEXT'"):
        choose_field([Row({"Text": "a", "TEXT": "b"}, "a:1")], "text", (), "--text")


@pytest.mark.parametrize("name", ["ID", "post", "post.n", "absent", "ID.x"])
def test_only_a_string_is_text(name):
    with pytest.raises(DataError, match=r"^no text"):
        text_of(FIELDS, name)


def test_empty_text_and_half_an_emoji_are_text():
    assert text_of({"text": ""}, "text") == ""
    assert text_of({"text": "a\ud83db"}, "text") == "a\ufffdb"
