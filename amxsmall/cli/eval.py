"""Score a model on labelled rows, or a language model on questions."""

import argparse
import logging

from amxsmall.cli.flags import add_prediction_flags, add_shared, add_text_fields, given_options
from amxsmall.cli.reading import add_label_arguments, add_reading_arguments, read_options
from amxsmall.cli.report import Report
from amxsmall.cli.scores import describe, with_agreement
from amxsmall.errors import UsageError
from amxsmall.tasks.shared.annotation import overriding, report_untaken

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "model", "files")
    add_text_fields(parser)
    add_shared(parser, "--label", "--question-field", "--weight")
    add_prediction_flags(parser, ranking=False)
    add_reading_arguments(parser)
    add_label_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.tasks.examples import read_examples
    from amxsmall.tasks.loading import load, task_named
    from amxsmall.tasks.shared.inputs import asks_question
    from amxsmall.tasks.shared.task import Fields

    model, given = load(args.model), given_options(args)
    task = task_named(model.task)
    taken = given.keys() & task.options(model)
    if "min_confidence" in given.keys() - taken:
        raise UsageError("--min-confidence is for answerers. The table of coverage shows its effect here.")
    report_untaken(taken, given, "this model")
    if args.question_field and not asks_question(task.reads):
        log.warning("--question-field has no effect on this model.")
    for name, value in overriding({name: given[name] for name in taken}).items():
        setattr(model, name, value)

    named = Fields(args.text, args.label, args.question_field, args.weight)
    examples = read_examples(args.files, read_options(args), named, task.saved_fields(model), model.task)
    scores = model.evaluate(examples.texts, examples.answers, sample_weight=examples.weights)
    scores = with_agreement(task, scores, examples.teacher)
    return Report(scores, describe(task, scores))
