"""The flags of every command that reads rows."""

import argparse

from amxsmall.text.rows.options import FORMATS, ReadOptions


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files")
    group.add_argument(
        "--format",
        choices=FORMATS,
        help="text is a line a row, document a file a row (default: from the extension)",
    )
    group.add_argument("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")
    group.add_argument(
        "--delimiter", metavar="CHAR", help="between a table's cells, such as ';' or tab (default: found)"
    )
    group.add_argument(
        "--header-line", type=int, metavar="N", help="the line of a table's header (default: found)"
    )


def read_options(args: argparse.Namespace) -> ReadOptions:
    delimiter = "\t" if args.delimiter in ("tab", r"\t") else args.delimiter
    return ReadOptions(args.encoding, delimiter, args.format, args.header_line)


def add_field_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--text", metavar="FIELD", help="where the text or passage is (default: the obvious field)"
    )
    parser.add_argument(
        "--label", metavar="FIELD", help="where the label, spans or answers are (default: likewise)"
    )
    parser.add_argument("--question-field", metavar="FIELD", help="where the question is (default: question)")
