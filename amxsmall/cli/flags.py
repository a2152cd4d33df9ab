"""The arguments that several commands take, each defined once."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from amxsmall.cli.values import count, fraction, non_negative, whole
from amxsmall.rows.options import ReadOptions
from amxsmall.tasks.shared.annotation import PRECISIONS, PredictionOptions


def _takes(metavar: str, help: str, **options: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **options}


_SHARED: dict[str, dict[str, Any]] = {
    "model": _takes("MODEL", "a model folder, or the name of a shipped model"),
    "inputs": _takes("INPUT", "files, folders, globs, or - for standard input", nargs="+"),
    "files": _takes(
        "FILE", "rows with a text and its labels or spans; or a context, a question and answers", nargs="+"
    ),
    # Rows.
    "--text": _takes("FIELD", "where the text or passage is; a.b is nested (default: the obvious field)"),
    "--label": _takes("FIELD", "where the label, spans or answers are (default: the obvious field)"),
    "--question-field": _takes("FIELD", "where each row's question is (default: question)"),
    "--encoding": _takes("NAME", "of the input, such as cp1252", default=ReadOptions.encoding),
    # Training.
    "--from": _takes("MODEL", "the model to start from", dest="start"),
    "--threads": _takes("N", "to train with", type=count, default=1),
    "--seed": _takes("N", "for the random draws", type=whole, default=0),
    # Predicting.
    "--precision": {
        "choices": PRECISIONS,
        "default": PredictionOptions.precision,
        "help": "of the network's products",
    },
    "--no-cascade": {
        "action": "store_true",
        "help": "send every row through the network, even the easy ones",
    },
    "--min-confidence": _takes(
        "P", "drop less confident predictions (default: none, but an answerer has its own)", type=fraction
    ),
    # Writing text, by our model or a teacher.
    "--max-tokens": _takes("N", "the most in a reply, any reasoning included", type=count),
    "--temperature": _takes(
        "T", "0 takes the likeliest token, and more draws more freely", type=non_negative
    ),
    "--labels": _takes("NAMES", "classes, as a,b,c or a file with label and description"),
    # Results.
    "--restart": {"action": "store_true", "help": "discard the work of earlier runs on OUT"},
    "--plot": _takes("FILE", "also draw the results, as .png, .svg or .pdf", type=Path),
}


def add_shared(parser: argparse._ActionsContainer, *names: str, unset: str = "", **changes: Any) -> None:
    """`changes` go to `add_argument`. `unset` is the default in words, where it is not one value."""
    for name in names:
        options = _SHARED[name] | changes
        if unset or "default" in options:
            options["help"] += f" (default: {unset or options['default']})"
        parser.add_argument(name, **options)


def add_model_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="MODEL", type=Path, required=True, help="the folder to write"
    )


def from_flags(kind: Any, args: argparse.Namespace, **given: Any) -> Any:
    """A dataclass whose fields, but for those `given`, are the flags of the same names."""
    flags = {field.name: getattr(args, field.name) for field in fields(kind) if field.name not in given}
    return kind(**flags, **given)
