import pytest

from amxsmall.rows.blocks import read_blocks
from amxsmall.rows.options import DEFAULTS
from amxsmall.rows.reader import read_rows

HALF, ESCAPED = "\ud83d", r"\ud83d"


def predictions(text):
    scored = {"label": text, "confidence": 0.5}
    span = {"start": 0, "end": 1, "text": text} | scored
    return {"label": text, "labels": [text], "ranking": [scored], "spans": [span]}


def test_half_an_emoji_is_escaped_wherever_it_stands(tmp_path):
    pytest.importorskip("pyarrow")
    from amxsmall.rows.parquet_writer import block_table, convert_spool, spool_schema, spooled

    (tmp_path / "in.jsonl").write_text(f'{{"{ESCAPED}": "{ESCAPED}"}}\n')
    (block,) = read_blocks(str(tmp_path / "in.jsonl"), DEFAULTS)
    added = {HALF + kind: [value] for kind, value in predictions(HALF).items()}
    kinds = {HALF + kind: kind for kind in predictions(HALF)}
    (tmp_path / "spool").write_bytes(spooled(block_table(block, block.rows(), None, added, kinds)))
    convert_spool(tmp_path / "spool", tmp_path / "out.parquet", spool_schema(tmp_path / "spool", kinds))
    (row,) = read_rows([str(tmp_path / "out.parquet")])
    expected = {ESCAPED + kind: value for kind, value in predictions(ESCAPED).items()}
    assert row.fields == {ESCAPED: ESCAPED} | expected
