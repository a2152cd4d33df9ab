"""Make a starting point like `base` from a larger sentence encoder. The same command resumes a broken run."""

import argparse

from amxsmall.cli.flags import add_recipe_arguments, add_shared, recipe_folders
from amxsmall.cli.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser, "base.toml")
    add_shared(parser, "--from", unset="a new student")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.recipes.distil import distil
    from amxsmall.recipes.distil_recipe import DistilRecipe
    from amxsmall.recipes.recipe import read_recipe

    data, output, work = recipe_folders(args)
    figures = distil(read_recipe(args.recipe, DistilRecipe), data, output, work, args.threads, args.start)
    text = (
        "Trained on {tokens:,} tokens of {passages:,} passages. On held-out passages, the cosine to the "
        "teacher is {token_cosine:.3f} for tokens and {sentence_cosine:.3f} for sentences."
    ).format_map(figures)
    return Report(figures, f"{text}\nSaved in {output}. You may delete {work}.")
