"""The arguments that several commands take, each defined once."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from amxsmall.cli.values import count, fraction, labelled_expression, non_negative, whole
from amxsmall.errors import UsageError
from amxsmall.rows.options import ReadOptions
from amxsmall.tasks.shared.annotation import EFFORTS, PRECISIONS, PredictionOptions


class StoreOnce(argparse.Action):
    """For a flag that names data, where a repeat seems to ask for both. argparse would drop the first."""

    def __call__(self, parser: Any, args: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        earlier = vars(args).setdefault("_given_once", {}).setdefault(self.dest, value)
        if earlier != value:
            raise argparse.ArgumentError(self, f"it takes one value, but was given {earlier} and {value}")
        setattr(args, self.dest, value)


class StoreLast(argparse.Action):
    """For a setting, where a script may override an earlier value on purpose. It says so."""

    def __call__(self, parser: Any, args: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        given = vars(args).setdefault("_given_once", {})
        if given.get(self.dest, value) != value:
            print(f"{flag} takes one value, so {value} replaces {given[self.dest]}.", file=sys.stderr)
        given[self.dest] = value
        setattr(args, self.dest, value)


def _takes(metavar: str, help: str, **options: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **options}


_SHARED: dict[str, dict[str, Any]] = {
    "model": _takes("MODEL", "a model folder, or the name of a shipped model"),
    "inputs": _takes("INPUT", "files, folders, globs, or - for standard input", nargs="+"),
    "files": _takes(
        "FILE",
        "rows with a text and its labels, score or spans; or a context, a question and answers",
        nargs="+",
    ),
    # Rows.
    "--text": _takes(
        "FIELD", "where the text or passage is; a.b is nested", action=StoreOnce, unset="the obvious field"
    ),
    "--label": _takes("FIELD", "where the label, score, spans or answers are (default: the obvious field)"),
    "--question-field": _takes("FIELD", "where each row's question is (default: question)"),
    "--weight": _takes(
        "FIELD", "where a number says how much each row counts (default: all count alike)", action=StoreOnce
    ),
    "--encoding": _takes("NAME", "of the input, such as cp1252", default=ReadOptions.encoding),
    # Training.
    "--from": _takes("MODEL", "the model to start from", dest="start"),
    "--threads": _takes("N", "to train with", type=count, default=1),
    "--workers": _takes("N", "cores to work on (default: the usable physical ones)", type=count),
    "--seed": _takes("N", "for the random draws", type=whole, default=0),
    # Predicting.
    "--precision": {
        "choices": PRECISIONS,
        "default": PredictionOptions.precision,
        "help": "of the network's products",
    },
    "--effort": {
        "choices": EFFORTS,
        "help": "for a classifier or a scorer: words alone, the network on hard rows, or on all",
    },
    "--explain": {"action": "store_true", "help": "also give the words that moved a label or score most"},
    "--novelty": {
        "action": "store_true",
        "help": "also give how unlike the training rows a text is; 5%% of familiar ones are above 0.95",
    },
    "--no-cascade": {
        "action": "store_true",
        "help": "the same as --effort high",
    },
    "--min-confidence": _takes(
        "P", "drop less confident predictions (default: none, but an answerer has its own)", type=fraction
    ),
    "--top-k": _takes("K", "also give the K likeliest labels", type=count),
    "--pattern": _takes(
        "LABEL=REGEX",
        "have an extractor also find this expression's matches; repeat it for more",
        action="append",
        type=labelled_expression,
        dest="patterns",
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
        usual = options.pop("unset", options.get("default"))
        if unset or usual is not None:
            options["help"] += f" (default: {unset or usual})"
        parser.add_argument(name, **options)


def add_prediction_flags(parser: argparse._ActionsContainer, *, ranking: bool = True) -> None:
    """Those of a command that runs task models. `given_options` reads them."""
    add_shared(parser, "--precision", default=None, unset="the model's own, usually int8")
    add_shared(parser, "--effort", "--no-cascade", "--min-confidence")
    add_shared(parser, *["--top-k", "--explain", "--novelty"] * ranking)
    add_shared(
        parser,
        "--labels",
        help="a,b,c or a file: classes for an encoder such as base, or some of a model's own",
    )


def given_options(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of PredictionOptions that the user set. The rest are for each model to choose."""
    given = {
        name: vars(args).get(name) for name in ("precision", "min_confidence", "top_k", "labels", "patterns")
    }
    given["cascade"] = False if args.no_cascade else None
    given |= {name: vars(args).get(name) or None for name in ("effort", "explain", "novelty")}
    if args.no_cascade and args.effort not in (None, "high"):
        raise UsageError(f"--no-cascade means --effort high, so it cannot go with --effort {args.effort}.")
    if given["labels"] is not None:
        from amxsmall.teacher.guidance import LABEL_FIELDS, read_names

        given["labels"] = read_names(args.labels, "--labels", LABEL_FIELDS)
    return {name: value for name, value in given.items() if value is not None}


def add_text_fields(parser: argparse._ActionsContainer) -> None:
    """`--text`, as a list."""
    add_shared(parser, "--text", action="append", unset="the obvious field; repeat it to join several")


def add_model_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="MODEL", type=Path, required=True, help="the folder to write"
    )


def from_flags(kind: Any, args: argparse.Namespace, **given: Any) -> Any:
    """A dataclass whose fields, but for those `given`, are the flags of the same names."""
    flags = {field.name: getattr(args, field.name) for field in fields(kind) if field.name not in given}
    return kind(**flags, **given)


def add_recipe_arguments(parser: argparse.ArgumentParser, example: str) -> None:
    add = parser.add_argument
    add("recipe", metavar="RECIPE", type=Path, help=f"a TOML file, such as examples/recipes/{example}")
    add_model_output(parser)
    add("--data", metavar="FOLDER", type=Path, help="where the recipe's paths start (default: beside it)")
    add("--work", metavar="FOLDER", type=Path, help="for what it needs to resume (default: MODEL.work)")
    add_shared(parser, "--threads")


def recipe_folders(args: argparse.Namespace) -> tuple[Path, Path, Path]:
    """The data, the output and the work folder."""
    from amxsmall.recipes.work import work_beside

    return args.data or args.recipe.parent, args.output, args.work or work_beside(args.output)
