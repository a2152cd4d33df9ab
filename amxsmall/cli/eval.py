"""Score a model on labelled rows."""

import argparse

from amxsmall.cli.reading import add_field_arguments, add_reading_arguments, read_options
from amxsmall.cli.report import Report
from amxsmall.cli.scores import describe
from amxsmall.cli.values import fraction
from amxsmall.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model folder, or the name of a shipped model")
    add(
        "files",
        metavar="FILE",
        nargs="+",
        help="rows like those that it was trained on; for a language model, questions",
    )
    add_field_arguments(parser)
    add("--precision", choices=("fp32", "bf16", "int8"), default="int8", help="(default: int8)")
    add("--no-cascade", action="store_true", help="send every row through the network, even the easy ones")
    add("--min-confidence", type=fraction, metavar="P", help="where an answerer abstains (default: its own)")
    add_reading_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.tasks.answerer import Answerer
    from amxsmall.tasks.asking import ANSWERING
    from amxsmall.tasks.classifier import Classifier
    from amxsmall.tasks.examples import Fields, read_examples
    from amxsmall.tasks.generator import Generator
    from amxsmall.tasks.loading import load

    model = load(args.model)
    model.precision = args.precision
    if args.min_confidence is not None:
        if not isinstance(model, Answerer):
            raise UsageError(
                "--min-confidence is for answerers. The table of coverage shows its effect here."
            )
        model.min_confidence = args.min_confidence
    named = Fields(args.text, args.label, args.question_field)
    if isinstance(model, Generator):
        likely, task = Fields(), ANSWERING
    else:
        likely, task = Fields(model.text_field, model.label_field, model.question_field), model.task
    examples = read_examples(args.files, read_options(args), named, likely, task)
    if isinstance(model, Classifier):
        model.cascade = not args.no_cascade
    scores = model.evaluate(examples.texts, examples.answers)
    return Report(scores, describe(scores))
