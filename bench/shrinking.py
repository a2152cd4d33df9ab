"""`label --teacher`, then `train`: the teacher's and the student's scores and speeds, and what it cost.

    python bench/shrinking.py DATA WORK sentiment|entities [--seeds N]

The student is given texts alone: those of the set's training split, and `--more` from the open text.
"""

import timing  # isort: split

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from teachers import torch_passes

import amxsmall
from amxsmall.cli.main import main as command
from amxsmall.recipes.distillation.passages import draw_passages
from amxsmall.recipes.sources import Source
from amxsmall.teacher.hub.heads import TaskTeacher

# The teacher, the set, and open text of a like kind.
JOBS = {
    "sentiment": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "classify/sst2",
        "score/cebab_stars/train.*",
    ),
    "entities": ("dslim/bert-base-NER", "extract/uner_en", "pretrain/news"),
}
TIMED_TEXTS = 160


def score(predicted: list[Any], rows: list[dict[str, Any]]) -> float:
    """Accuracy, or F1 over the kinds of span that the set has."""
    if "label" in rows[0]:
        return mean(label.lower() == row["label"].lower() for label, row in zip(predicted, rows, strict=True))
    found, true = (
        {(number, x["start"], x["end"], x["label"]) for number, spans in enumerate(answers) for x in spans}
        for answers in (predicted, [row["spans"] for row in rows])
    )
    kinds = {label for *_, label in true}
    return 2 * len(found & true) / (sum(label in kinds for *_, label in found) + len(true))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--more", type=int, default=0, help="passages of open text")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    name, folder, open_text = JOBS[args.job]
    args.work.mkdir(parents=True, exist_ok=True)
    corpus, labelled = (str(args.work / f"{args.job}-{part}.jsonl") for part in ("corpus", "labelled"))
    texts = list(Source(path=f"{folder}/train.*").documents(args.data))
    if args.more:
        texts += draw_passages(Source(path=open_text).documents(args.data), args.more, strip="", seed=0)
    Path(corpus).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    label = ["label", corpus, "--teacher", name, "--rows", str(len(texts)), "--workers", "1", "-o", labelled]
    figures: dict[str, Any] = {"rows": len(texts), "label_seconds": timing.timed(lambda: command(label))[1]}

    rows = [row.fields for row in Source(path=f"{folder}/test.*").rows(args.data)]
    test, teacher = [row["text"] for row in rows], TaskTeacher(name)
    words = sum(len(text.split()) for text in test)
    answers, seconds = timing.timed(lambda: teacher.answer(test))
    field = "spans" if teacher.is_tagger else "label"
    taught = [answer[field] for answer in answers]
    figures |= {"teacher": score(taught, rows), "teacher words/s": words / seconds}
    few = sorted(test[:TIMED_TEXTS], key=len)
    for way, work in torch_passes(name, few).items():
        figures[f"teacher words/s, {way}"] = sum(len(text.split()) for text in few) / timing.timed(work)[1]

    students = []
    for seed in range(args.seeds):
        model = str(args.work / f"{args.job}-{seed}")
        train_seconds = timing.timed(partial(command, ["train", labelled, "-o", model, "--seed", str(seed)]))[
            1
        ]
        student = amxsmall.load(model)
        student.predict(texts[:100])
        predicted, seconds = timing.timed(partial(student.predict, test))
        agreement = score(predicted, [{field: answer} for answer in taught])
        students.append(
            {
                "train_seconds": train_seconds,
                "student": score(predicted, rows),
                "agreement": agreement,
                "student words/s": words / seconds,
            }
        )
    print(
        json.dumps(figures | {key: [student[key] for student in students] for key in students[0]}, indent=2)
    )


if __name__ == "__main__":
    main()
