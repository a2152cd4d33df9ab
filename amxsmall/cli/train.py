"""Train a classifier, an extractor or an answerer on labelled rows."""

import argparse
from typing import Any

from amxsmall.cli.reading import add_field_arguments, add_reading_arguments, read_options
from amxsmall.cli.report import Report
from amxsmall.cli.scores import describe_answers, describe_mistakes, headline
from amxsmall.cli.values import count, fraction, positive, whole
from amxsmall.errors import DataError, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        metavar="FILE",
        nargs="+",
        help="rows with a text and its label, labels or spans; or a context, a question and answers",
    )
    add("-o", "--output", metavar="MODEL", required=True, help="the folder to write")
    add_field_arguments(parser)
    add("--validation", metavar="FILE", help="rows to judge by (default: a random tenth, learnt last)")

    add = parser.add_argument_group("training").add_argument
    add(
        "--from",
        dest="start",
        metavar="MODEL",
        help="a model to start from, or scratch (default: base; for questions, qa)",
    )
    add("--preset", metavar="NAME", help="small (the default); from scratch: paper, small-moe, paper-moe")
    add("--epochs", type=count, metavar="N", help="the most passes (default: by the amount of text)")
    add("--learning-rate", type=positive, metavar="RATE", help="the peak (default: what suits the task)")
    add("--seed", type=whole, default=0, metavar="N", help="(default: 0)")
    add("--threads", type=count, default=1, metavar="N", help="(default: 1)")
    add("--precision", choices=("fp32", "bf16"), help="of the products (default: bf16 with AMX, else fp32)")
    add(
        "--false-answers",
        type=fraction,
        metavar="SHARE",
        help="of unanswerable questions, the most to answer",
    )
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
        training_precision=args.precision,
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
    figures = {"task": model.task, "model": args.output, **vars(training)}
    figures["tokens_per_second"] = training.tokens / training.seconds
    return Report(figures, _describe(figures))


def _describe(figures: dict[str, Any]) -> str:
    lines = [
        "Trained on {rows:,} rows for {task}: {epochs} epochs in {seconds:,.0f} s, "
        "{tokens_per_second:,.0f} tokens/s.".format_map(figures)
    ]
    if scores := figures["validation"]:
        answers = describe_answers(scores) if "exact_match" in scores else []
        lines += [f"Validation, {headline(scores)}", *answers, *describe_mistakes(scores)]
    else:
        lines.append("There were too few rows to hold any out, so there is no score and no calibration.")
    return "\n".join([*lines, "", f"Saved in {figures['model']}."])
