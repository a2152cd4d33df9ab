"""Filters, splits and redaction, from file to file."""

import gzip
import io
import json
import random
import re
import shutil
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import pytest

from amxsmall import Pipeline, ReadOptions, read_rows
from amxsmall.errors import AmxsmallError, UsageError
from amxsmall.rows.paths import NULL_PARTITION
from amxsmall.rows.writer import as_text
from tests.corpus.stand_in import FirstWord, model, read_jsonl, run, text_number, visible_files, write_corpus
from tests.stages.toys import Counts, Finder, Length

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        table = pa.Table.from_pylist(rows)
        pq.write_table(table.set_column(1, "text", table["text"].dictionary_encode()), path)
    else:
        content = "".join(json.dumps(row) + "\n" for row in rows).encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def rows_of(path):
    found = path.is_file() or any(name[1] != "_" for name in visible_files(path))
    return [row.fields for row in read_rows(path)] if found else []


def unpacked(path):
    """All that a file holds, with a Parquet file's dictionaries."""
    content = path.read_bytes()
    if path.suffix == ".parquet":
        with pa.ipc.new_stream(
            sink := pa.BufferOutputStream(), (table := pq.read_table(path)).schema
        ) as stream:
            stream.write(table)
        return content + sink.getvalue().to_pybytes()
    return gzip.decompress(content) if path.suffix == ".gz" else content


