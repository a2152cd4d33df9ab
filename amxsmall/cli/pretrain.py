"""Train a language model on plain text, by a recipe. The same command resumes a broken run."""

import argparse

from amxsmall.cli.flags import add_recipe_arguments, add_shared, recipe_folders
from amxsmall.cli.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser, "minute.toml")
    add_shared(parser, "--from", unset="random weights")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.recipes.pretrain import pretrain
    from amxsmall.recipes.pretrain_recipe import PretrainRecipe
    from amxsmall.recipes.recipe import read_recipe

    figures = pretrain(
        read_recipe(args.recipe, PretrainRecipe), *recipe_folders(args), args.threads, args.start
    )
    speed = "Trained on {tokens:,} tokens in {seconds:,.0f} s ({tokens_per_second:,.0f} tokens/s)."
    losses = [f"{loss:8.3f}  {name}" for name, loss in figures["validation"].items()]
    heading = "Held-out loss, in nats a token:" if losses else "The sources are too small to hold rows out."
    lines = [speed.format_map(figures), heading, *losses, f"Saved in {args.output}."]
    return Report(figures, "\n".join(lines))
