import bz2
import csv
import gzip
import io
import json
import lzma
import tracemalloc
from itertools import product
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amxsmall.errors import DataError, UsageError
from amxsmall.rows import blocks, compression
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.reader import Reject, read_rows, strict_rows

TABLE = [{"id": "007", "text": "café, please"}, {"id": "008", "text": "tea"}]
CLEAN = 'id,text\n007,"café, please"\n008,tea\n'
AS_SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "semicolons": "id;text\n007;café, please\n008;tea\n",
    "tabs": "id\ttext\n007\tcafé, please\n008\ttea\n",
    "pipes": "id|text\n007|café, please\n008|tea\n",
    "all quoted": '"id";"text"\n"007";"café, please"\n"008";"tea"\n',
    "blank after delimiter": 'id, text\n007, "café, please"\n008, tea\n',
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "blank rows": '\nid,text\n\n007,"café, please"\n  \n008,tea\n,\n\n',
    "title": "Orders\n" + CLEAN,
    "title as Excel pads it": "Orders,\n,\n" + CLEAN,
    "title with a comma": "Orders, May\n\nid;text\n007;café, please\n008;tea\n",
    "title that is a usual name": "Review\n\n" + CLEAN,
    "export details": "Exported: 2024-05-01\nBy: shop\n\n" + CLEAN,
    "sep line": "sep=;\nid;text\n007;café, please\n008;tea\n",
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_a_table_as_people_save_it(read, content):
    assert read("a.CSV", content) == TABLE


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (",text\n0,hi\n", [{"": "0", "text": "hi"}]),
        ("text,text,text_2\na,b,c\n", [{"text": "a", "text_3": "b", "text_2": "c"}]),
        ('text\n""\na;b\nc;d\n', [{"text": ""}, {"text": "a;b"}, {"text": "c;d"}]),
        ("kind,words\nreview,hi\n", [{"kind": "review", "words": "hi"}]),
        (
            "id,words\r\r\n1,a\r\r\nreview,b\r\r\n",
            [{"id": "1", "words": "a"}, {"id": "review", "words": "b"}],
        ),
        ("Orders\nid;words\n1;a, b\n2;c\n", [{"id": "1", "words": "a, b"}, {"id": "2", "words": "c"}]),
        ("text,label\nshort\n", [{"text": "short", "label": None}]),
        (
            'id\ttext\n1\t"Hi" she said\n2\t5" nail\n',
            [{"id": "1", "text": '"Hi" she said'}, {"id": "2", "text": '5" nail'}],
        ),
        ("text,label\n", []),
        ("", []),
    ],
)
def test_odd_tables(read, content, expected):
    assert read("a.csv", content) == expected


@pytest.mark.parametrize("name", ["a.csv", "no_extension"])
@pytest.mark.parametrize("mark", ";\t|")
@pytest.mark.parametrize("header", [("instruction", "response"), ("context", "question")])
def test_a_header_of_prompts_or_passages_outweighs_a_comma_in_every_row(read, name, mark, header):
    rows = [("Well, who?", "Ann"), ("And then, where?", "Rome")]
    content = "".join(mark.join(row) + "\n" for row in [header, *rows])
    assert read(name, content) == [dict(zip(header, row, strict=True)) for row in rows]


def test_inputs_may_be_one_name_or_any_collection_of_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "a.csv").write_text(CLEAN, encoding="utf-8")
    for inputs in "a.csv", path, [path], tmp_path.glob("*.csv"):
        assert [row.fields for row in read_rows(inputs)] == TABLE
    for wrong, cause in (None, "must be a path"), ([b"a.csv"], "must be a path"), ([], "empty"):
        with pytest.raises(UsageError, match=cause):
            list(read_rows(wrong))
    with pytest.raises(UsageError, match="ReadOptions"):
        list(read_rows(path, "csv"))


def test_a_tab_may_be_named():
    assert {ReadOptions(delimiter=name).delimiter for name in ("tab", r"\t", "\t")} == {"\t"}


def test_a_flag_settles_what_is_ambiguous(read):
    with pytest.raises(DataError, match=r"a\.csv.*--delimiter"):
        read("a.csv", "a,b;c\n1,2;3\n")
    assert read("a.csv", "a,b;c\n1,2;3\n", delimiter=";") == [{"a,b": "1,2", "c": "3"}]
    with pytest.raises(DataError, match=r"line 1 or 4.*--header-line"):
        read("a.csv", with_notes := "Exported,2024-05-01\nBy,shop\n\n" + CLEAN)
    assert read("a.csv", with_notes, header_line=4) == TABLE
    with pytest.raises(DataError, match="--format"):
        read("a.dat", CLEAN)
    assert read("a.dat", CLEAN, format="csv") == read("no_extension", CLEAN) == TABLE


