"""A table is read back as the rows that were written, or refused."""

import csv
import datetime
import io
import logging
from unittest.mock import patch

import pytest
from hypothesis import assume, example, given, note
from hypothesis import strategies as st

from amxsmall.errors import DataError
from amxsmall.rows import blocks
from amxsmall.rows.fields import TEXT_FIELDS, choose_field, distinct_names
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.reader import Row, read_rows, strict_rows
from tests.tiny import usual_examples

PIECES = ["late", "review", "tweet", "15", "é", " ", ",", ", ", ";", "\t", "|", '"', "\n", "\r", "\r\n", "\\"]
NAMES = ["id", "text", "label", "words", "source", "Comment", "2020", ""]


@st.composite
def tables(draw, pieces=PIECES):
    names = [draw(st.sampled_from(NAMES[:-1])), *draw(st.lists(st.sampled_from(NAMES), max_size=3))]
    piece_of = {ord("A") + index: piece for index, piece in enumerate(pieces)}  # A text is one quick draw.
    cells = st.text(list(map(chr, piece_of)), max_size=5).map(lambda text: text.translate(piece_of))
    row = st.lists(cells, min_size=len(names), max_size=len(names))
    # A blank row is no row, and a last cell that ends in CR is a CRLF.
    rows = draw(st.lists(row, min_size=1, max_size=8))
    return draw(st.permutations(names)), [x for x in rows if "".join(x).strip() and x[-1][-1:] != "\r"]


def check_read_back(folder, content, mark, table, **options):
    """Returns whether it was read, and not refused."""
    names, rows = table
    note(repr(content))
    (path := folder / ("table.tsv" if mark == "\t" else "table.csv")).write_bytes(content.encode())
    try:
        with patch.object(blocks, "BLOCK_SIZE", 1 << 18 if not options else 20):
            found = [row.fields for row in strict_rows([str(path)], ReadOptions(**options))]
    except DataError:
        return False
    written = [
        dict(zip(distinct_names(names), row, strict=True)) for row in rows if row != names or not row[1:]
    ]

    def filled(rows):  # A last column with neither a name nor a value is a delimiter that ends each line.
        return [
            {name: cell for name, cell in row.items() if cell is None or cell.strip() or name[:1].isalnum()}
            for row in rows
        ]

    assert filled(found) == filled(written)
    return True


def by_csv(table, mark, newline="\r\n", quoting=csv.QUOTE_MINIMAL):
    writer = csv.writer(file := io.StringIO(), delimiter=mark, lineterminator=newline, quoting=quoting)
    writer.writerows([table[0], *table[1]])
    return file.getvalue()


def joined(table, mark):
    return "".join(mark.join(row) + "\n" for row in [table[0], *table[1]])


marks = st.sampled_from(",;\t|")


