"""Labels as files hold them, and as people spell them."""

import pytest

from amxsmall.errors import DataError
from amxsmall.rows.cells import parsed_cell
from amxsmall.tasks.classification.task import read_labels
from amxsmall.tasks.shared.spellings import respellings


def read(*cells, field="label"):
    return read_labels(list(map(parsed_cell, cells)), [f"f:{n}" for n in range(1, len(cells) + 1)], field)


def test_brackets_alone_do_not_make_a_list():
    assert read("[deleted]", "[1 - 2]", "[18, 25)") == ["[deleted]", "[1 - 2]", "[18, 25)"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [(['["a"]', '["a", "b"'], "f:2: other rows hold lists"), (["[0, 1, 0]", "[0 0 0]"], "f:1: .* a 0 or 1")],
)
def test_what_would_be_misread_as_labels_is_refused(cells, message):
    with pytest.raises(DataError, match=message):
        read(*cells)


@pytest.mark.parametrize(
    ("cells", "warning"),
    [
        (["a", "b", "a, b"], "'a, b' counts as one label"),
        (["a", "b", "b|a"], "'b|a' counts as one label"),
        (["('a',)", "('b',)", "('a', 'b')"], "counts as one label"),
        (["1", "1.0"], "'1' and '1.0' count as different"),
        (["a", "A."], "'A.' and 'a' count as different"),
        ([f"id{n}" for n in range(60)], "60 labels occur only once"),
        (["Food, drink", "Food", "1", "10"], None),
    ],
)
def test_a_likely_slip_is_kept_and_pointed_out(caplog, cells, warning):
    assert read(*cells) == cells
    assert warning in caplog.text if warning else not caplog.text


def test_only_our_own_guard_against_formulas_is_taken_off():
    assert read("'+ve", "'tis", field="predicted_label") == ["+ve", "'tis"]
    assert read("'+ve") == ["'+ve"]


def test_a_label_is_respelt_only_if_it_can_mean_one_thing(caplog):
    found = ["1.0", "2E+00", 3, "TRUE", "Caf\u0065\u0301", "Us", "us", "new"]
    meant = respellings(found, ["1", "2", "3", "true", "caf\u00e9", "us", "US"])
    assert meant == {"1.0": "1", "2E+00": "2", 3: "3", "TRUE": "true", "Caf\u0065\u0301": "caf\u00e9"}
    assert "never saw, such as 'Us': 2" in caplog.text
