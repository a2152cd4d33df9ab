"""The `amxsmall` command: finds the subcommand, prints its report, and turns errors into one line."""

import argparse
import io
import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from amxsmall import __version__
from amxsmall.cli.flags import StoreLast
from amxsmall.cli.interruption import Interrupted, interruptible
from amxsmall.cli.report import Status
from amxsmall.errors import AmxsmallError, UsageError
from amxsmall.process import keep_freed_memory

# Each names a module here with `add_arguments(parser)` and `execute(args) -> Report`, whose docstring
# is its help. They import NumPy and Numba only inside `execute`, which keeps `--help` quick, and lets
# a command set NumPy's threads first.
COMMANDS: tuple[str, ...] = (
    "demo",
    "samples",
    "train",
    "eval",
    "run",
    "serve",
    "generate",
    "info",
    "diagnose",
    "roofline",
    "distil",
    "pretrain",
    "posttrain",
    "grow",
    "probe",
    "label",
    "synthesize",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="amxsmall",
        description="Train a tiny language model on a CPU and run it over a whole corpus.",
        allow_abbrev=False,  # An abbreviation that works today would break when a flag is added.
    )
    parser.add_argument("--version", action="version", version=f"amxsmall {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"amxsmall.cli.{name}")
        subparser = subparsers.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        subparser.register("action", None, StoreLast)
        module.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print one JSON object as the last line")
        subparser.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with interruptible():
            return _execute(build_parser().parse_args(argv))
    except BrokenPipeError:  # The reader has left, as `head` does.
        _discard_output()
        return Status.FAILED
    except (AmxsmallError, OSError) as error:
        print(f"amxsmall: {_one_line(error)}", file=sys.stderr)
        return Status.WRONG_CALL if isinstance(error, UsageError) else Status.FAILED
    except MemoryError as error:
        print(f"amxsmall: out of memory. {error}".rstrip(), file=sys.stderr)
        return Status.FAILED
    except KeyboardInterrupt as error:
        print("amxsmall: interrupted", file=sys.stderr)
        is_sigterm = isinstance(error, Interrupted) and error.number == signal.SIGTERM
        return Status.TERMINATED if is_sigterm else Status.INTERRUPTED


def _execute(args: argparse.Namespace) -> Status:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label that the terminal cannot show must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    messages = logging.getLogger("amxsmall")
    messages.handlers = [logging.StreamHandler(sys.stderr)]
    messages.setLevel(logging.INFO)
    keep_freed_memory()
    report = args.execute(args)
    if output := json.dumps(report.figures) if args.json else report.text:
        try:
            print(output, flush=True)
        except OSError as error:
            _discard_output()
            error.filename = "standard output"
            raise
    return report.status


def _discard_output() -> None:
    """Or Python would complain again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())
