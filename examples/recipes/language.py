"""Make the shipped model `language`. Its card, amxsmall/shipped/language/README.md, describes the data.

    python examples/recipes/language.py DATA/multilingual OUT

DATA/multilingual holds a file LANG.jsonl.gz for each language, with rows {"text", "source"}.
"""

import argparse
import gzip
import json
import random
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from amxsmall import LanguageIdentifier
from amxsmall.tasks.shared.estimator import predictor_of

# Varieties that are written as their macrolanguage is.
MERGED = {"prs": "fa", "adx": "bo", "khg": "bo"}
# Too little text, or text that is nearly all in a larger language, whose rows they would take.
LEFT_OUT = {"mey", "pcm", "arq", "wuu", "gan", "cbk", "dtp", "lfn", "nov", "vot", "lwg", "nuj", "myx", "guz"}
# What a source's rows are really in. None is for a mixture.
CORRECTED = {
    ("nso", "ntrex"): "st",
    ("nr", "udhr"): "nd",
    ("yue", "udhr"): None,
    ("fr", "udhr"): None,
    ("sw", "udhr"): None,
}
# Small Wikipedias hold whole articles in these.
INTRUDERS = {"en", "fr", "ru"}
# Sources translate the same texts, so only a whole source makes a fair check.
HELD_OUT = {"udhr", "tatoeba", "tico19"}
LEAST_CHARACTERS = 40_000  # Left to learn from, or none of a language's sources is held out.
CHECKED_ROWS = 50  # Of each language and source.
LENGTHS = (10, 20, 40, 80, 160, 320)
WIDELY_WRITTEN = 250_000  # Bytes of a language's file.


class Row(NamedTuple):
    text: str
    language: str
    source: str


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of LANG.jsonl.gz")
    parser.add_argument("out", type=Path, help="the model folder to write")
    args = parser.parse_args()
    files = {path.name.split(".")[0]: path for path in sorted(args.data.glob("*.jsonl.gz"))}
    rows = [row for language, path in files.items() for row in read(language, path)]
    priors = {language: prior(language, path) for language, path in files.items()}

    training, validation = split(rows)
    first = LanguageIdentifier().fit(*columns(training), validation=columns(validation), priors=priors)
    scores = first.evaluate(*columns(validation))
    print(
        "Held-out sources: accuracy {accuracy:.4f}, calibration error {calibration_error:.4f}.".format_map(
            scores
        )
    )

    rows = [row for row in rows if row.source != "wikipedia_chunks"] + without_intruders(
        first, [row for row in rows if row.source == "wikipedia_chunks"]
    )
    final = LanguageIdentifier().fit(*columns(rows), priors=priors)
    final._predictor = predictor_of(final).at(predictor_of(first).temperature)
    final.save(args.out)
    print(f"{len(final.classes_) - 1} languages, from {len(rows):,} rows.")


def read(language: str, path: Path) -> Iterable[Row]:
    if language not in LEFT_OUT:
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            for row in map(json.loads, lines):
                if true := CORRECTED.get((language, row["source"]), MERGED.get(language, language)):
                    yield Row(row["text"], true, row["source"])


def prior(language: str, path: Path) -> int:
    """A rough guess at how much of a corpus it is. It settles short texts, and close pairs of languages."""
    return 10 ** ((len(language) == 2) + (path.stat().st_size > WIDELY_WRITTEN) + (language == "en"))


def split(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Rows to learn, and rows of other sources, cut to many lengths, to calibrate on."""
    sizes: Counter[str] = Counter()
    for row in rows:
        sizes[row.language] += len(row.text) * (row.source not in HELD_OUT)
    training, validation, seen, rng = [], [], Counter(), random.Random(0)
    for row in rows:
        if row.source not in HELD_OUT or sizes[row.language] < LEAST_CHARACTERS:
            training.append(row)
        elif seen[row[1:]] < CHECKED_ROWS:
            seen[row[1:]] += 1
            length = rng.choice(LENGTHS)
            cut = row.text if len(row.text) <= length else row.text[: length + 1].rsplit(" ", 1)[0]
            validation.append(row._replace(text=cut))
    return training, validation


def without_intruders(model: LanguageIdentifier, rows: list[Row]) -> list[Row]:
    found = model.predict([row.text for row in rows])
    return [
        row for row, name in zip(rows, found, strict=True) if name == row.language or name not in INTRUDERS
    ]


def columns(rows: list[Row]) -> tuple[list[str], list[str]]:
    return [row.text for row in rows], [row.language for row in rows]


if __name__ == "__main__":
    main()
