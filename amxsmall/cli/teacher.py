"""The flags and the report that `label` and `synthesize` share."""

import argparse
import json
import logging
from typing import Any

from amxsmall.cli.flags import add_shared, from_flags
from amxsmall.cli.report import Report, Status
from amxsmall.cli.values import count, positive, whole
from amxsmall.teacher.settings import KEY_VARIABLE, TeacherSettings

log = logging.getLogger(__name__)


def add_rows_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="OUT", required=True, help="a .jsonl, .csv, .tsv or .parquet file"
    )


def add_teacher_arguments(parser: argparse.ArgumentParser, temperature: float) -> None:
    parser.set_defaults(wrong_call=parser.error)
    group = parser.add_argument_group("the teacher", f"A key, if it needs one, goes in {KEY_VARIABLE}.")
    add = group.add_argument
    add("--endpoint", metavar="URL", help="an OpenAI-style server: http://127.0.0.1:8080/v1")
    add("--model", metavar="NAME", help="the server's name for the model")
    add("--instructions", default="", metavar="TEXT", help="more about the job, added to every prompt")
    add("--examples", metavar="FILE", help="a few labelled rows to show the teacher")
    add_shared(group, "--temperature", default=temperature)
    add_shared(group, "--max-tokens", default=TeacherSettings.max_tokens)
    for flag, metavar, type, default, help in [
        ("--concurrency", "N", count, TeacherSettings.concurrency, "requests at a time"),
        ("--timeout", "SECONDS", positive, TeacherSettings.timeout, "for one request"),
        ("--retries", "N", whole, TeacherSettings.retries, "of a request that fails"),
        (
            "--max-requests",
            "N",
            whole,
            TeacherSettings.max_requests,
            "stop after this many, retries included",
        ),
    ]:
        add(flag, type=type, default=default, metavar=metavar, help=f"{help} (default: {default:g})")
    add("--extra-body", type=_object, default={}, metavar="JSON", help="fields to send; null removes one")
    add_shared(group, "--restart")


def teacher_settings(args: argparse.Namespace) -> TeacherSettings:
    """The parser cannot demand these two flags, since a teacher that runs here needs neither."""
    if missing := [f"--{name}" for name in ("endpoint", "model") if getattr(args, name) is None]:
        args.wrong_call(f"the following arguments are required: {', '.join(missing)}")
    return from_flags(TeacherSettings, args)


def report(output: str, figures: dict[str, Any]) -> Report:
    where = f", in {output}" if figures["rows"] else ""
    lines = [
        f"{figures['rows']:,} of {figures['wanted']:,} rows{where}.",
        "{requests:,} requests, for {prompt_tokens:,} tokens in and {completion_tokens:,} out; "
        "{reused_replies:,} replies reused.".format_map(figures),
        *(f"{rows:>12,}  {label}" for label, rows in figures["label_counts"].items()),
    ]
    if duplicates := figures.get("duplicates"):
        lines.append(f"{duplicates:,} duplicates dropped.")
    if figures["rejected"]:
        lines.append(f"{figures['rejected']:,} rejected; see {figures['rejects_file']}.")

    if figures["stop_reason"]:
        log.error("amxsmall: %s The same command goes on from here.", figures["stop_reason"])
        status = Status.FAILED
    elif not figures["rows"]:
        log.error("amxsmall: the teacher gave no usable row, so %s was not written.", output)
        status = Status.FAILED
    elif figures["rejected"] or figures["rows"] < figures["wanted"]:
        status = Status.REJECTED_ROWS
    else:
        status = Status.DONE
    return Report(figures, "\n".join(lines), status)


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError('give a JSON object, such as {"top_p": 0.9}')
    if fixed := value.keys() & {"model", "messages", "stream"}:
        raise argparse.ArgumentTypeError(f"{min(fixed)} is not a field that can be changed here")
    return value
