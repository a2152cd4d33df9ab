"""Make a starting point like `base` from a larger sentence encoder. The same command resumes a broken run."""

import argparse
from pathlib import Path

from amxsmall.cli.report import Report
from amxsmall.cli.values import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recipe", metavar="RECIPE", type=Path, help="a TOML file, such as examples/recipes/base.toml")
    add("-o", "--output", metavar="MODEL", type=Path, required=True, help="the folder to write")
    add("--data", metavar="FOLDER", type=Path, help="where the recipe's paths start (default: beside it)")
    add("--work", metavar="FOLDER", type=Path, help="for readings and checkpoints (default: MODEL.work)")
    add("--threads", type=count, default=1, metavar="N", help="(default: 1)")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.recipes.distil import Recipe, distil
    from amxsmall.recipes.recipe import read_recipe

    work = args.work or Path(f"{args.output.resolve()}.work")
    recipe = read_recipe(args.recipe, Recipe)
    figures = distil(recipe, args.data or args.recipe.parent, args.output, work, args.threads)
    text = (
        "Trained on {tokens:,} tokens of {passages:,} passages. On held-out passages, the cosine to the "
        "teacher is {token_cosine:.3f} for tokens and {sentence_cosine:.3f} for sentences.".format_map(
            figures
        )
    )
    return Report(figures, f"{text}\nSaved in {args.output}. You may delete {work}.")
