"""Teach a language model to answer, stop and abstain, in rounds. The same command resumes a broken run."""

import argparse
import logging
from collections.abc import Sequence
from typing import Any

from amxsmall.cli.job import add_job_arguments, places
from amxsmall.cli.report import Report
from amxsmall.cli.scores import figure, one_line, table

log = logging.getLogger(__name__)

_COLUMNS = {
    "stop_rate": "stops",
    "loop_rate": "loops",
    "answerable_exact_match": "EM",
    "answerable_f1": "F1",
    "over_abstention": "needless abstentions",
    "false_answers": "false answers",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a language model, as from `pretrain`, or instruct")
    add_job_arguments(parser, "instruct-posttrain.toml")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.recipes.posttrain import posttrain
    from amxsmall.recipes.posttrain_recipe import Recipe
    from amxsmall.recipes.recipe import read_recipe

    recipe = read_recipe(args.recipe, Recipe)
    figures = posttrain(args.model, recipe, *places(args), args.threads, _log_round)
    closing = f"Trained on {figures['tokens']:,} tokens. Saved in {args.output}."
    return Report(figures, "\n".join([*_described(figures["rounds"]), closing]))


def _log_round(row: dict[str, Any]) -> None:
    if lines := _described([row]):
        log.info("%s", "\n".join(lines))


def _described(rounds: Sequence[dict[str, Any]]) -> list[str]:
    """For each test set: a row for each round, and then what each round said to the same prompts."""
    lines = []
    for name in rounds[0]["scores"]:
        scores = [(row["name"], row["scores"][name]) for row in rounds]
        cells = ([round_name, *(figure(found[key]) for key in _COLUMNS)] for round_name, found in scores)
        lines += table([name, *_COLUMNS.values()], cells)
        width = max(len("wanted"), *(len(round_name) for round_name, _ in scores))
        for number, sample in enumerate(scores[0][1]["samples"]):
            said = [(round_name, found["samples"][number]["answer"]) for round_name, found in scores]
            lines.append(f"  {one_line(sample['prompt'])}")
            for who, text in [("wanted", next(iter(sample["wanted"]), None)), *said]:
                lines.append(f"    {who:<{width}}  {'(abstains)' if text is None else one_line(text)}")
    return [*lines[1:], ""] if lines else []
