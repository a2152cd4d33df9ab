"""Train a model on labelled rows, to give labels, scores, spans or answers."""

import argparse
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from amxsmall.cli.flags import StoreOnce, add_model_output, add_shared, add_text_fields
from amxsmall.cli.reading import add_label_arguments, add_reading_arguments, read_options
from amxsmall.cli.report import Report, paragraphs
from amxsmall.cli.scores import describe, describe_efforts, with_agreement
from amxsmall.cli.updating import describe_update, keep_settings, qualify_validation, wants_update
from amxsmall.cli.values import count, fraction, positive
from amxsmall.errors import DataError, UsageError
from amxsmall.model.config import PRESETS
from amxsmall.tasks import trainable

if TYPE_CHECKING:
    from amxsmall.tasks.shared.task import Task

# The flags that are settings of a model. A task need not have them all.
SETTINGS = (
    "start", "preset", "epochs", "minutes", "learning_rate", "seed", "threads", "training_precision",
    "false_answers", "update",
)  # fmt: skip
_ONLY_FOR = {"false_answers": "questions", "update": "labels, scores and spans"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "files")
    add_model_output(parser)
    add = parser.add_argument
    add("--task", choices=trainable(), action=StoreOnce, help="what to learn (default: what the rows hold)")
    add_text_fields(parser)
    add_shared(parser, "--label", "--question-field", "--weight")
    add(
        "--validation",
        action="append",
        metavar="FILE",
        help="rows to judge by (default: a random tenth, learnt last)",
    )
    add("--suspects", metavar="FILE", help="also list the rows that are probably mislabelled")

    group = parser.add_argument_group("training")
    add = group.add_argument
    add_shared(group, "--from", unset="base, multilingual or qa, by the rows; scratch is random weights")
    add(
        "--update",
        action=argparse.BooleanOptionalAction,
        help="keep the labels and answers of --from, or only its network (default: by the rows)",
    )
    add("--preset", choices=PRESETS, help="the network; all but small start from scratch (default: small)")
    add("--epochs", type=count, metavar="N", help="the most passes (default: by the amount of text)")
    add(
        "--minutes",
        type=positive,
        metavar="N",
        help="end within this time, with the best model that it allows",
    )
    add("--learning-rate", type=positive, metavar="RATE", help="the peak (default: what suits the task)")
    add_shared(group, "--seed", "--threads")
    add("--training-precision", choices=("fp32", "bf16", "int8"), help="(default: what suits the task)")
    add("--false-answers", type=fraction, metavar="SHARE", help="the most unanswerable questions to answer")
    add_reading_arguments(parser)
    add_label_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    began = time.perf_counter()
    from amxsmall.cli.suspects import check_suspects_file, find_suspects, write_suspects
    from amxsmall.model.folder import check_destination
    from amxsmall.recipes.work import work_beside
    from amxsmall.tasks.examples import read_examples
    from amxsmall.tasks.loading import load, task_named
    from amxsmall.tasks.shared.resuming import FitJob
    from amxsmall.tasks.shared.task import Fields

    check_destination(args.output)
    if lists_suspects := args.suspects is not None:
        check_suspects_file(args.suspects, [*args.files, *(args.validation or ())], args.output)
    options, named = read_options(args), Fields(args.text, args.label, args.question_field)
    likely, task_name = Fields(), trainable().get(args.task)
    if args.update and args.start and hasattr(earlier := load(args.start), "update"):
        likely, task_name = task_named(earlier.task).saved_fields(earlier), task_name or earlier.task
    examples = read_examples(
        args.files,
        options,
        replace(named, weight=args.weight),
        likely,
        task_name,
        with_places=lists_suspects,
    )
    task, fields = task_named(examples.task), examples.fields
    if args.question_field and not fields.question:
        raise UsageError(f"--question-field is for questions, and these rows are for {examples.task}.")
    args.update = wants_update(args, examples)
    model = _untrained(task, args)
    model.text_field, model.label_field, model.question_field = fields.text, fields.label, fields.question
    validation, teacher = None, examples.teacher
    if args.validation:
        held = read_examples(args.validation, options, named, fields, examples.task)
        validation, teacher = (held.texts, held.answers, held.weights), held.teacher
    job = FitJob(work_beside(args.output), began, [examples.answers, *examples.fit_arguments.values()])
    try:
        suspects = find_suspects(model, examples) if lists_suspects else None  # First, to count in --minutes.
        model.fit(
            examples.texts,
            examples.answers,
            validation=validation,
            sample_weight=examples.weights,
            checkpoint=job,
            **examples.fit_arguments,
        )
    except DataError as error:
        raise DataError(f"{', '.join(args.files)}: {error}") from None
    if model.training_.update:
        keep_settings(model)
    model.save(args.output)
    job.finish()

    training = model.training_
    figures = {"task": model.task, "model": str(args.output), **vars(training)}
    figures["validation"] = with_agreement(task, training.validation, teacher)
    figures["tokens_per_second"] = training.tokens / training.seconds
    if suspects:
        write_suspects(args.suspects, suspects)
        figures |= {"suspects": len(suspects["text"]), "suspects_file": args.suspects}
    return Report(figures, _describe(task, figures))


def _untrained(task: "Task", args: argparse.Namespace) -> Any:
    model = task.model()
    given = {name: value for name in SETTINGS if (value := getattr(args, name)) is not None}
    for name in given.keys() - model.get_params().keys():
        flag = f"--{name.replace('_', '-')}"
        raise UsageError(
            f"{flag} is for {_ONLY_FOR.get(name, 'other tasks')}, and these rows are for {model.task}."
        )
    return model.set_params(**given)


def _describe(task: "Task", figures: dict[str, Any]) -> str:
    speed = (
        "Trained on {rows:,} rows for {task}: {epochs} epochs in {seconds:,.0f} s, "
        "{tokens_per_second:,.0f} tokens/s."
    ).format_map(figures)
    if scores := figures["validation"]:
        validation = f"Validation, {describe(task, scores, after_training=True)}"
    else:
        validation = "There were too few rows to hold any out, so there is no score and no calibration."
    if figures["update"]:
        speed = describe_update(task, figures)
        unscored = "There were too few rows to hold any out, so there is no score."
        validation = qualify_validation(task, figures["update"], validation) if scores else unscored
    efforts = [describe_efforts(figures["efforts"])] if figures["efforts"] else []
    saved = f"Saved in {figures['model']}."
    if "suspects" in figures:
        saved += "\nSuspect rows: {suspects:,}, listed in {suspects_file}.".format_map(figures)
    return paragraphs(f"{speed}\n{validation}", *efforts, saved)
