"""Score a model on labelled rows, or a language model on questions."""

import argparse

from amxsmall.cli.flags import add_shared
from amxsmall.cli.reading import add_reading_arguments, read_options
from amxsmall.cli.report import Report
from amxsmall.cli.scores import describe
from amxsmall.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "model", "files", "--text", "--label", "--question-field")
    add_shared(parser, "--precision", "--no-cascade", "--min-confidence")
    add_reading_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.tasks.answering.answerer import Answerer
    from amxsmall.tasks.answering.questions import ANSWERING
    from amxsmall.tasks.classification.classifier import Classifier
    from amxsmall.tasks.examples import Fields, read_examples
    from amxsmall.tasks.generation.generator import Generator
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
