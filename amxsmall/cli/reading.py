"""The flags that say how input files are read."""

import argparse

from amxsmall.cli.flags import add_shared
from amxsmall.cli.values import count
from amxsmall.rows.options import FORMATS, ReadOptions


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
    add("--header-line", metavar="N", type=count, help="the line of a table's header (default: found)")
    add("--no-partitions", action="store_true", help="take no Parquet columns from folders such as lang=en")


def read_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        args.encoding, args.delimiter, args.format, args.header_line, partitions=not args.no_partitions
    )
