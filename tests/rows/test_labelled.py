"""Labelled data as other tools write it gives the examples that our own rows would."""

import io
import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amxsmall.errors import DataError
from amxsmall.rows import blocks
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.tags import tagged_spans
from amxsmall.tasks.examples import read_examples
from amxsmall.tasks.shared.task import Fields


@pytest.fixture
def examples(save, caplog):
    """Each text with its labels, or with the words and the label of each of its spans."""
    caplog.set_level(logging.INFO)

    def examples(name, content=None, label=None, **options):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        files = [name if content is None else save(name, content)]
        found = read_examples(files, ReadOptions(**options), Fields(label=label), Fields())
        # What `eval` reads, by the fields that the model remembers.
        assert read_examples(files, ReadOptions(**options), Fields(), found.fields, found.task) == found
        pairs = zip(found.texts, found.answers, strict=True)
        if found.task != "extraction":
            return list(pairs)
        return [(text, [(text[start:end], name) for start, end, name in spans]) for text, spans in pairs]

    return examples


ENTITIES = [("Ann Lee left Rome", [("Ann Lee", "PER"), ("Rome", "LOC")]), ("# tag", [])]
TOKENS = [["Ann", "Lee", "left", "Rome"], ["#", "tag"]]
TAGS = [["B-PER", "I-PER", "O", "B-LOC"], ["O", "O"]]
NUMBERS, NAMES = [[1, 2, 0, 3], [0, 0]], ("O", "B-PER", "I-PER", "B-LOC")


def conll(line, head="", newline="\n"):
    sentences = [
        [line.format(n=n, token=token, tag=tag) for n, (token, tag) in enumerate(zip(*pair, strict=True), 1)]
        for pair in zip(TOKENS, TAGS, strict=True)
    ]
    return (head + "\n\n".join(map("\n".join, sentences)) + "\n").replace("\n", newline)


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv", "eng.train"])
@pytest.mark.parametrize(
    "content",
    [
        conll("{token} {tag}"),
        conll("{token}\t{tag}", newline="\r\n"),
        conll("{token}\t{tag}", newline="\r"),
        conll("{tag}\t{token}"),
        conll("{token} NN B-NP {tag}", "-DOCSTART- -X- -X- O\n\n"),
        conll("{token} -X- _ {tag}", "-DOCSTART- -X- O\n"),
        conll("{n}\t{token}\t{tag}\t-\t-", "# sent_id = 1\n# text = Ann Lee left Rome\n"),
    ],
)
def test_conll(examples, monkeypatch, name, content):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 16)
    assert examples(name, content) == ENTITIES


def test_conll_that_needs_a_word(examples):
    with pytest.raises(DataError, match=r"columns 2 and 3.*--columns"):
        examples("a.conll", nested := conll("{token} {tag} B-X"))
    assert examples("a.conll", nested, columns=("tokens", "tags")) == ENTITIES
    with pytest.raises(DataError, match=r"a\.conll:3: expected a token and its tag"):
        examples("a.conll", conll("{token} {tag}").replace("left O", "left"))


def test_the_text_of_tokens(examples):
    assert examples("a.conll", "去 O\n北 B-LOC\n京 E-LOC\n") == [("去北京", [("北京", "LOC")])]
    row = {"text": "Hi,  Ann!", "tokens": ["Hi", ",", "Ann", "!"], "tags": ["O", "O", "U-PER", "O"]}
    assert examples("a.jsonl", [row]) == [("Hi,  Ann!", [("Ann", "PER")])]
    assert examples("a.jsonl", [row | {"text": "other"}]) == [("Hi , Ann !", [("Ann", "PER")])]
    assert examples("a.csv", "text,tags\nto New York,O B-LOC I-LOC\n") == [
        ("to New York", [("New York", "LOC")])
    ]
    with pytest.raises(DataError, match=r"a\.jsonl:2: 4 tags for the 1 tokens"):
        examples("a.jsonl", [row, row | {"tokens": ["Hi"]}])
    assert examples("a.jsonl", [row | {"tags": ["O", "B"]}]) == [("Hi,  Ann!", ["O", "B"])]


@given(st.lists(st.tuples(st.sampled_from(["O", "X", "Y-Z"]), st.integers(1, 3))), st.data())
def test_every_scheme_of_tags(runs, data):
    scheme = data.draw(st.sampled_from(["IOB1", "IOB2", "BIES", "BILU", "BMES"]))
    tags, expected = [], []
    for label, length in runs:
        begin, inside, last, single = {"IOB1": "BIIB", "IOB2": "BIIB"}.get(scheme, scheme)
        if scheme == "IOB1" and not (tags and tags[-1][2:] == label):
            begin = single = "I"
        places = [single] if length == 1 else [begin, *inside * (length - 2), last]
        expected += [(len(tags), len(tags) + length, label)] * (label != "O")
        tags += ["O" if label == "O" else f"{place}-{label}" for place in places]
    assert tagged_spans([(index, index + 1) for index in range(len(tags))], tags) == expected


