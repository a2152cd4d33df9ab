"""Test a language model on induction, positional shift and two-digit addition."""

import argparse
import logging
from typing import Any

from amxsmall.cli.report import Report
from amxsmall.cli.sampled_text import add_sample_arguments, sampled_text
from amxsmall.cli.scores import figure, table
from amxsmall.cli.values import count, whole

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a language model's folder, or instruct")
    add_sample_arguments(parser, "held-out documents, for the gain on natural repetition", tokens=40_000)
    add("--examples", metavar="N", type=count, default=1000, help="for each task (default: 1000)")
    add("--seed", metavar="N", type=whole, default=0, help="(default: 0)")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.lab.probes import probe
    from amxsmall.lab.repetition import repetition_gain
    from amxsmall.model.language import LanguageModel

    model = LanguageModel.load(args.model)
    sample = sampled_text(args, model.stored())
    tasks = probe(model, args.examples, args.seed)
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
    lines = table(["task", "accuracy", "95% interval", "chance", "examples"], rows)[1:]
    text = "\n".join([*lines, "", _transfer(repetition, args.file or "the bundled prose")])
    return Report(tasks | {"repetition": repetition}, text, 3 if sample.rejects else 0)


def _transfer(found: dict[str, Any], source: str) -> str:
    if not found["n"]:
        return f"No three tokens recur in a document of {source}, so the gain on repetition is unknown."
    change = f"{abs(found['gain']):.3f} nats {'lower' if found['gain'] >= 0 else 'higher'}"
    return (
        f"Where text repeats in {source}, the loss is {change} the second time "
        f"({found['n']:,} repeats, standard error {figure(found['standard_error'])})."
    )