@usual_examples(120)
@given(tables(), marks, st.sampled_from(["\n", "\r\n"]), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
@example((["id", "text", "", "source"], [["1", "a", "", "tweet"], ["2", "b", "c", "tweet"]]), ",", "\n", 0)
@example((["id", "text"], [["1", "\rlate"], ["\ta", ""], ["3", "b"], ["4", "c"]]), "\t", "\r\n", 0)
@example((["id", ""], [["tweet", "text"]]), ",", "\n", 0)
@example((["id", "text", ""], [["1", "late", " "]]), ",", "\n", 0)
@example((["id", "text"], [["1", "def f():\n\treturn"], ["2", "a\nb"]]), "\t", "\n", 0)
def test_what_the_csv_module_wrote(tmp_path_factory, table, mark, newline, quoting):
    assume(table[1] and table[1] != [table[0]] * len(table[1]))
    assume(mark in ",\t" or len(table[0]) > 1)  # Nothing in a single column tells of another delimiter.
    folder, content = tmp_path_factory.getbasetemp(), by_csv(table, mark, newline, quoting)
    check_read_back(folder, content, mark, table)
    assert check_read_back(folder, content, mark, table, delimiter=mark, header_line=1, quoting="double")


@given(tables(), st.sampled_from(",\t"))
def test_what_pandas_wrote(tmp_path_factory, table, mark):
    names, rows = table
    content = (
        pytest.importorskip("pandas").DataFrame(rows, columns=names).to_csv(sep=mark, lineterminator="\n")
    )
    indexed = ["", *names], [[str(index), *row] for index, row in enumerate(rows)]
    check_read_back(tmp_path_factory.getbasetemp(), content, mark, indexed)


@usual_examples(120)
@given(tables([piece for piece in PIECES if not {*piece} & {"\t", "\n"}] + ['"', '"']))
@example((["id", "text"], [["1", '"Late'], ["2", "twice"], ["3", '15"']]))
@example((["id", "text"], [["1", '"Late'], ["3", '15"']]))
@example((["text", "size", "id"], [['"Late', '15"', "1"]]))
@example((["id"] * 4, [["", "", "", ",review"], ["", "", "", ",late"], ["", "", '"', 'late"']]))
def test_what_a_join_wrote(tmp_path_factory, table):
    assume(table[1] and table[1] != [table[0]] * len(table[1]))
    folder, content = tmp_path_factory.getbasetemp(), joined(table, "\t")
    assert check_read_back(folder, content, "\t", table, delimiter="tab", header_line=1, quoting="none")
    # A cell that is in quotes from end to end, with any inside doubled, may as well have been quoted.
    assume(not any(cell[:1] == cell[-1:] == '"' and cell != '"' for row in table[1] for cell in row))
    assume(len(table[0]) > 1)
    check_read_back(folder, content, "\t", table)


@pytest.mark.parametrize(("mark", "inner"), [("\t", ","), (",", ";"), (";", "|")])
def test_a_list_in_a_cell_is_not_taken_for_a_header_under_a_title(read, mark, inner):
    rows = [["1", "late", f"news{inner}review"], ["2", "lost", f"news{inner}sport"], ["3", "ragged"]]
    content = joined((["no", "said", "tags"], rows), mark)
    with pytest.raises(DataError, match="Choose with --delimiter"):
        read("a.csv", content)
    assert [row["said"] for row in read("a.csv", content, delimiter=mark)] == ["late", "lost", "ragged"]


def texts(rows):
    return [row["text"] if isinstance(row, dict) else row for row in rows]


@pytest.mark.parametrize(
    "cells",
    [
        ['"Late again, she said', "twice", 'it is 15"', "reset"],
        ['"Late', 'it is 15"', 'a 5" nail'],
        ['"Fragile"', "late", "it is wet"],
        ['"Hi" she said', '""', '"a""b"', 'an "x"', '5"'],
        ["one\rline", "two"],
    ],
)
@pytest.mark.parametrize("mark", "\t|")
def test_quotes_are_text_in_a_table_that_quotes_nothing(read, cells, mark):
    table = ["id", "text"], [[str(index), cell] for index, cell in enumerate(cells)]
    assert texts(read("a.tsv", joined(table, mark))) == cells


def test_quotes_that_first_turn_up_far_into_a_file(read):
    cells = ["an ordinary row"] * 30_000 + ['"Late', "twice", '15"']
    assert texts(read("a.tsv", joined((["text", "n"], [[cell, "1"] for cell in cells]), "\t"))) == cells


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id\ttext\n1\t"Hi, you"\n2\tso long\n3\tbye\n', ["Hi, you", "so long", "bye"]),  # Excel
        ('id\ttext\n1\t"Hi you"\n2\tso\n3\tbye\n', ["Hi you", "so", "bye"]),  # PHP
        ('id\ttext\n1\t"Hi"\n2\t"so"\n', ["Hi", "so"]),
        ('id\ttext\n1\t5" nail\n2\t6" nail\n3\t"two\nlines"\n', ['5" nail', '6" nail', "two\nlines"]),
        ('text,label\n"Hi, you\nbye",a\n', ["Hi, you\nbye"]),
        ('text,label\n"Hi,\nthanks",a\n', ["Hi,\nthanks"]),
        ('id,text\n1,"Hi\nThanks,"\n', ["Hi\nThanks,"]),
        ('id,text\n1,"Hi\nIt cost 1,000"\n', ["Hi\nIt cost 1,000"]),
        ('id;text\n1;"Hallo\nDanke ;)"\n', ["Hallo\nDanke ;)"]),
    ],
)
def test_other_programs_quote_other_cells(read, content, expected):
    assert texts(read("a.csv", content)) == expected


