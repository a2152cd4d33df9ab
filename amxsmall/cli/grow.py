"""Double a model's experts by splitting each in two, with what it computes kept."""

import argparse
from pathlib import Path

from amxsmall.cli.report import Report
from amxsmall.cli.values import fraction, whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model with experts; its optimiser's state is read from MODEL.work")
    add("-o", "--output", metavar="MODEL", type=Path, required=True, help="the folder to write")
    add(
        "--jitter",
        metavar="SHARE",
        type=fraction,
        default=0.01,
        help="of the router's spread (default: 0.01)",
    )
    add("--seed", metavar="N", type=whole, default=0, help="(default: 0)")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.recipes.grow import grow

    figures = grow(args.model, args.output, args.jitter, args.seed)
    text = (
        "Each expert layer now has {experts:,} experts: {stored_parameters:,} parameters stored, "
        "and {body_parameters:,} in the body of a token.".format_map(figures)
    )
    state = ", and the optimiser's state beside it" if figures["optimiser_state"] else ""
    return Report(figures, f"{text}\nSaved in {args.output}{state}.")
