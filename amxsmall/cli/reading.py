"""The flags that say how input files are read."""

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING

from amxsmall.cli.flags import add_shared
from amxsmall.cli.values import count
from amxsmall.errors import UsageError
from amxsmall.rows.options import FORMATS, OFFSETS, QUOTINGS, ReadOptions

if TYPE_CHECKING:
    from amxsmall.lab.diagnostics.sample import Sample
    from amxsmall.model.folder import Stored


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files")
    add = group.add_argument
    add(
        "--format",
        choices=FORMATS,
        help="text is a line a row, document a file a row (default: from the extension)",
    )
    add_shared(group, "--encoding")
    add("--delimiter", metavar="CHAR", help="between cells, such as ';' or tab (default: found)")
    add("--quoting", choices=QUOTINGS, help="how a quote in a cell is written (default: found)")
    add("--header-line", metavar="N", type=count, help="the line of a table's header (default: found)")
    add("--columns", metavar="NAMES", type=_names, help="of a table with no header, as in label,text")
    add("--sheet", metavar="NAME", help="of a workbook (default: the only one with texts)")
    add("--no-partitions", action="store_true", help="take no Parquet columns from folders such as lang=en")
    add("--with-source", action="store_true", help="give each row the fields source_file and source_line")


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading labels").add_argument
    add("--label-columns", metavar="NAMES", type=_names, help="a column of 0 or 1 for each label, as a,b,c")
    add("--label-separator", metavar="TEXT", help="between the labels in one cell, or none")
    add("--label-names", metavar="NAMES", type=_names, help="of the labels or tags 0, 1, 2 and so on")
    add("--offsets", choices=OFFSETS, help="what the offsets of spans count (default: characters, checked)")


def read_options(args: argparse.Namespace) -> ReadOptions:
    given = {field.name: getattr(args, field.name) for field in fields(ReadOptions) if field.name in args}
    return ReadOptions(**given, partitions=not args.no_partitions)


def add_sample_arguments(parser: argparse.ArgumentParser, purpose: str, tokens: int) -> None:
    """The optional FILE of the commands that examine a model."""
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


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))