def test_other_encodings_are_named_and_never_guessed(read):
    reject, row = read("a.csv", CLEAN.encode("cp1252"))
    assert reject.startswith("a.csv:2: ") and "--encoding" in reject and row == TABLE[1]
    assert read("a.csv", CLEAN.encode("cp1252"), encoding="cp1252") == TABLE
    for content in CLEAN.encode("utf-16"), "numéro,text\n1,a\n".encode("cp1252"):
        with pytest.raises(DataError, match="--encoding"):
            read("a.csv", content)
    assert read("a.csv", CLEAN.encode("utf-16"), encoding="utf-16") == TABLE
    with pytest.raises(UsageError, match="--encoding"):
        ReadOptions(encoding="klingon")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", b"a,b;c\n1,2;3\n"),
        ("a.csv", b"Exported,2024-05-01\nBy,shop\n\nid,text\n1,a\n"),
        ("a.csv", b"id,text\n1,a\n2,b\n3,c,d\n"),
        ("a.csv", b"num\xe9ro,text\n1,a\n"),
        ("a.txt", b"caf\xe9\n"),
        ("a.txt", CLEAN.encode("utf-16")),
        ("a.dat", b"a\n"),
    ],
)
def test_a_flag_is_suggested_only_to_a_user_who_has_flags(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    for place, has_flags in product([tmp_path / name, tmp_path], [True, False]):
        with pytest.raises(DataError) as caught:
            list(strict_rows([str(place)], ReadOptions(has_flags=has_flags)))
        assert (" --" in str(caught.value)) == has_flags


def test_a_bad_table_row_costs_only_itself(read):
    rows = read("a.csv", 'id,text\n1,"two\nlines"\n2,"open\n3,fine\n4,"a, b"\n5,c, d\n')
    assert [row["id"] for row in rows if isinstance(row, dict)] == ["1", "3", "4"]
    assert rows[1].startswith("a.csv:4: a quote") and rows[4].startswith("a.csv:7: 3 cells")


def test_a_bad_json_row_costs_only_itself(read):
    bad = [b'{"text": ', b"[1]", b'{"text": "\xff"}', b"[" * 100_000, b'{"a": 1} {"a": 2}']
    rows = read("a.jsonl", b"\n".join([b'{"text": "a"}', b"", *bad, b'{"text": "b"}']))
    assert [rows[0], rows[-1]] == [{"text": "a"}, {"text": "b"}]
    assert [row.split(": ")[0] for row in rows[1:-1]] == [f"a.jsonl:{line}" for line in range(3, 8)]


def test_json_arrays(read):
    assert read("a.json", json.dumps(TABLE, indent=2)) == read("a.jsonl", json.dumps(TABLE)) == TABLE
    assert read("a.json", "\n".join(map(json.dumps, TABLE))) == TABLE
    assert read("a.json", " [ ]\n") == []
    first, broken, last = read("a.json", '[\n{"a": 1},\n{"a": oops},\n{"a": 3}\n]')
    assert (first, last) == ({"a": 1}, {"a": 3}) and broken.startswith("a.json:3: broken JSON")
    first, cut = read("a.json", '[{"a": 1},')
    assert first == {"a": 1} and "cut short" in cut


@pytest.mark.parametrize("gap", ["\n", " "])
@pytest.mark.parametrize("broken", ['{"a": 2', '{"a": {"b": 2', '{"a": [2}', '{"a": 2,', "7"])
def test_a_broken_item_spares_the_rest_of_an_array(read, broken, gap):
    first, reject, *rest = read("a.json", f",{gap}".join(['[{"a": 1}', broken, '{"a": 3}', '{"a": 4}]']))
    assert [first, *rest] == [{"a": 1}, {"a": 3}, {"a": 4}] and reject.startswith("a.json:")


def test_other_faults_of_an_array(read):
    assert read("a.json", '[{"a": "1},\n{"a": 2}\n{"a": 3}]\n[{"a": 4}]')[1:] == [{"a": n} for n in (2, 3, 4)]
    assert "the rest of the file is unread" in read("a.json", '[{"a": [1,\n{"a": 2},\n{"a": 3}]')[0]


def test_indented_objects(read):
    assert read("a.json", "".join(json.dumps(row, indent=2) for row in TABLE)) == TABLE
    assert read("a.json", '{"v": 2, "data": [\n{"a": 1}\n]}') == [{"v": 2, "data": [{"a": 1}]}]
    assert read("a.jsonl", '{"a": 1,\n{"a": 2}\n')[1:] == [{"a": 2}]


@pytest.mark.parametrize("depth", [256, 257, 5000])
def test_json_is_read_to_a_stated_depth(read, depth):
    (row,) = read("a.jsonl", '{"k":' * depth + "1" + "}" * depth)
    assert isinstance(row, dict) if depth == 256 else row == "a.jsonl:1: JSON that nests more than 256 deep"


def test_rows_can_say_where_they_are_from(read):
    def source(name, line):
        return {"source_file": name, "source_line": line}

    rows = read("a.txt", "one\rline\n\n\ntwo\r\n", with_source=True)
    assert rows == [{"text": "one\rline"} | source("a.txt", 1), {"text": "two"} | source("a.txt", 4)]
    assert read("a.txt", "one\rtwo\r") == read("a.txt", "one\r\r\ntwo") == [{"text": "one"}, {"text": "two"}]
    assert (
        "leave out --with-source"
        in read("a.jsonl", '{ }\n{"n": 1.0e1}\n{"source_line": 1}', with_source=True)[2]
    )
    spelt = [row.json for row in list(read_rows("a.jsonl", ReadOptions(with_source=True)))[:2]]
    assert list(map(json.loads, spelt)) == [source("a.jsonl", 1), {"n": 10} | source("a.jsonl", 2)]


def test_plain_text(read):
    content = "one\x0cline\u2028still\r\n\n two \n"
    assert read("a.txt", content) == [{"text": "one\x0cline\u2028still"}, {"text": " two "}]
    assert read("a.md", content, format="document") == [{"file": "a.md", "text": content}]


def serialise(format, rows, newline):
    """The file's bytes, and the line on which each row begins. A row is its text and its fault, if any."""
    head, pieces = {"csv": "id,text" + newline, "json": "["}.get(format, ""), []
    for i, (text, fault) in enumerate(rows):
        text = {"too long": text + "x" * 401 + text, "bad bytes": text + "§"}.get(fault, text)
        if format == "csv":
            csv.writer(record := io.StringIO()).writerow([i, text, *["extra"] * (fault == "broken")])
            piece = record.getvalue().removesuffix("\r\n")
        else:
            indent, comma = {"json": (1, ","), "ndjson": (1, "")}.get(format, (None, ""))
            piece = json.dumps({"id": str(i), "text": text}, indent=indent, ensure_ascii=False) + comma
            piece = piece.replace(":", "") if fault == "broken" else piece
        pieces.append(piece + newline)
    before = [head + "".join(pieces[:i]) for i in range(len(pieces))]
    lines = [text.count("\n") + 1 for text in before]
    content = head + "".join(pieces)
    content = content.rstrip(",\r\n") + "]" if format == "json" else content
    return content.encode().replace("§".encode(), b"\xff"), lines


faults = st.sampled_from([None, None, None, "too long", "bad bytes", "broken"])


@pytest.mark.parametrize("format", ["csv", "jsonl", "json", "ndjson"])
@given(
    rows=st.lists(st.tuples(st.text('a é,"\r\n\\[]{}', max_size=40), faults), max_size=12),
    newline=st.sampled_from(["\n", "\r\n"]),
    block_size=st.integers(8, 90),
    chunk_bytes=st.sampled_from([1, 7, 1000]),
)
def test_every_row_comes_whole_or_is_rejected_with_its_line_wherever_the_cuts_fall(
    tmp_path_factory, format, rows, newline, block_size, chunk_bytes
):
    content, lines = serialise(format, rows, newline)
    path = tmp_path_factory.getbasetemp() / f"cuts.{format}"
    path.write_bytes(content)
    with (
        patch.multiple(blocks, BLOCK_SIZE=block_size, MAX_ROW_CHARACTERS=400),
        patch.object(compression, "CHUNK_BYTES", chunk_bytes),
    ):
        found = list(read_rows([str(path)], ReadOptions(quoting="double")))
    assert [row.place for row in found] == [f"{path}:{line}" for line in lines]
    expected = [None if fault else {"id": str(i), "text": text} for i, (text, fault) in enumerate(rows)]
    assert [None if isinstance(row, Reject) else row.fields for row in found] == expected


def test_a_huge_row_is_refused_in_bounded_memory(read, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_ROW_CHARACTERS", 1_000_000)
    content = gzip.compress(b"before\n" + b"x" * 30_000_000 + b"\nafter\n", compresslevel=1)
    tracemalloc.start()
    before, huge, after = read("a.txt.gz", content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (before, after) == ({"text": "before"}, {"text": "after"})
    assert huge.startswith("a.txt.gz:2: the row is longer")
    assert peak < 8_000_000


@pytest.mark.parametrize("extension", ["gz", "zst"])
def test_archives_whole_and_truncated(read, extension):
    compress = gzip.compress if extension == "gz" else pytest.importorskip("zstandard").compress
    expected = [{"text": f"row {i * i}"} for i in range(40_000)]
    content = "".join(row["text"] + "\n" for row in expected).encode()
    packed = compress(content[:1001]) + compress(content[1001:])
    assert read(f"a.txt.{extension}", packed) == expected
    *good, damage = read(f"a.txt.{extension}", packed[: len(packed) * 3 // 4])
    assert len(good) > 15_000 and good == expected[: len(good)]
    assert damage.startswith(f"a.txt.{extension}:{len(good) + 1}: the archive is cut short")
    with_header = read(f"a.csv.{extension}", b"text\nnot an archive\n")
    assert len(with_header) == 1 and "damaged" in with_header[0]


def test_folders_and_globs(tmp_path, caplog):
    for name in ["b.txt", "a/2.txt", "a/1.txt", "_SUCCESS", ".hidden/c.txt", "notes.md", "[x].txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)

    def texts(*names):
        return [row.fields["text"] for row in read_rows([str(tmp_path / name) for name in names])]

    assert texts("") == ["[x].txt", "a/1.txt", "a/2.txt", "b.txt"]
    assert "notes.md" in caplog.text
    assert texts("b.txt", "**/?.txt", "[x].txt") == ["b.txt", "a/1.txt", "a/2.txt", "[x].txt"]
    with pytest.raises(DataError, match=r"\*\.csv: no such file"):
        texts("*.csv")


def test_a_folder_gives_its_data_once(save, tmp_path, caplog):
    for name in "README.txt", "manifest.json", "dataset_info.json", "out.csv.rejects.jsonl", "source.xlsx":
        save(f"in/{name}", '{"text": "not data"}')
    save("in/a/1.txt", "one")
    (tmp_path / "in/latest").symlink_to("a")
    (tmp_path / "in/a/up").symlink_to("..")
    assert [row.place for row in read_rows(["in", "in/latest/1.txt"])] == ["in/a/1.txt:1"]
    assert "left out 4 as not data, such as in/README.txt" in caplog.text
    save("in/notice_12.txt", "data")
    assert len(list(read_rows(["in", "in/manifest.json"]))) == 3


def test_data_may_begin_with_the_name_of_paperwork(save):
    data = ["in/citation_train.json", "in/license_plates.txt", "in/notice-board.txt"]
    for name in *data, "in/LICENSE-MIT.txt", "in/readme_zh.txt", "in/license.txt":
        save(name, '{"text": "a"}')
    assert [row.place for row in read_rows("in")] == [f"{name}:1" for name in data]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_lines_that_end_in_cr_with_an_lf_to_end_the_file(read, end):
    assert read("a.txt", "a\rb\rc" + end) == [{"text": text} for text in "abc"]


def test_an_archive_is_never_read_as_text(read, monkeypatch):
    packed = gzip.compress(CLEAN.encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(packed)))
    assert [row.fields for row in read_rows("-")] == read("a.csv", packed) == TABLE
    for content in bz2.compress(b"a"), lzma.compress(b"a"), b"PK\x03\x04\x14", b"PAR1\x15\x04":
        with pytest.raises(DataError, match="this is not text but"):
            read("a", content)
    assert read("a.csv.zstd", pytest.importorskip("zstandard").compress(CLEAN.encode())) == TABLE


def warc_record(kind, body):
    headers = f"WARC-Type: {kind}\r\nWARC-Target-URI: http://a.example/\r\nContent-Length: {len(body)}"
    return f"WARC/1.0\r\n{headers}\r\n\r\n".encode() + body + b"\r\n\r\n"


def test_wet(read):
    pytest.importorskip("warcio")
    texts = ["café\n\nWARC/1.0\n", "", "long " * 60_000, "last page"]
    records = [warc_record("warcinfo", b"a: b"), *(warc_record("conversion", x.encode()) for x in texts)]
    members = b"".join(map(gzip.compress, records))
    for content in members, gzip.compress(b"".join(records)):
        rows = read("a.warc.wet.gz", content)
        assert [(row["text"], row["url"]) for row in rows] == [(x, "http://a.example/") for x in texts]
    *good, cut = read("a.wet.gz", members[:-30])
    assert good == rows[:3] and cut.startswith("a.wet.gz:5: ")
    assert read("a.wet", b"".join(records)[:-8])[3:] == ["a.wet:5: the record is cut short"]
    odd = read("a.wet", warc_record("conversion", b"\xff") + warc_record("response", b"a") + records[4])
    assert "utf-8" in odd[0] and "response" in odd[1] and odd[2] == rows[3]
    assert "not a WARC record" in read("a.wet", "some text\n")[0]
    converted = warc_record("conversion", b"one\ntwo\nthree").replace(b"o\nt", b"o\r\nt")
    overrun, last = read("a.wet", converted + records[4])
    assert overrun.startswith("a.wet:1: the text runs past its Content-Length") and last == rows[3]
