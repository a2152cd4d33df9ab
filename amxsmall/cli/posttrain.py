"""Teach a language model to answer, stop and abstain, in rounds. The same command resumes a broken run."""

import argparse
import logging
from collections.abc import Sequence
from typing import Any

from amxsmall.cli.flags import add_recipe_arguments, add_shared, recipe_folders
from amxsmall.cli.report import Report, figure, one_line, paragraphs, table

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
    add_shared(parser, "model")
    add_recipe_arguments(parser, "instruct-posttrain.toml")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.recipes.posttrain import posttrain
    from amxsmall.recipes.posttrain_recipe import PosttrainRecipe
    from amxsmall.recipes.recipe import read_recipe

    recipe = read_recipe(args.recipe, PosttrainRecipe)
    figures = posttrain(args.model, recipe, *recipe_folders(args), args.threads, _log_round)
    closing = f"Trained on {figures['tokens']:,} tokens. Saved in {args.output}."
    return Report(figures, paragraphs(_describe(figures["rounds"]), closing))


def _log_round(row: dict[str, Any]) -> None:
    if text := _describe([row]):
        log.info("%s\n", text)


def _describe(rounds: Sequence[dict[str, Any]]) -> str:
    return paragraphs(*(_describe_test_set(name, rounds) for name in rounds[0]["scores"]))


def _describe_test_set(name: str, rounds: Sequence[dict[str, Any]]) -> str:
    """A row for each round, and then what each round said to the same prompts."""
    scores = [(row["name"], row["scores"][name]) for row in rounds]
    cells = ([round_name, *(figure(found[key]) for key in _COLUMNS)] for round_name, found in scores)
    lines = [table([name, *_COLUMNS.values()], cells)]
    width = max(len("wanted"), *(len(round_name) for round_name, _ in scores))
    for number, sample in enumerate(rounds[0]["scores"][name]["samples"]):
        said = [(round_name, found["samples"][number]["answer"]) for round_name, found in scores]
        lines.append(f"  {one_line(sample['prompt'])}")
        for who, text in [("wanted", next(iter(sample["wanted"]), None)), *said]:
            lines.append(f"    {who:<{width}}  {'(abstains)' if text is None else one_line(text)}")
    return "\n".join(lines)