def test_tags_that_are_numbers(examples, caplog):
    rows = [{"tokens": tokens, "ner_tags": tags} for tokens, tags in zip(TOKENS, NUMBERS, strict=True)]
    with pytest.raises(DataError, match=r"are numbers.*--label-names"):
        examples("a.jsonl", rows)
    assert examples("a.jsonl", rows, label_names=NAMES) == ENTITIES

    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    classes = {"names": NAMES, "_type": "ClassLabel"}
    features = {"ner_tags": {"feature": classes, "_type": "List"}, "kind": classes}
    table = pa.Table.from_pylist([row | {"kind": 1, "text": " ".join(row["tokens"])} for row in rows])
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), file := io.BytesIO())
    assert examples("a.parquet", file.getvalue()) == ENTITIES
    assert examples("a.parquet", label="kind")[0][1] == "1" and "--label-names O,B-PER" in caplog.text


ONE, SEVERAL = [("late", "a"), ("wet box", "b")], [("late", "a"), ("wet box", ["a", "b"])]


def task(text, *results, **annotation):
    annotations = [{"id": 1, "result": [{"from_name": "mine", "value": x} for x in results]} | annotation]
    return {"id": 7, "data": {"text": text}, "annotations": annotations}


UNDONE = [{"id": 8, "data": {"text": "new"}, "annotations": []}, task("skipped", was_cancelled=True)]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "__label__a late\n\n__label__b\twet box\n", ONE),
        ("a.train", "late __label__a\n__label__a __label__b wet box\n", SEVERAL),
        ("a.csv", "id,text,a,b\n1,late,1,0\n2,wet box,0,1\n", ONE),
        ("a.csv", "text,a,b\nlate,TRUE,false\nwet box,1.0,1\n", SEVERAL),
        ("a.csv", 'text,topic\nlate,a\nwet box,"{""choices"": [""a"", ""b""]}"\n', SEVERAL),
        ("a.csv", "text,label\nlate,a\nwet box,a#b\nx,b\n", [("late", ["a"]), SEVERAL[1], ("x", ["b"])]),
        ("a.csv", "text,label\nlate,C#\nwet box,a#b\n", [("late", "C#"), ("wet box", "a#b")]),
        ("a.jsonl", [{"text": x, "cats": {"a": 1.0, "b": float(x != "late")}} for x, _ in ONE], SEVERAL),
        ("a.json", json.dumps([[x, {"cats": {"a": y == "a", "b": y == "b"}}] for x, y in ONE]), ONE),
        ("a.json", json.dumps([task(x, {"choices": [y]}) for x, y in ONE] + UNDONE, indent=1), ONE),
        ("a.csv", "annotation_id,text,topic\n1,late,a\n,new,\n2,wet box,b\n", ONE),
        ("a.jsonl", [{"text": x, "accept": [y], "options": [], "answer": "accept"} for x, y in ONE], ONE),
    ],
)
def test_labels(examples, name, content, expected):
    assert examples(name, content) == expected


def test_labels_that_need_a_flag(examples, caplog):
    content = "text,label\nlate,a\nwet box,a; b\nx,b\n"
    assert examples("a.csv", content)[1][1] == "a; b" and "--label-separator ';'" in caplog.text
    assert [labels for _, labels in examples("a.csv", content + "y,\n", label_separator=";")][1::2] == [
        ["a", "b"],
        [],
    ]
    assert examples("a.csv", content.replace("; ", "#"), label_separator="none")[1][1] == "a#b"
    assert examples("a.csv", "text,a,b,c\nlate,1,,1\nwet box,1,1,0\n", label_columns=("A", "b")) == SEVERAL
    with pytest.raises(DataError, match=r"a\.csv:2: 'b' must be 0 or 1"):
        examples("a.csv", "text,a,b\nlate,1,-1\nx,1,0\ny,0,1\n")
    assert examples("a.csv", 'text,label\nlate,[1 0]\nwet box,"[1, 1]"\n', label_names=("a", "b")) == SEVERAL
    assert examples("a.csv", "text,label\nlate,0\nwet box,1\n", label_names=("a", "b")) == ONE
    with pytest.raises(DataError, match=r"a\.csv:3: .*none for '1'"):
        examples("a.csv", label_names=("a",))


def test_a_folder_for_each_class(examples, save, caplog):
    for name, text in {"in/a/1.txt": "late", "in/b/2": "wet\nbox", "in/README.txt": "About"}.items():
        save(name, text)
    assert examples("in") == [("late", "a"), ("wet\nbox", "b")] and "README.txt" in caplog.text


