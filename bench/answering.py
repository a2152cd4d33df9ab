"""An Answerer's scores on SQuAD 2.0 and DROP, how it fares on a corpus, and its speed on one core.

    python bench/answering.py DATA [MODEL]

DATA holds qa/squad2/dev.jsonl.gz and qa/drop/dev.jsonl.gz, as docs/benchmarks.md describes.
"""

import timing  # isort: split

import argparse
import json
import random
import tempfile
from functools import partial
from pathlib import Path

import amxsmall
from amxsmall.corpus.runner import run_corpus
from amxsmall.corpus.settings import RunSettings
from amxsmall.stages.models import Model
from amxsmall.tasks.examples import Question, read_questions

SAMPLE = 1000
OTHER_PASSAGES = 9
FIGURES = ("exact_match", "f1", "answerable_exact_match", "answerable_f1", "over_abstention", "false_answers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", nargs="?", default="qa")
    args = parser.parse_args()
    squad, drop = (read_questions([str(args.data / "qa" / x / "dev.jsonl.gz")]) for x in ("squad2", "drop"))
    rng, passages = random.Random(0), list(dict.fromkeys(row.context for row in squad))
    sample = rng.sample(squad, SAMPLE)

    def others(row: Question, count: int) -> list[str]:
        return [text for text in rng.sample(passages, count + 1) if text != row.context][:count]

    def buried(row: Question) -> Question:
        texts = rng.sample([row.context, *others(row, OTHER_PASSAGES)], OTHER_PASSAGES + 1)
        return row._replace(context="\n\n".join(texts))

    model = amxsmall.load(args.model)
    for name, rows in {
        "SQuAD 2.0 dev": squad,
        "DROP dev": drop,
        "a sample of SQuAD": sample,
        f"the same, among {OTHER_PASSAGES} other passages": list(map(buried, sample)),
        "the same, with another passage": [
            row._replace(context=others(row, 1)[0], answers=()) for row in sample
        ],
    }.items():
        scores = model.evaluate(rows, [row.answers for row in rows])
        print(name, json.dumps({key: scores[key] for key in ("rows", *FIGURES, "calibration_error")}))
        if rows is squad:
            print(*scores["coverage"], sep="\n")
    print_speed(Model.load(args.model), passages)


def print_speed(model: Model, passages: list[str]) -> None:
    """File to file, by CPU time."""
    settings = RunSettings(question="Who signed it?", workers=1)
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "in.jsonl")
        corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in passages))
        run = partial(run_corpus, model, [str(corpus)], f"{folder}/out.jsonl", settings)
        totals = run().totals
        median = timing.race({"run": run}, 3)[0]["run"]
    words = sum(len(text.split()) for text in passages)
    for unit, count in ("rows", totals.rows), ("tokens", totals.tokens), ("words", words):
        print(f"{count / median:,.0f} {unit}/s")


if __name__ == "__main__":
    main()
