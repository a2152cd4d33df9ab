"""The arguments that the commands which follow a recipe share."""

import argparse
from pathlib import Path

from amxsmall.cli.values import count


def add_job_arguments(parser: argparse.ArgumentParser, example: str) -> None:
    add = parser.add_argument
    add("recipe", metavar="RECIPE", type=Path, help=f"a TOML file, such as examples/recipes/{example}")
    add("-o", "--output", metavar="MODEL", type=Path, required=True, help="the folder to write")
    add("--data", metavar="FOLDER", type=Path, help="where the recipe's paths start (default: beside it)")
    add("--work", metavar="FOLDER", type=Path, help="for what it needs to resume (default: MODEL.work)")
    add("--threads", type=count, default=1, metavar="N", help="(default: 1)")


def places(args: argparse.Namespace) -> tuple[Path, Path, Path]:
    """The data, the output and the work folder."""
    from amxsmall.recipes.work import work_beside

    return args.data or args.recipe.parent, args.output, args.work or work_beside(args.output)
