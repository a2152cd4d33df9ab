"""The shipped `language` beside CLD2 and fastText's lid.176, on sentences and on documents made of them.

python bench/language.py DATA --lid lid.176.ftz
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from timing import timed

import amxsmall
from amxsmall.rows.reader import strict_rows
from amxsmall.tasks.shared.annotation import Annotator, PredictionOptions
from amxsmall.tasks.shared.estimator import predictor_of

SENTENCES = {"sentences": 1, "paragraphs": 5, "documents": 30, "long documents": 150}
OLDER_CODES = {"iw": "he", "no": "nb", "zh-Hant": "zh"}

# The call that is timed, and the function that turns its result into codes.
Calls = tuple[Callable[[], list], Callable[[list], list[str]]]
System = Callable[[list[str]], Calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--lid", help="fastText's lid.176.ftz or lid.176.bin (default: leave it out)")
    parser.add_argument("--no-cld2", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    files = list(map(str, (args.data / "classify" / "langid_lingua").glob("test.*")))
    rows = [(row.fields["text"], row.fields["label"]) for row in strict_rows(files)]

    model = amxsmall.load("language")
    scores = model.evaluate(*map(list, zip(*rows, strict=True)))
    print("Accuracy {accuracy:.4f}, calibration error {calibration_error:.4f}.".format_map(scores))
    weakest = sorted((row["recall"], row["label"]) for row in scores["labels"] if row["support"])[:8]
    print("Lowest recall:", ", ".join(f"{label} {recall:.2f}" for recall, label in weakest))

    systems: dict[str, System] = {"amxsmall": partial(ours, predictor_of(model))}
    if not args.no_cld2:
        systems["CLD2"] = cld2
    if args.lid:
        import fasttext

        systems["lid.176"] = partial(lid, fasttext.load_model(args.lid))
    kinds = {"first 20 characters": [(text[:20], language) for text, language in rows]}
    kinds |= {kind: joined(rows, count) for kind, count in SENTENCES.items()}
    print("| Texts | Characters | System | Accuracy | M characters/s |")
    for kind, labelled in kinds.items():
        if labelled:
            compare(kind, labelled, systems, args.rounds)


def compare(kind: str, rows: list[tuple[str, str]], systems: dict[str, System], rounds: int) -> None:
    """Our median time, and each peer's least."""
    texts = [text for text, _ in rows]
    characters = sum(map(len, texts))
    ways = {name: system(texts) for name, system in systems.items()}
    turns = [{name: timed(call) for name, (call, _) in ways.items()} for _ in range(rounds)]
    for name, (_, codes) in ways.items():
        found = [OLDER_CODES.get(code, code) for code in codes(turns[0][name][0])]
        accuracy = sum(code == language for code, (_, language) in zip(found, rows, strict=True)) / len(rows)
        seconds = (median if name == "amxsmall" else min)([turn[name][1] for turn in turns])
        speed = characters / max(seconds, 1e-9) / 1e6
        print(f"| {kind} | {characters // len(rows):,} | {name} | {accuracy:.3f} | {speed:.1f} |")


def joined(rows: list[tuple[str, str]], count: int) -> list[tuple[str, str]]:
    texts_of = defaultdict(list)
    for text, language in rows:
        texts_of[language].append(text)
    return [
        (" ".join(texts[at : at + count]), language)
        for language, texts in texts_of.items()
        for at in range(0, len(texts) - count + 1, count)
    ]


def ours(predictor: Annotator, texts: list[str]) -> Calls:
    return lambda: predictor.annotate(texts, PredictionOptions()).columns["predicted_label"], list


def cld2(texts: list[str]) -> Calls:
    """It refuses control characters, so they go before the clock starts."""
    import pycld2

    encoded = ["".join(filter(str.isprintable, text)).encode() for text in texts]

    def call() -> list:
        return [pycld2.detect(text, isPlainText=True, bestEffort=True) for text in encoded]

    return call, lambda results: [details[0][1] for _, _, details in results]


def lid(model: Any, texts: list[str]) -> Calls:
    """Straight to the compiled function, past the Python wrapper."""
    lines = [text.replace("\n", " ") + "\n" for text in texts]

    def call() -> list:
        return [model.f.predict(line, 1, 0.0, "strict") for line in lines]

    return call, lambda results: [best[0][1].removeprefix("__label__") if best else "und" for best in results]


if __name__ == "__main__":
    main()
