"""Test a language model on induction, positional shift and two-digit addition."""

import argparse
import logging
from typing import Any

from amxsmall.cli.flags import add_shared
from amxsmall.cli.reading import add_sample_arguments, sampled_text
from amxsmall.cli.report import Report, Status, figure, paragraphs, table
from amxsmall.cli.values import count

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "model")
    add_sample_arguments(parser, "held-out documents, for the gain on natural repetition", tokens=40_000)
    parser.add_argument("--per-task", metavar="N", type=count, help="how many examples each task gets")
    add_shared(parser, "--seed")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.lab.probes import EXAMPLES, probe
    from amxsmall.lab.repetition import repetition_gain
    from amxsmall.model.language import LanguageModel

    model = LanguageModel.load(args.model)
    sample = sampled_text(args, model.stored())
    tasks = probe(model, args.per_task or EXAMPLES, args.seed)
    repetition = repetition_gain(model.network(), sample.batches())
    if lacking := [name for name, found in tasks.items() if not found["trained_tokens"]]:
        log.warning(
            "The training mixture lacked %s. A low score there shows only that the format is new.",
            " and ".join(lacking),
        )
    rows = (
        [name, figure(x["accuracy"]), "{:.3f} to {:.3f}".format(*x["interval"]), figure(x["chance"]), x["n"]]
        for name, x in tasks.items()
    )
    text = paragraphs(
        table(["task", "accuracy", "95% interval", "chance", "examples"], rows),
        _transfer(repetition, args.file or "the bundled prose"),
    )
    figures = {**tasks, "repetition": repetition, "rejected": len(sample.rejects)}
    return Report(figures, text, Status.REJECTED_ROWS if sample.rejects else Status.DONE)


def _transfer(found: dict[str, Any], source: str) -> str:
    if not found["n"]:
        return f"No three tokens recur in a document of {source}, so the gain on repetition is unknown."
    change = f"{abs(found['gain']):.3f} nats {'lower' if found['gain'] >= 0 else 'higher'}"
    return (
        f"Where text repeats in {source}, the loss is {change} the second time "
        f"({found['n']:,} repeats, standard error {figure(found['standard_error'])})."
    )