@pytest.mark.parametrize("mark", ",\t")
def test_lines_that_are_one_row_or_two_need_a_flag(read, mark):
    content = 'id,text\n1,"Late\n2,15"\n'.replace(",", mark)
    (reject,) = read("a.csv", content)
    assert reject.startswith("a.csv:2: these 2 lines") and "--quoting" in reject
    assert texts(read("a.csv", content, quoting="none")) == ['"Late', '15"']
    assert texts(read("a.csv", content, quoting="double")) == [f"Late\n2{mark}15"]


@pytest.mark.parametrize("block_size", [9, 10, 11, 1000])
def test_the_escapes_of_spark(read, monkeypatch, block_size):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", block_size)
    content = 'id,text\n1,"a \\"b\\" c"\n2,"15\\", wet"\n3,"\\\\\n\\""\n4,C:\\dir\n'
    assert texts(read("a.csv", content, quoting="backslash")) == ['a "b" c', '15", wet', '\\\n"', "C:\\dir"]
    assert all("--quoting backslash" in reject for reject in read("a.csv", content)[:2])


def test_a_quote_that_never_closes_costs_one_row(read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 100)
    monkeypatch.setattr(blocks, "MAX_ROW_CHARACTERS", 1000)
    reject, *rows = read("a.csv", 'id,text\n0,"open\n' + "".join(f"{i},row\n" for i in range(1, 500)))
    assert reject.startswith("a.csv:2: a quote") and [int(row["id"]) for row in rows] == list(range(1, 500))
    (reject,) = read("a.csv", 'id,text\n0,"open\n' + "only prose\n" * 500)
    assert "the rest of the file is unread" in reject


def test_a_long_cell_needs_no_change_to_the_csv_module(read):
    limit = csv.field_size_limit(1000)
    try:
        assert texts(read("a.csv", f'text\n"{"x" * 200_000}"\n')) == ["x" * 200_000]
        assert csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(limit)


def test_a_header_of_any_length(read):
    names = ["text", *(f"column {index}" for index in range(15_000))]
    assert read("a.csv", joined((names, [["1"] * len(names)] * 2), ",")) == [dict.fromkeys(names, "1")] * 2


@pytest.mark.parametrize("names", ["id,text,,source", "id,words,,source", 'id,"words,,source'])
def test_no_row_is_taken_for_a_header_with_a_gap(read, names):
    rows = [f"{i},parcel {i},{'note' * (i == 7)},{['review', 'tweet'][i % 2]}\n" for i in range(20)]
    assert [row["id"] for row in read("a.csv", names + "\n" + "".join(rows))] == list(map(str, range(20)))


def test_a_late_value_under_no_name_is_kept(read):
    rows = read("a.csv", "label,text,,\n" + "a,b,,\n" * 100 + "c,d,,note\n")
    assert len(rows) == 101 and list(rows[-1].values()) == ["c", "d", "", "note"]


def test_a_title_is_passed_over_only_for_a_plain_header(read, caplog):
    with caplog.at_level(logging.INFO):
        assert read("told.csv", "Orders,\nwords,n\nhi,1\n") == [{"words": "hi", "n": "1"}]
    assert "told.csv: the header is on line 2" in caplog.text
    with pytest.raises(DataError, match=r"line 1 or 2.*--header-line"):
        read("a.csv", "Orders,\nwords,kind\nhi,you\n")
    assert read("a.csv", "By,shop,\n,,\nid,text,n\n1,hi,2\n") == [{"id": "1", "text": "hi", "n": "2"}]


