"""What goes in comes out, whatever the two formats."""

import csv
import datetime
import gzip
import json
from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amxsmall.errors import DataError, UsageError
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.reader import read_rows
from amxsmall.tasks.shared.annotation import Annotations
from tests.corpus.stand_in import read_jsonl, run, text_number, write_corpus
from tests.stages.toys import Toy


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("extension", ["jsonl", "csv", "tsv", "jsonl.gz", "csv.zst", "parquet"])
def test_every_output_is_an_input_and_the_same_from_any_number_of_workers(tmp_path, extension):
    pytest.importorskip({"csv.zst": "zstandard", "parquet": "pyarrow"}.get(extension, "csv"))
    corpus = write_corpus(tmp_path / "in.jsonl", 400)
    one, two, again = (tmp_path / f"{name}.{extension}" for name in ("one", "two", "again"))
    totals = run(corpus, one).totals
    assert (totals.rows, totals.tokens, totals.skipped_network) == (400, 1200, 134)
    assert totals.label_counts == Counter(a=134, b=133, c=133)
    assert run(corpus, two, workers=2).totals == totals
    assert one.read_bytes() == two.read_bytes()
    run(one, again, prefix="second_")
    rows = [row.fields for row in read_rows([again])]
    assert [row["text"] for row in rows] == [text_number(i) for i in range(400)]
    assert all(row["predicted_label"] == row["second_predicted_label"] == row["text"][0] for row in rows)
    assert sorted(tmp_path.iterdir()) == [again, corpus, one, two]


def test_json_passes_through_digit_for_digit(tmp_path):
    line = r'{"id":123456789012345678901234567890,"price":1.10,"zip":"007","no":null,"text":"a \ud83d"'
    (tmp_path / "in.jsonl").write_text(line + "}\n")
    run(tmp_path / "in.jsonl", tmp_path / "out.jsonl.gz")
    written = gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).decode()
    assert written == line + ', "predicted_label": "a", "confidence": 0.25}\n'