@pytest.mark.parametrize("seed", range(30))
def test_a_random_pipeline_loses_no_row_leaks_no_name_and_resumes(tmp_path, seed):
    draw = random.Random(seed)
    rows = [
        {
            "id": i,
            "text": None if i % 41 == 40 else f"{draw.choice('abc')} to {name} {'x' * draw.randrange(9)} {i}",
            "group": draw.choice(["p", "q/r", None]),
            "note": f"cc {name}" if i % 41 != 40 else "",
        }
        for i in range(240)
        for name in [draw.choice(["Zed Qux", "Zed", "nobody"])]
    ]
    extension, n_files = draw.choice(["jsonl", "jsonl.gz", "parquet"]), draw.choice([1, 2, 6])
    for n in range(n_files):
        write_rows(tmp_path / f"in/{n}.{extension}", rows[n * 240 // n_files : (n + 1) * 240 // n_files])
    clauses = ['first not in ["a", "Zed"]', "size > 16", "(id < 150 or not names)", "group in ['p', null]"]
    shared = {"where": draw.sample(clauses, draw.randint(1, 3)), "redact": draw.random() < 0.6}
    shared["keep"] = draw.choice([None, None, ["id", "text"]])
    format, split_by = (
        draw.choice(["jsonl", "csv.gz", "parquet"]),
        draw.choice([None, None, "first", "group"]),
    )
    out = "kept/" if split_by or draw.random() < 0.5 else f"kept.{format}"
    dropped = draw.choice([None, "dropped/", "dropped.csv", "dropped.parquet"])
    order = draw.sample(["first", "size", "names"], 3)

    def models(**faults):
        kinds = {"first": FirstWord(**faults), "size": Length(), "names": Finder()}
        return {name: kinds[name] for name in order}

    def attempt(root, **faults):
        more = {"split_by": split_by, "output_format": format, "dropped": dropped and f"{root}/{dropped}"}
        return run(tmp_path / "in", f"{root}/{out}", models(**faults), **shared, **more)

    def assert_no_name_in(root):
        files = [path for path in root.rglob("*") if path.is_file()] if shared["redact"] else []
        assert [path for path in files if re.search(b"Zed|Qux", unpacked(path))] == []

    summary = attempt(whole := tmp_path / "whole")
    named = {name: model(one) for name, one in models().items()}
    expected = Pipeline(named, **shared, keep_dropped=bool(dropped)).apply(rows)
    for name, wanted in filter(lambda pair: pair[0], [(out, expected.rows), (dropped, expected.dropped)]):
        found = sorted(rows_of(whole / name), key=lambda row: int(row["id"]))
        assert [{key: as_text(row[key]) for key in wanted[0]} for row in found] == [
            {key: as_text(value) for key, value in row.items()} for row in wanted
        ]
    totals = summary.totals
    assert (totals.rows, totals.rejected) == (len(expected.rows), len(expected.rejects))
    assert totals.rows + totals.dropped + totals.rejected == len(rows)
    assert len(read_jsonl(summary.rejects) if summary.rejects else []) == totals.rejected
    assert not (shared["redact"] and "Zed" in repr(summary.totals))
    assert_no_name_in(whole)

    broken = tmp_path / "broken"
    for row in sorted(draw.sample(expected.rows, 2), key=lambda row: row["id"]):
        with pytest.raises(AmxsmallError, match="told to fail"):
            attempt(broken, fail_on=rows[row["id"]]["text"])
        assert visible_files(broken).items() <= visible_files(whole).items()
        assert_no_name_in(broken)
    assert attempt(broken).totals == totals
    assert visible_files(broken) == visible_files(whole)


@pytest.mark.parametrize("format", ["csv.gz", "parquet"])
def test_any_value_gets_a_folder_inside_the_output(tmp_path, format):
    odd = ["../x", "..", "/", "a=b%2F", "a b\n\0", "中文", ".run", NULL_PARTITION]
    values = [*odd, *map(str, range(1100 if format == "csv.gz" else 20))]
    rows = [{"text": "a", "k": value} for value in [*values, None, "", *odd]]
    run(write_rows(tmp_path / "in.jsonl", rows), out := tmp_path / "out", split_by="K", output_format=format)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out"]
    assert (out / f"k=..%2Fx/in.{format}").exists() and (out / f"k=中文/in.{format}").exists()
    found = Counter(Path(row.place.rpartition("/")[0]).name for row in read_rows(out))
    assert found.pop(f"k={NULL_PARTITION}") == 2
    assert {unquote(name[2:]): count for name, count in found.items()} == Counter([*values, *odd])


def test_a_value_too_long_for_a_name_is_cut_but_never_lost(tmp_path):
    rows = [{"text": "a", "k": "é/" * 200 + end} for end in "xy"]
    run(corpus := write_rows(tmp_path / "in.jsonl", rows), tmp_path / "lines", split_by="k")
    assert sorted(row["k"] for row in rows_of(tmp_path / "lines")) == [row["k"] for row in rows]
    assert len(visible_files(tmp_path / "lines")) == 2
    summary = run(corpus, tmp_path / "table", split_by="k", output_format="parquet")
    assert [reject["line"] for reject in read_jsonl(summary.rejects)] == [1, 2]


def test_arrow_reads_a_partitioned_output_as_one_table(tmp_path):
    for lang in "de", "en":
        (folder := tmp_path / f"in/lang={lang}").mkdir(parents=True)
        table = pa.table(
            {"text": pa.array(["a a", None, "b"], pa.string_view())}, metadata={"origin": "crawl"}
        )
        pq.write_table(table, folder / "part.parquet")
    models = {"first": FirstWord(), "vector": Counts()}
    for name, settings in {
        "plain": {},
        "split": {"split_by": "first"},
        "few": {"where": "lang == 'en'"},
    }.items():
        run(tmp_path / "in", f"{tmp_path}/{name}/", models, **settings)
        table = pq.read_table(tmp_path / name).sort_by("text")
        assert table.schema.metadata[b"origin"] == b"crawl"
        assert table.schema.field("vector").type == pa.list_(pa.float32(), 2)
        assert table.to_pylist()[-1] == {
            **{"text": "b", "lang": "en", "first": "b", "first_confidence": 0.5, "vector": [0, 0]}
        }
    run(
        tmp_path / "in",
        tmp_path / "one.parquet",
        models,
        where="first == 'a'",
        dropped=tmp_path / "rest.parquet",
    )
    rest = pq.read_table(tmp_path / "rest.parquet")
    assert (rest["lang"].to_pylist(), rest["vector"].to_pylist()) == (["de", "en"], [None, None])


def test_redaction_changes_only_the_strings_of_a_json_row(tmp_path):
    line = '{"text":"Ann", "text":"by \\u0041nn", "n":1.10, "to":["Ann"], "ok":"caf\\u00e9"'
    (tmp_path / "in.jsonl").write_text(line + "}\n")
    run(tmp_path / "in.jsonl", tmp_path / "out.jsonl", Finder(), redact=True)
    expected = '{"text":"[NAME]", "text":"by [NAME]", "n":1.10, "to":["[NAME]"], "ok":"caf\\u00e9", '
    assert (tmp_path / "out.jsonl").read_text().startswith(expected)


def test_redaction_names_the_written_fields_that_it_does_not_search(tmp_path, caplog):
    rows = write_rows(tmp_path / "in.jsonl", [{"id": 1, "text": "Ann", "email": "bo@example.com"}])
    run(rows, tmp_path / "kept.jsonl", Finder(), redact=True, keep=["id", "text"])
    run(rows, tmp_path / "read.jsonl", Finder(), redact=True, text=["text", "email"])
    assert "does not search" not in caplog.text
    run(rows, tmp_path / "all.jsonl", Finder(), redact=True)
    assert "--redact does not search 'email':" in caplog.text


def test_a_label_that_is_looked_for_in_the_wrong_case_is_reported(tmp_path, caplog):
    rows = write_rows(tmp_path / "in.jsonl", [{"text": "Ann and Bob"}, {"text": "nobody"}])
    run(rows, tmp_path / "right.jsonl", Finder(), where='"NAME" not in predicted_spans')
    assert "differ" not in caplog.text
    run(rows, tmp_path / "wrong.jsonl", Finder(), where='"name" not in predicted_spans')
    assert "1 of the rows differ from 'name' only in case" in caplog.text


def test_a_dropped_row_needs_no_text(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "a", "ok": true}\n{ }\n')
    run(tmp_path / "in.jsonl", "-", where="ok", dropped=tmp_path / "rest.jsonl")
    assert read_jsonl(tmp_path / "rest.jsonl") == [{"predicted_label": None, "confidence": None}]


def test_a_limit_counts_the_rows_read_and_its_trial_gives_way(tmp_path):
    for name in "abc":
        write_corpus(tmp_path / f"in/{name}.jsonl", 100, bad_every=60)
    totals = run(tmp_path / "in", out := f"{tmp_path}/out/", limit=170, where="id >= 10").totals
    assert (totals.rows, totals.dropped, totals.rejected) == (148, 20, 2)
    assert rows_of(tmp_path / "out")[-1]["id"] == 69
    assert run(tmp_path / "in", out).totals.rows == len(rows_of(tmp_path / "out")) == 297


@pytest.mark.parametrize("split_by", [None, "predicted_label"])
def test_a_restart_removes_the_earlier_runs_files_and_no_others(tmp_path, split_by):
    inputs = [write_corpus(tmp_path / f"in/{name}.jsonl", 100) for name in "abcd"]
    out, settings = tmp_path / "out", {"split_by": split_by, "dropped": f"{tmp_path}/rest/"}
    run(inputs, f"{out}/", where="id < 90", **settings)
    (out / "notes.md").write_text("mine")
    with pytest.raises(AmxsmallError, match="told to fail"):
        run(
            inputs[1:],
            f"{out}/",
            FirstWord(fail_on=text_number(70)),
            where="id < 80",
            restart=True,
            **settings,
        )
    run(inputs[:3], f"{out}/", where="id < 2", restart=True, **settings)
    assert (len(rows_of(out)), len(rows_of(tmp_path / "rest"))) == (6, 294)
    assert (out / "notes.md").exists() and not (out / "predicted_label=c").exists()


def test_a_restart_spares_an_earlier_output_that_is_now_an_input(tmp_path):
    out = tmp_path / "out"
    run(write_corpus(tmp_path / "a.jsonl", 20), f"{out}/")
    written = (out / "a.jsonl").read_bytes()
    run(out / "a.jsonl", f"{out}/", prefix="again_", split_by="again_predicted_label", restart=True)
    assert (out / "a.jsonl").read_bytes() == written
    assert len(rows_of(out)) == 40


def test_a_restarted_shard_spares_a_file_that_has_passed_to_another(tmp_path):
    inputs = [write_rows(tmp_path / f"in/{n}.jsonl.gz", [{"text": "a"}]) for n in range(6)]
    for files, order in (inputs, (0, 1)), (inputs[:4], (1, 0)):
        for index in order:
            run(files, f"{tmp_path}/out/", shard=(index, 2), restart=True)
        assert len(rows_of(tmp_path / "out")) == len(files)


def test_shards_filter_and_split_into_one_folder(tmp_path):
    corpus = write_corpus(tmp_path / "in.jsonl", 600)
    settings = {"where": "id >= 100", "split_by": "predicted_label"}
    for name, count in ("one", 1), ("three", 3):
        for index in range(count):
            run(corpus, tmp_path / name, shard=(index, count), dropped=f"{tmp_path}/{name}-rest/", **settings)
    assert rows_of(tmp_path / "three") == rows_of(tmp_path / "one")
    assert [row["id"] for row in rows_of(tmp_path / "three-rest")] == list(range(100))

    run(corpus, tmp_path / "out", shard=(0, 2), dropped=tmp_path / "rest.jsonl", **settings)
    with pytest.raises(UsageError, match="Another shard writes"):
        run(corpus, tmp_path / "out", shard=(1, 2), dropped=tmp_path / "rest.jsonl", **settings)
    run(corpus, tmp_path / "out", shard=(1, 2), dropped=tmp_path / "rest-1.jsonl", **settings)


def test_workers_that_write_their_own_files_give_the_same_bytes(tmp_path, monkeypatch):
    for n in range(8):
        write_corpus(tmp_path / f"in/{n}.jsonl", 150, bad_every=70)

    def attempt(name, workers):
        settings = {
            "where": "id > 9",
            "split_by": "predicted_label",
            "output_format": "csv",
            "workers": workers,
        }
        reading = ReadOptions(with_source=True)
        return run("in", f"{name}/kept", dropped=f"{name}/rest.csv", reading=reading, **settings).totals

    monkeypatch.chdir(tmp_path)
    expected = attempt("one", 1)
    monkeypatch.setattr("amxsmall.corpus.sinks.FileSink.write", None)  # In this process only.
    assert attempt("two", 2) == expected
    assert visible_files(tmp_path / "two") == visible_files(tmp_path / "one")
    shutil.rmtree("two/kept/predicted_label=a")
    assert attempt("two", 2) == expected
    assert visible_files(tmp_path / "two") == visible_files(tmp_path / "one")


def test_a_value_that_nearly_matches_is_dropped_with_a_warning(tmp_path, caplog):
    rows = [
        {"text": "a", "lang": lang} for lang in ("en", "EN", " en ", "en.", "ｅｎ", "de", "eng", None, ["x"])
    ]
    summary = run(write_rows(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl", where="lang == 'en'")
    assert (summary.totals.rows, summary.totals.label_counts) == (1, {"a": 1})
    assert "4 of the rows differ from 'en' only in case" in caplog.text


def test_a_field_that_few_rows_have_is_not_taken_for_a_mistake(tmp_path):
    rows = [{"text": "a"}] * 2000 + [{"text": "b", "meta": {"flagged": True}}]
    summary = run(write_rows(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl", where="not meta.flagged")
    assert (summary.totals.rows, summary.totals.dropped) == (2000, 1)


def test_a_pipes_output_is_replaced_by_a_pipes_alone(tmp_path, monkeypatch):
    out, corpus = tmp_path / "out", write_rows(tmp_path / "in.jsonl", [{"text": "c"}])
    for source, text in ("-", "a"), ("-", "b"), (corpus, ""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps({"text": text}).encode())))
        run(source, out, split_by="text")
    assert sorted(visible_files(out)) == ["/text=b/stdin.jsonl", "/text=c/in.jsonl"]


def test_a_restart_that_fails_at_once_still_owes_the_removal(tmp_path):
    inputs, out = [write_corpus(tmp_path / f"{name}.jsonl", 9) for name in "ab"], f"{tmp_path}/out/"
    run(inputs, out)
    with pytest.raises(AmxsmallError, match="told to fail"):
        run(inputs[:1], out, FirstWord(fail_on=text_number(0)), restart=True)
    assert run(inputs[:1], out).totals.rows == len(rows_of(tmp_path / "out")) == 9


def test_pandas_reads_back_its_own_table_when_split(tmp_path):
    pd = pytest.importorskip("pandas")
    pd.DataFrame({"text": ["a", "b"], "n": pd.array([1, 2], "Int64")}).to_parquet(tmp_path / "in.parquet")
    run(tmp_path / "in.parquet", tmp_path / "out", split_by="n")
    assert pd.read_parquet(tmp_path / "out")["n"].tolist() == [1, 2]