@pytest.mark.parametrize("mark", ",;\t")
@pytest.mark.parametrize(
    ("title", "names", "rows"),
    [
        ("May export", ["", "Feedback"], [["0", "late"], ["1", "wet"]]),
        ("May export", ["", "0", "1"], [["7", "late", "bad"], ["3", "dry", "good"]]),
        ("Survey", ["What did you think of us?", "Stars"], [["late", "1"], ["dry", "5"]]),
        ("Our labels", ["label", "notes"], [["even", "Halves"], ["odd", "Does not"]]),
        ("Report,May,", ["id", "Feedback", "Team"], [["1", "late", "a"], ["2", "dry", "b"]]),
        ("# exported in May", ["words", "kind"], [["hi", "you"]]),
        ("```csv", ["words", "kind"], [["hi", "you"]]),
    ],
)
def test_a_title_above_a_header_that_names_no_text(read, mark, title, names, rows):
    expected = [dict(zip(names, row, strict=True)) for row in rows]
    assert read("a.csv", title.replace(",", mark) + "\n" + joined((names, rows), mark)) == expected


def test_a_missing_number_does_not_make_a_row_a_header(read):
    rows = "it came a week late,n/a,x\nit came on the day,5,y\n"
    assert len(read("a.csv", "words,stars,\n" + rows)) == 2


def test_a_header_that_comes_again_is_no_row(read, caplog):
    first, reject, last = read("a.csv", '\ufeff"text",label\na,b\n\ufeff"text",label\nc,d\n')
    assert (first["text"], last["text"]) == ("a", "c") and reject.startswith("a.csv:3: the header again")
    assert len(list(strict_rows(["a.csv"]))) == 2 and "Repeats of the header" in caplog.text


@pytest.mark.parametrize("mark", ",;\t")
def test_a_table_with_no_header(read, mark):
    rows = [["late", "where is my new kettle"], ["review", "a fine kettle it is"], ["review", "no good"]]
    content = "".join(mark.join(row) + "\n" for row in rows)
    expected = [{"label": label, "text": text} for label, text in rows]
    assert read("a.csv", content, columns=["label", "text"]) == expected
    assert read("a.csv", content, columns=["label", "text"], header_line=1) == expected[1:]
    with pytest.raises(DataError, match=r"no header.*--columns"):
        choose_field([row for row in read_rows("a.csv") if isinstance(row, Row)], None, TEXT_FIELDS, "--text")
    with pytest.raises(DataError, match=r"no header.*--columns"):
        read("a.csv", content.partition("\n")[2])


def workbook(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_workbook(read, monkeypatch):
    monkeypatch.setattr("amxsmall.rows.workbook.SAMPLE_ROWS", 4)
    day = datetime.date(2024, 5, 1)
    rows = [
        ["Orders"],
        [],
        ["text", "n", "on"],
        ["two_x000D_\nlines", 3.0, day],
        [],
        ["007", 0.5],
        ["x", True],
    ]
    expected = [("two\r\nlines", "3", "2024-05-01"), ("007", "0.5", ""), ("x", "TRUE", "")]
    assert [tuple(row.values()) for row in read("a.xlsx", workbook(May=rows))] == expected
    assert [row.place for row in read_rows("a.xlsx")] == ["a.xlsx:4", "a.xlsx:6", "a.xlsx:7"]

    assert len(read("a.xlsx", workbook(About=[["Exported in May"]], May=rows))) == 3
    both = workbook(May=rows, June=[["review", "a"]])
    with pytest.raises(DataError, match=r"'May', 'June'.*--sheet"):
        read("a.xlsx", both)
    assert read("a.xlsx", both, sheet="june", columns=("text", "label")) == [{"text": "review", "label": "a"}]
    with pytest.raises(DataError, match=r"not a whole \.xlsx"):
        read("a.xlsx", both[:-50])
