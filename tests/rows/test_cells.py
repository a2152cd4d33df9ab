import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from amxsmall.rows.cells import parsed_cell


@given(
    st.lists(st.text("ab '\"\\,[]1.\n", max_size=30), max_size=6)
    | st.lists(st.integers(-99, 99), max_size=40)
)
def test_a_list_comes_back_however_pandas_printed_it(items):
    for printed in items, np.array(items), np.array(items, object), list(np.array(items)):
        assert parsed_cell(str(printed)) == items


def test_spans_that_went_through_parquet_and_pandas_come_back():
    spans = [{"start": n, "end": n + 1, "label": "a b"} for n in range(3)]
    assert parsed_cell(str(np.array(spans))) == spans
