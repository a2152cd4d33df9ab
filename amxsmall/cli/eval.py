"""Score a model on labelled rows."""

import argparse

from amxsmall.cli.reading import add_field_arguments, add_reading_arguments, read_options
from amxsmall.cli.report import Report
from amxsmall.cli.scores import describe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model folder")
    add("files", metavar="FILE", nargs="+", help="rows like those that it was trained on")
    add_field_arguments(parser)
    add("--precision", choices=("fp32", "bf16", "int8"), default="int8", help="(default: int8)")
    add("--no-cascade", action="store_true", help="send every row through the network, even the easy ones")
    add_reading_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.tasks.classifier import Classifier
    from amxsmall.tasks.examples import Fields, read_examples
    from amxsmall.tasks.loading import load

    model = load(args.model)
    model.precision = args.precision
    named, likely = Fields(args.text, args.label), Fields(model.text_field, model.label_field)
    examples = read_examples(args.files, read_options(args), named, likely, model.task)
    if isinstance(model, Classifier):
        model.cascade = not args.no_cascade
    scores = model.evaluate(examples.texts, examples.answers)
    return Report(scores, describe(scores))
