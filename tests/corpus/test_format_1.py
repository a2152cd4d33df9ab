"""A folder's state as format 1 left it. tests/test_stored_formats.py has a real one for a single file."""

import hashlib
import json

import pytest

from amxsmall.errors import UsageError
from amxsmall.rows.blocks import read_blocks
from amxsmall.rows.options import DEFAULTS
from amxsmall.tasks.shared.annotation import PredictionOptions
from tests.corpus.stand_in import FirstWord, run, visible_files, write_corpus


class SavedInFp32(FirstWord):
    defaults = PredictionOptions(precision="fp32", cascade=False)


def leave_state(inputs, whole, out, finished, published):
    """As if `finished` files were complete, and the first block of the next was written."""
    (state := out / ".run").mkdir(parents=True)
    lines = [(whole / path.name).read_bytes().splitlines(keepends=True) for path in inputs]
    for index, path in enumerate(inputs[:finished]):
        (out / path.name if index < published else state / f"{index}.part").write_bytes(
            b"".join(lines[index])
        )
    written = b""
    if finished < len(inputs):
        written = b"".join(lines[finished][: len(next(read_blocks(str(inputs[finished]), DEFAULTS)).rows())])
        (state / f"{finished}.part").write_bytes(written + b'{"half a r')
        (state / f"{finished + 1}.part").write_bytes(b"begun after the checkpoint")
    if published < len(inputs):
        (state / "rejects.part").touch()
    stamps = [(str(path), (path.stat().st_size, path.stat().st_mtime_ns)) for path in inputs]
    unset = "question question-field format delimiter header-line min-confidence top-k keep output-format"
    identity = {f"--{name}": None for name in unset.split()}
    identity |= {
        "model": "one",
        "input": hashlib.sha256(ascii(stamps).encode()).hexdigest(),
        "--text": "text",
    }
    identity |= {"--encoding": "utf-8", "--precision": "int8", "--no-cascade": False, "--prefix": ""}
    rows = 100 * finished + written.count(b"\n")
    stored = {
        "format_version": 1,
        "identity": identity | {"number of shards": 1, "--shard": 0},
        "backend": "words",
        "position": [finished, 1] if written else [finished - 1, 2],
        "output": finished,
        "output_bytes": len(written),
        "rejects_bytes": 0,
        "seconds": 1.0,
        "totals": {"rows": rows, "rejected": 0, "tokens": 3 * rows, "skipped_network": 0, "label_counts": {}},
    }
    (state / "checkpoint.json").write_text(json.dumps(stored))
    return rows


@pytest.fixture
def inputs(tmp_path):
    files = [write_corpus(tmp_path / f"in/{name}.jsonl", 100) for name in "abc"]
    run(files, f"{tmp_path}/whole/")
    return files


@pytest.mark.parametrize(("finished", "published"), [(0, 0), (1, 1), (2, 1), (3, 2), (3, 3)])
def test_it_resumes_with_the_options_that_it_began_with(tmp_path, inputs, finished, published):
    rows = leave_state(inputs, tmp_path / "whole", out := tmp_path / "out", finished, published)
    with pytest.raises(UsageError, match="different --where"):
        run(inputs, out, where="id > 1")
    summary = run(inputs, out, SavedInFp32())
    assert (summary.resumed_rows, summary.totals.rows, summary.totals.tokens) == (rows, 300, 900)
    assert summary.stages[0]["precision"] == "int8"
    assert visible_files(out) == visible_files(tmp_path / "whole")
    assert run(inputs, out, SavedInFp32()).resumed_rows == 300
    assert run(inputs, out, SavedInFp32(), restart=True).stages[0]["precision"] == "fp32"


def test_a_restart_points_to_files_that_it_cannot_tell_from_the_users(tmp_path, inputs, caplog):
    leave_state(inputs, tmp_path / "whole", out := tmp_path / "out", 3, 3)
    run(inputs[:2], out, restart=True)
    assert "did not write, such as c.jsonl" in caplog.text
