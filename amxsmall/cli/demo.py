"""Show a shipped model, then train a classifier and an extractor on the bundled rows, and run both."""

import argparse
import logging
import shlex
from pathlib import Path

from amxsmall.cli.report import Report

log = logging.getLogger(__name__)

SAMPLES = Path(__file__).parent.parent / "samples"
LATE_PARCELS = (
    "My parcel has still not arrived.",
    "Mein Paket ist immer noch nicht angekommen.",
    "Mon colis n'est toujours pas arrivé.",
    "Kifurushi changu bado hakijafika.",
    "荷物がまだ届いていません。",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.rows.options import ReadOptions
    from amxsmall.tasks.examples import Fields, read_examples
    from amxsmall.tasks.loading import load, task_named
    from amxsmall.tasks.shared.annotation import PredictionOptions
    from amxsmall.tasks.shared.estimator import predictor_of

    tickets = SAMPLES / "tickets.jsonl"
    inbox = (SAMPLES / "inbox.txt").read_text(encoding="utf-8").splitlines()
    log.info("The first run on a machine also compiles the kernels, which takes about a minute.")
    languages = dict(zip(LATE_PARCELS, load("language").predict(LATE_PARCELS).tolist(), strict=True))
    # As a message, which is seen at once, where the report waits for the training.
    named = "".join(f"  {code:<4}{text}\n" for text, code in languages.items())
    log.info("The shipped model `language` needs no training:\n%s", named)
    columns: dict[str, list] = {"text": inbox}
    for answer in "label", "spans":
        examples = read_examples([str(tickets)], ReadOptions(), Fields("text", answer), Fields())
        log.info("Training on %d model-written support tickets, for %s.", len(examples.texts), examples.task)
        model = task_named(examples.task).model().fit(examples.texts, examples.answers)
        columns |= predictor_of(model).annotate(inbox, PredictionOptions(cascade=False)).columns

    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    lines = [line for row in rows for line in _describe(**row)]
    lines += [
        "To do the same with files, and then with your own:",
        f"  amxsmall train {shlex.quote(str(tickets))} -o tickets",
        f"  amxsmall run tickets {shlex.quote(str(SAMPLES / 'inbox.txt'))} -o predictions.jsonl",
    ]
    return Report({"rows": len(rows), "predictions": rows, "languages": languages}, "\n".join(["", *lines]))


def _describe(text: str, predicted_label: str, confidence: float, predicted_spans: list[dict]) -> list[str]:
    spans = "".join(f"; {span['label']}: {span['text']}" for span in predicted_spans)
    return [text, f"  {predicted_label} ({confidence:.0%}){spans}", ""]
