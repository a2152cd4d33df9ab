"""Train a classifier, an extractor or an answerer on labelled rows."""

import argparse
from typing import Any

from amxsmall.cli.flags import add_model_output, add_shared
from amxsmall.cli.reading import add_reading_arguments, read_options
from amxsmall.cli.report import Report
from amxsmall.cli.scores import are_of_answers, describe_answers, describe_mistakes, headline
from amxsmall.cli.tables import paragraphs
from amxsmall.cli.values import count, fraction, positive
from amxsmall.errors import DataError, UsageError
from amxsmall.model.config import PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "files")
    add_model_output(parser)
    add_shared(parser, "--text", "--label", "--question-field")
    parser.add_argument(
        "--validation", metavar="FILE", help="rows to judge by (default: a random tenth, learnt last)"
    )

    group = parser.add_argument_group("training")
    add = group.add_argument
    add_shared(group, "--from", unset="base, or qa for questions; scratch means random weights")
    add("--preset", choices=PRESETS, help="the network; all but small start from scratch (default: small)")
    add("--epochs", type=count, metavar="N", help="the most passes (default: by the amount of text)")
    add("--learning-rate", type=positive, metavar="RATE", help="the peak (default: what suits the task)")
    add_shared(group, "--seed", "--threads")
    add("--training-precision", choices=("fp32", "bf16"), help="(default: bf16 with AMX, else fp32)")
    add("--false-answers", type=fraction, metavar="SHARE", help="the most unanswerable questions to answer")
    add_reading_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.model.folder import check_destination
    from amxsmall.tasks.examples import Fields, read_examples
    from amxsmall.tasks.loading import TASKS

    check_destination(args.output)
    options, named = read_options(args), Fields(args.text, args.label, args.question_field)
    examples = read_examples(args.files, options, named, Fields())
    validation = None
    if args.validation:
        held = read_examples([args.validation], options, named, examples.fields, examples.task)
        validation = held.texts, held.answers
    model = TASKS[examples.task](
        start=args.start,
        preset=args.preset,
        epochs=args.epochs,
        learning_rate=args.learning_rate,
        seed=args.seed,
        threads=args.threads,
        training_precision=args.training_precision,
    )
    model.text_field, model.label_field = examples.fields.text, examples.fields.label
    model.question_field = examples.fields.question
    if args.false_answers is not None:
        if not examples.fields.question:
            raise UsageError(f"--false-answers is for questions, and these rows are for {examples.task}.")
        model.set_params(false_answers=args.false_answers)
    try:
        model.fit(examples.texts, examples.answers, validation=validation)
    except DataError as error:
        raise DataError(f"{', '.join(args.files)}: {error}") from None
    model.save(args.output)

    training = model.training_
    figures = {"task": model.task, "model": str(args.output), **vars(training)}
    figures["tokens_per_second"] = training.tokens / training.seconds
    return Report(figures, _describe(figures))


def _describe(figures: dict[str, Any]) -> str:
    speed = (
        "Trained on {rows:,} rows for {task}: {epochs} epochs in {seconds:,.0f} s, "
        "{tokens_per_second:,.0f} tokens/s."
    ).format_map(figures)
    if scores := figures["validation"]:
        answers = describe_answers(scores) if are_of_answers(scores) else ""
        validation = paragraphs(f"Validation, {headline(scores)}", answers, describe_mistakes(scores))
    else:
        validation = "There were too few rows to hold any out, so there is no score and no calibration."
    return paragraphs(f"{speed}\n{validation}", f"Saved in {figures['model']}.")
