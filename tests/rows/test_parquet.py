import io

import pytest

from amxsmall.errors import DataError
from amxsmall.rows.blocks import BLOCK_SIZE, read_blocks
from amxsmall.rows.options import DEFAULTS

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def stored(columns, names=None, **settings):
    pq.write_table(pa.table(columns, names), file := io.BytesIO(), **settings)
    return file.getvalue()


def test_damage_costs_a_row_group(read):
    content = stored({"text": ["a", "b"]}, row_group_size=1)
    assert read("a.parquet", content) == [{"text": "a"}, {"text": "b"}]
    with pytest.raises(DataError, match=r"a\.parquet: not a whole Parquet file"):
        read("a.parquet", content[:-20])
    damage, row = read("a.parquet", b"PAR1" + b"\xff" * 20 + content[24:])
    assert damage.startswith("a.parquet:1: rows 1 to 1 are damaged") and row == {"text": "b"}


def test_a_repeated_name_hides_no_column(read):
    content = stored([["a"], [1], [2]], ["text", "v", "v"])
    assert read("a.parquet", content) == [{"text": "a", "v": 1, "v_2": 2}]
    (block,) = read_blocks("a.parquet", DEFAULTS, ["v_2"])
    assert block.rows(["v_2"])[0].fields == {"v_2": 2}


def test_folders_give_columns(read):
    name, content = "a=x%2Fy%3D é/b=__HIVE_DEFAULT_PARTITION__/text=no/c=1.parquet", stored({"text": ["a"]})
    assert read(name, content) == [{"text": "a", "a": "x/y= é", "b": None}]
    assert read(name, content, partitions=False) == [{"text": "a"}]
    source = {"source_file": name, "source_line": 1}
    assert read(name, content, with_source=True) == [{"text": "a", "a": "x/y= é", "b": None} | source]
    assert read(name, stored({"text": pa.array([], pa.string())})) == []


def test_only_the_columns_that_are_asked_for_are_read_or_converted(read, save):
    broken = pa.array([b"\xff", b"ok"]).view(pa.string())
    columns = {"Text": ["a", "b"], "post": [{"id": 1}, {"id": 2}], "broken": broken}
    reject, row = read("a.parquet", stored(pa.table(columns).replace_schema_metadata({"k": "v"})))
    assert "'broken' cannot be read" in reject and row["broken"] == "ok"
    fields, expected = (
        ["text", "post.id"],
        [{"Text": "a", "post": {"id": 1}}, {"Text": "b", "post": {"id": 2}}],
    )
    (whole,), (part,) = read_blocks("a.parquet", DEFAULTS), read_blocks("a.parquet", DEFAULTS, fields)
    assert [row.fields for row in whole.rows(fields)] == [row.fields for row in part.rows()] == expected
    assert [row.fields for row in whole.rows([])] == [{}, {}]
    assert whole.content.schema.metadata == part.content.schema.metadata == {b"k": b"v"}


def test_a_value_that_python_cannot_hold_is_text(read):
    content = stored({"day": pa.array([0, 3_000_000], pa.date32())})
    assert [str(row["day"]) for row in read("a.parquet", content)] == ["1970-01-01", "10183-09-21"]
    times = {
        "nested": pa.array([[{"day": 3_000_000}]], pa.list_(pa.struct([("day", pa.date32())]))),
        "far": pa.array([0], pa.timestamp("ms", "Mars/Olympus")),
        "fine": pa.array([1], pa.timestamp("ns", "Mars/Olympus")),
    }
    (row,) = read("a.parquet", stored(times))
    assert row["nested"] == [{"day": "10183-09-21"}]
    assert row["far"].startswith("1970-01-01 00:00:00") and ".000000001" in row["fine"]


def test_rows_can_be_taken_from_a_batch_of_views(save):
    view = pa.string_view()
    types = {"a": view, "b": pa.list_(view), "c": pa.struct([("d", view)])}
    rows = [{"a": text, "b": [text], "c": {"d": text}} for text in "xy"]
    (block,) = read_blocks(save("a.pq", stored(pa.Table.from_pylist(rows, pa.schema(types)))), DEFAULTS)
    assert block.content.take([1]).to_pylist() == rows[1:]


LONG = "x" * 20_000


@pytest.mark.parametrize(
    ("column", "settings"),
    [
        ([None, "short"] + [LONG] * 1498, {}),
        ([[]] + [[{"a": LONG}]] * 1499, {}),
        (pa.array([LONG] * 1500).dictionary_encode(), {}),
        ([LONG] * 1500, {"use_dictionary": False, "column_encoding": {"doc": "DELTA_BYTE_ARRAY"}}),
    ],
    ids=["repeated", "nested", "categorical", "delta"],
)
def test_blocks_are_sized_by_what_they_decode_to(save, column, settings):
    name = save("a.pq", stored({"id": range(1500), "doc": column}, **settings))
    blocks = list(read_blocks(name, DEFAULTS))
    assert max(len(block.content) for block in blocks) * len(LONG) < 10 * BLOCK_SIZE
    assert [row.fields["id"] for block in blocks for row in block.rows(["id"])] == list(range(1500))
    assert [block.line for block in read_blocks(name, DEFAULTS, ["id"])] == [block.line for block in blocks]
