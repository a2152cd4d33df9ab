"""The optional FILE of the commands that examine a model."""

import argparse
from typing import TYPE_CHECKING

from amxsmall.cli.flags import add_shared
from amxsmall.cli.reading import add_reading_arguments, read_options
from amxsmall.cli.values import count
from amxsmall.errors import UsageError
from amxsmall.rows.options import ReadOptions

if TYPE_CHECKING:
    from amxsmall.lab.diagnostics.sample import Sample
    from amxsmall.model.folder import Stored


def add_sample_arguments(parser: argparse.ArgumentParser, purpose: str, tokens: int) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", help=f"{purpose} (default: bundled prose)")
    add_shared(parser, "--text")
    add(
        "--tokens",
        metavar="N",
        type=count,
        default=tokens,
        help="about how many to read (default: %(default)s)",
    )
    add_reading_arguments(parser)


def sampled_text(args: argparse.Namespace, model: "Stored") -> "Sample":
    from amxsmall.lab.diagnostics.sample import PROSE, read_sample

    if args.file is None and (args.text or read_options(args) != ReadOptions()):
        raise UsageError("--text and the reading flags describe a FILE, and none is given.")
    file, field = (str(PROSE), "text") if args.file is None else (args.file, args.text)
    return read_sample(model, file, read_options(args), field, args.tokens)
