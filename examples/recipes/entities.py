"""The recipe of the shipped model `entities`. Its model card says where the data is published.

    python examples/recipes/entities.py DATA -o entities

A BERT tagger labels sentences of many kinds. The student learns those first, and then rows that people
labelled, whose conventions it should end with. Both are also shown in other cases, with other names, and
as lists. The teacher's labels are kept in the work folder, so a second run skips them.
"""

import argparse
import json
import logging
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from amxsmall import Extractor
from amxsmall.cli.main import main as amxsmall
from amxsmall.recipes.distillation.passages import draw_passages
from amxsmall.recipes.sources import Source

TEACHER = "dslim/bert-base-NER"
PASSAGES = {
    "pretrain/wikipedia_recent": 15_000,
    "pretrain/wikipedia": 5_000,
    "pretrain/news": 9_000,
    "pretrain/talk_pages": 10_000,
    "pretrain/oanc": 4_000,
    "pretrain/stackexchange": 3_000,
    "pretrain/dialogue": 5_000,
    "pretrain/stories": 1_500,
    "multilingual/en.jsonl.gz": 5_000,
}
LABELS = {
    "PER": "person",
    "ORG": "organization",
    "LOC": "location",
    "person": "person",
    "corporation": "organization",
    "group": "organization",
    "location": "location",
}
LEAST_CONFIDENCE = 0.6  # A row with a less certain span is left out.
SEPARATORS = ["\n", "\n", ", ", "; ", "\n- ", "\n* ", "\t", " | ", " / ", ",\n"]
HEADINGS = {
    "person": ["Name", "From", "To", "Cc", "Author", "Attendees", "Contact", "Signed", "Customer"],
    "organization": ["Company", "Employer", "Organization", "Sponsors", "Vendor", "Members"],
    "location": ["City", "Country", "Location", "Offices", "Destination", "Place of birth"],
}

Row = tuple[str, list[tuple[int, int, str]]]
Names = dict[str, list[str]]


def write_passages(data: Path, file: Path) -> None:
    """Three in four have a capital within, since a sentence with no name teaches little for what it costs."""
    with file.open("w", encoding="utf-8") as out:
        for path, count in PASSAGES.items():
            drawn = draw_passages(
                Source(path=path).documents(data), 4 * count, strip="^(User|Agent): ", seed=0
            )
            likely = [text for text in drawn[count // 4 :] if re.search(r"[a-z,] [A-Z][A-Za-z]", text)]
            for text in (drawn[: count // 4] + likely)[:count]:
                print(json.dumps({"text": text}), file=out)


def read(root: Path, path: str) -> Iterator[Row]:
    for row in Source(path=path).rows(root):
        spans = [span for span in row.fields["spans"] if span["label"] in LABELS]
        if all(span.get("confidence", 1) >= LEAST_CONFIDENCE for span in spans):
            yield row.fields["text"], sorted((x["start"], x["end"], LABELS[x["label"]]) for x in spans)


def names_in(rows: list[Row]) -> Names:
    found = defaultdict(set)
    for text, spans in rows:
        for start, end, label in spans:
            if end - start > 2 and text[start].isupper():
                found[label].add(text[start:end])
    return {label: sorted(found[label]) for label in sorted(found)}


def joined(parts: list[tuple[str, str | None]]) -> Row:
    """A row from pieces of text, each with its label or None."""
    text, spans = "", []
    for part, label in parts:
        spans += [(len(text), len(text) + len(part), label)] if label else []
        text += part
    return text, spans


def with_other_names(row: Row, names: Names, rng: random.Random) -> Row:
    """The context must then say what a name is, as it must for a name that was never seen."""
    (text, spans), done = row, 0
    parts: list[tuple[str, str | None]] = []
    for start, end, label in spans:
        name = rng.choice(names[label])
        if label == "person" and " " not in text[start:end]:
            name = rng.choice(name.split())
        parts += [(text[done:start], None), (name, label)]
        done = end
    return joined([*parts, (text[done:], None)])


def in_some_case(row: Row, rng: random.Random) -> Row:
    text = rng.choices([row[0], row[0].lower(), row[0].upper()], [0.82, 0.13, 0.05])[0]
    return (text, row[1]) if len(text) == len(row[0]) else row


def as_list(names: Names, words: list[str], rng: random.Random) -> Row:
    """Names of one kind in a list, or of several in a form. One list in five is of ordinary words."""
    label, separator, kind = rng.choice(list(names)), rng.choice(SEPARATORS), rng.random()
    heading = rng.choice([*HEADINGS[label], *[""] * 4]) if kind > 0.2 else ""
    parts: list[tuple[str, str | None]] = [(heading + rng.choice([": ", ":\n"]), None)] if heading else []
    for _ in range(rng.randint(2, 6)):
        item = (rng.choice(names[label]), label) if kind > 0.2 else (rng.choice(words).capitalize(), None)
        parts += [item, (separator, None)]
        if kind > 0.75 and heading:
            label = rng.choice(list(names))
            parts[-1] = (f"\n{rng.choice(HEADINGS[label])}: ", None)
    return joined(parts[:-1])


def varied(rows: list[Row], names: Names, rng: random.Random, renamed_share: float) -> list[Row]:
    words = [word for text, _ in rows for word in re.findall(r"(?<= )[a-z]{5,}(?= )", text)]
    renamed = [with_other_names(row, names, rng) for row in rows if row[1] and rng.random() < renamed_share]
    lists = [as_list(names, words, rng) for _ in range(len(rows) // 25)]
    return [in_some_case(row, rng) for row in rows + renamed + lists]


def columns(rows: list[Row]) -> tuple[list[str], list[list[dict[str, object]]]]:
    spans = [[{"start": start, "end": end, "label": label} for start, end, label in row] for _, row in rows]
    return [text for text, _ in rows], spans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    work, rng = Path(f"{args.output}.work"), random.Random(args.seed)
    work.mkdir(parents=True, exist_ok=True)
    if not (labelled := work / "labelled.jsonl").exists():
        write_passages(args.data, passages := work / "passages.jsonl")
        if amxsmall(["label", str(passages), "--teacher", TEACHER, "--rows", "100000", "-o", str(labelled)]):
            raise SystemExit(1)

    taught, web = list(read(work, labelled.name)), list(read(args.data, "extract/uner_en/train.*"))
    rng.shuffle(web)
    validation, gold = columns(web[:1000]), web[1000:]
    tweets = list(read(args.data, "extract/wnut17/train.*"))
    names = names_in(taught + gold + tweets)
    first = varied(taught + gold + tweets, names, rng, 0.15)
    Extractor(start="base", epochs=2, seed=args.seed).fit(*columns(first), validation=validation).save(
        work / "first"
    )
    last = gold + varied(gold + tweets + rng.sample(taught, len(gold)), names, rng, 0.3)
    model = Extractor(start=work / "first", epochs=2, seed=args.seed).fit(
        *columns(last), validation=validation
    )
    model.set_params(start=None).save(args.output)  # The first stage is not shipped.
    print(json.dumps(model.evaluate(*validation), indent=2))


if __name__ == "__main__":
    main()
