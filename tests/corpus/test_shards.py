import os

import pytest

from amxsmall.corpus.cores import usable_cores
from amxsmall.errors import UsageError
from amxsmall.rows.reader import read_rows
from tests.corpus.stand_in import read_jsonl, run, write_corpus


@pytest.mark.parametrize("count", [2, 3, 17])
@pytest.mark.parametrize("extensions", [["jsonl"], ["parquet"], ["csv", "jsonl.gz", "jsonl"]])
def test_shards_end_to_end_are_the_whole(tmp_path, extensions, count):
    pytest.importorskip("pyarrow" if "parquet" in extensions else "csv")
    inputs = [tmp_path / f"in{i}.{extension}" for i, extension in enumerate(extensions)]
    for path in inputs:
        run(write_corpus(tmp_path / "seed.jsonl", 500), path, prefix="old_")
    run(inputs, whole := tmp_path / "whole.jsonl")
    parts = [tmp_path / f"part{i}.jsonl" for i in range(count)]
    sizes = [run(inputs, part, shard=(i, count)).totals.rows for i, part in enumerate(parts)]
    assert b"".join(part.read_bytes() for part in parts) == whole.read_bytes()
    if len(inputs) == 1:
        assert max(sizes) < 2 * 500 / count

    for i in reversed(range(count)):
        run(inputs, f"{tmp_path}/folder/", shard=(i, count), output_format="jsonl")
    assert [row.fields for row in read_rows([tmp_path / "folder"])] == read_jsonl(whole)


def test_a_bad_row_is_rejected_by_one_shard_with_its_true_line(tmp_path):
    corpus = write_corpus(tmp_path / "in.jsonl", 5000, bad_every=500)
    summaries = [run(corpus, f"{tmp_path}/out/", shard=(i, 3)) for i in range(3)]
    lines = [reject["line"] for summary in summaries for reject in read_jsonl(summary.rejects)]
    assert lines == list(range(500, 5001, 500))


def test_shards_do_not_overwrite_or_mix(tmp_path):
    corpus = write_corpus(tmp_path / "in.jsonl", 100)
    run(corpus, tmp_path / "out.jsonl", shard=(0, 2))
    with pytest.raises(UsageError, match="different --shard"):
        run(corpus, tmp_path / "out.jsonl", shard=(1, 2))
    run(corpus, folder := f"{tmp_path}/out/", shard=(0, 2))
    with pytest.raises(UsageError, match="different model"):
        run(corpus, folder, fingerprint="two", shard=(1, 2))
    with pytest.raises(UsageError, match="different number of shards"):
        run(corpus, folder, shard=(1, 3), restart=True)


@pytest.mark.parametrize(("quota", "expected"), [("max 100000", 3), ("150000 100000", 2)])
def test_usable_cores_are_physical_allowed_and_within_the_quota(tmp_path, monkeypatch, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 4, 5}, raising=False)
    for cpu in range(8):
        (topology := tmp_path / f"devices/system/cpu/cpu{cpu}/topology").mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{cpu % 4},{cpu % 4 + 4}\n")
    (tmp_path / "fs/cgroup").mkdir(parents=True)
    (tmp_path / "fs/cgroup/cpu.max").write_text(quota)
    assert usable_cores(tmp_path) == expected