@given(texts=st.lists(st.none() | st.text('a é,\t"\r\n\0=', max_size=300), max_size=30))
def test_rows_in_are_rows_out_and_rows_rejected(tmp_path_factory, texts):
    folder, texts = tmp_path_factory.getbasetemp(), ["first", *texts]
    (folder / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    summary = run(folder / "in.jsonl", folder / "out.csv")
    assert [row["text"] for row in read_csv(folder / "out.csv")] == [t for t in texts if t is not None]
    rejects = read_jsonl(summary.rejects) if summary.rejects else []
    assert [reject["line"] for reject in rejects] == [i for i, text in enumerate(texts, 1) if text is None]
    assert summary.totals.rows + summary.totals.rejected == len(texts)
    assert (folder / "out.csv.rejects.jsonl").exists() == bool(rejects)


def test_a_table_has_a_column_for_a_field_that_turns_up_late(tmp_path):
    corpus = write_corpus(tmp_path / "in.jsonl", 400)
    with corpus.open("a") as file:
        file.write('{"text": "z", "late": {"k": [1, true]}}\n')
    run(corpus, tmp_path / "out.csv", workers=2)
    rows = read_csv(tmp_path / "out.csv")
    assert list(rows[0]) == ["id", "text", "late", "predicted_label", "confidence"]
    assert (rows[0]["late"], rows[-1]["late"], rows[-1]["id"]) == ("", '{"k": [1, true]}', "")


def test_our_text_cannot_run_as_a_formula_and_theirs_is_unchanged(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-1+2", "+cmd", "-1", "plain"]
    (tmp_path / "in.txt").write_text("\n".join(texts))
    run(tmp_path / "in.txt", tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert [row["text"] for row in rows] == texts
    assert [row["predicted_label"] for row in rows] == ["'=1+1", "'@SUM(A1)", "'-1+2", "'+cmd", "-1", "plain"]


def test_keep_and_nested_fields(tmp_path):
    corpus, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    corpus.write_text('{"confidence": 9, "post": {"id": 5, "words": "a b"}}\n')
    added = {"predicted_label": "a", "confidence": 0.25}
    with pytest.raises(UsageError, match=r"in\.jsonl:1.*'confidence'.*--prefix.*--keep"):
        run(corpus, out, text="post.words")
    run(corpus, out, text="post.words", keep=("Post.ID",))
    assert read_jsonl(out) == [{"post.id": 5, **added}]
    run(corpus, out, text="post.words", keep=())
    assert read_jsonl(out) == [added]
    with pytest.raises(DataError, match=r"no field 'nope'.*--keep"):
        run(corpus, out, text="post.words", keep=("nope",))
    assert read_jsonl(out) == [added]


def test_a_late_clash_is_rejected_not_overwritten(tmp_path):
    corpus = write_corpus(tmp_path / "in.jsonl", 400)
    with corpus.open("a") as file:
        file.write('{"text": "z", "confidence": "theirs"}\n')
    (reject,) = read_jsonl(run(corpus, tmp_path / "out.jsonl").rejects)
    assert (reject["file"], reject["line"]) == (str(corpus), 401) and "--prefix" in reject["reason"]


def test_a_folder_gets_one_output_for_each_input(tmp_path):
    write_corpus(tmp_path / "in/x/a.jsonl", 200, bad_every=150)
    (tmp_path / "in/b.csv.gz").write_bytes(gzip.compress(b"TEXT;n\nb c;01\n"))
    (tmp_path / "in/empty.csv").write_text("text\n")
    summary = run(tmp_path / "in", f"{tmp_path}/out/", workers=2)
    assert len(read_jsonl(tmp_path / "out/x/a.jsonl")) == 199
    table = gzip.decompress((tmp_path / "out/b.csv.gz").read_bytes())
    assert table == b"TEXT,n,predicted_label,confidence\nb c,01,b,0.25\n"
    assert (tmp_path / "out/empty.csv").read_text() == "text,predicted_label,confidence\n"
    assert summary.rejects == tmp_path / "out/_rejects/rejects.jsonl"
    assert len(list(read_rows([tmp_path / "out"]))) == summary.totals.rows == 200


def test_parquet_types_pass_through(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pa.table(
        {
            "text": pa.array(["a", None, "b"]).dictionary_encode(),
            "id": pa.array([2**64 - 1, 0, None], pa.uint64()),
            "price": [Decimal("1.10"), None, Decimal("2.00")],
            "at": pa.array([1, 2, 3], pa.timestamp("ns")),
            "day": [datetime.date(2024, 5, 1)] * 3,
            "meta": pa.array([{"n": 1}] * 3, pa.struct([("n", pa.int8())])),
            "blob": [b"\xff", b"", b""],
            "score": pa.array([float("nan"), 0, 0.5], pa.float32()),
        }
    )
    pq.write_table(table, corpus := tmp_path / "in.parquet")
    assert read_jsonl(run(corpus, tmp_path / "out.parquet").rejects)[0]["line"] == 2
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.schema.types[:-2] == table.schema.types
    assert written.select(range(1, 7)).equals(table.select(range(1, 7)).take([0, 2]))
    run(corpus, tmp_path / "kept.parquet", keep=("meta.n",))
    assert pq.read_schema(tmp_path / "kept.parquet").field("meta.n").type == pa.int8()
    run(corpus, tmp_path / "out.jsonl")
    assert list(read_jsonl(tmp_path / "out.jsonl")[0].values())[:8] == [
        *("a", 2**64 - 1, "1.10", "1970-01-01 00:00:00.000000001", "2024-05-01", {"n": 1}, "/w==", None)
    ]


def test_json_gets_parquet_types_that_hold_every_row(tmp_path):
    pq = pytest.importorskip("pyarrow.parquet")
    early = {"text": "a", "grows": 1, "mixed": 1, "long": 2**60 + 1, "meta": {"a": 1}, "empty": {}}
    late = {"text": "b", "grows": 1.5, "mixed": "x", "long": 0.5, "meta": {"b": "y"}, "new": 10**30}
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, [early] * 100 + [late])))
    run(tmp_path / "in.jsonl", tmp_path / "out.parquet")
    first, *_, last = (list(row.values()) for row in pq.read_table(tmp_path / "out.parquet").to_pylist())
    assert first == ["a", 1.0, "1", str(2**60 + 1), {"a": 1, "b": None}, "{}", None, "a", 0.5]
    assert last == ["b", 1.5, "x", "0.5", {"a": None, "b": "y"}, None, str(10**30), "b", 0.5]


class WholeText(Toy):
    def output_fields(self, options):
        return {"predicted_spans": "spans"}

    def annotate(self, texts, options):
        spans = [
            [{"start": 0, "end": len(t), "label": "x", "text": t, "confidence": 1.0}] if t else []
            for t in texts
        ]
        return Annotations({"predicted_spans": spans}, 0)


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
def test_spans_of_documents(tmp_path, extension):
    pytest.importorskip("pyarrow" if extension == "parquet" else "csv")

    texts = ["", "=é\r\nb", "long " * 1000]
    (tmp_path / "in").mkdir()
    for i, text in enumerate(texts):
        (tmp_path / f"in/{i}.md").write_bytes(text.encode())
    run(
        tmp_path / "in",
        out := tmp_path / f"out.{extension}",
        WholeText(),
        reading=ReadOptions(format="document"),
    )
    spans = [row.fields["predicted_spans"] for row in read_rows([out])]
    expected = WholeText().annotate(texts, None).columns["predicted_spans"]
    assert (list(map(json.loads, spans)) if extension == "csv" else spans) == expected


def test_what_arrow_would_change_or_cannot_hold_is_text(tmp_path):
    pq = pytest.importorskip("pyarrow.parquet")
    deep = json.loads("[" * 100 + "]" * 100)
    rows = [{"text": "a", "flat": x, "inner": {"x": [x]}, "deep": deep} for x in (0.5, True)]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run(tmp_path / "in.jsonl", tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet", columns=["flat", "inner", "deep"]).to_pylist()
    assert [{"text": "a"} | {key: json.loads(row[key]) for key in row} for row in written] == rows
    assert written[1]["flat"] == "true" and written[1]["inner"] == '{"x": [true]}'