def test_the_verdicts_of_prodigy(examples, caplog):
    verdicts = [("a", "accept"), ("b", "reject"), ("a", "ignore"), ("a", "reject")]
    rows = [{"text": str(n), "label": label, "answer": answer} for n, (label, answer) in enumerate(verdicts)]
    assert examples("a.jsonl", rows) == [("0", "a")] and "left out: 3" in caplog.text
    assert examples("a.jsonl", [rows[0], *rows[2:]]) == [("0", "a"), ("3", "not a")]
    assert [label for _, label in examples("a.jsonl", rows, label="answer")] == [x for _, x in verdicts]


TEXT, EDGES = ENTITIES[0][0], [(0, 7, "PER"), (13, 17, "LOC")]
STUDIO = [{"start": start, "end": end, "text": TEXT[start:end], "labels": [x]} for start, end, x in EDGES]
OURS = [{"start": start, "end": end, "label": label} for start, end, label in EDGES]
DOCCANO = [{"id": 0, "label": label, "start_offset": start, "end_offset": end} for start, end, label in EDGES]


@pytest.mark.parametrize(
    "rows",
    [
        [{"text": TEXT, "label": EDGES}, {"text": "# tag", "label": []}],
        [{"text": TEXT, "entities": DOCCANO, "relations": []}, {"text": "# tag", "entities": []}],
        [{"text": TEXT, "label": STUDIO, "annotation_id": 1}, {"text": "# tag", "annotation_id": 2}],
        [task(TEXT, *STUDIO), task("# tag"), *UNDONE],
        [{"text": TEXT, "ents": OURS, "cats": {}}, {"text": "# tag", "ents": [], "cats": {}}],
        [
            {"text": TEXT, "spans": OURS, "answer": "accept"},
            {"text": TEXT, "spans": OURS[:1], "answer": "reject"},
            {"text": "# tag", "answer": "accept"},
        ],
    ],
    ids=["doccano", "doccano with relations", "JSON-MIN", "Label Studio", "spaCy", "Prodigy"],
)
def test_spans(examples, rows):
    assert examples("a.jsonl", rows) == ENTITIES


def test_squad_as_a_person_saves_it(examples):
    asked = {"question": "When?", "answers": [{"text": "1990", "answer_start": 3}]}
    content = json.dumps({"data": [{"paragraphs": [{"context": "In 1990.", "qas": [asked]}]}]}, indent=2)
    ((pair, (answer,)),) = examples("a.json", content)
    assert (pair, answer.text) == (("In 1990.", "When?"), "1990")


LENGTHS = {
    "characters": len,
    "inclusive": len,
    "utf16": lambda text: len(text.encode("utf-16-le")) // 2,
    "utf8": lambda text: len(text.encode()),
    "crlf": lambda text: len(text.replace("\r\n", "\n")),
}


@pytest.mark.parametrize("convention", LENGTHS)
def test_each_convention_of_offsets_is_named_and_read(examples, convention):
    rows, length = [], LENGTHS[convention]
    for before in ["Dear café 😀\r\nmy ", "é😀😀 the\r\n\r\nnew ", "é 😀\r\n", *["the "] * 30]:
        end = length(before + "kettle") - (convention == "inclusive")
        rows.append({"text": before + "kettle is late", "spans": [[length(before), end, "product"]]})
    expected = [(row["text"], [("kettle", "product")]) for row in rows]
    assert examples("a.jsonl", rows, offsets=convention) == expected
    if convention == "characters":
        assert examples("a.jsonl") == expected
    else:
        with pytest.raises(DataError, match=rf"a\.jsonl:1: .*becomes 'kettle'.*--offsets {convention},"):
            examples("a.jsonl")
        assert examples("a.jsonl", offsets="characters") != expected


@pytest.mark.parametrize(
    ("convention", "start", "end"), [("utf8", 1, 8), ("utf8", 0, 2), ("utf16", 1, 6), ("utf16", 0, 1)]
)
def test_an_offset_inside_a_character_is_refused(examples, convention, start, end):
    with pytest.raises(DataError, match=r"a\.jsonl:1: "):
        examples("a.jsonl", [{"text": "😀 and a kettle", "spans": [[start, end, "x"]]}], offsets=convention)


def test_a_few_parts_of_words_are_no_convention(examples):
    rows = [{"text": f"two {word} left", "spans": [[4, 7, "pet"]]} for word in ["cats"] * 4 + ["cat"] * 20]
    assert {spans[0][0] for _, spans in examples("a.jsonl", rows)} == {"cat"}
    with pytest.raises(DataError, match="--offsets utf8"):
        examples("a.jsonl", [{"text": "我去北京", "spans": [[6, 12, "city"]]}])
