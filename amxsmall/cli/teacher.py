"""The flags and the report that `label` and `synthesize` share."""

import argparse
import json
import logging
import math
from dataclasses import fields
from typing import Any

from amxsmall.cli.report import Report
from amxsmall.cli.values import count, positive, whole
from amxsmall.teacher.settings import KEY_VARIABLE, TeacherSettings

log = logging.getLogger(__name__)


def add_teacher_arguments(parser: argparse.ArgumentParser, temperature: float) -> None:
    add = parser.add_argument_group(
        "the teacher", f"A key, if it needs one, goes in {KEY_VARIABLE}."
    ).add_argument
    add(
        "--endpoint",
        metavar="URL",
        required=True,
        help="an OpenAI-compatible server: http://127.0.0.1:8080/v1",
    )
    add("--model", metavar="NAME", required=True, help="the server's name for the model")
    add("--instructions", default="", metavar="TEXT", help="more about the job, added to every prompt")
    add("--examples", metavar="FILE", help="a few labelled rows to show the teacher")
    add("--temperature", type=non_negative, default=temperature, metavar="T", help="(default: %(default)s)")
    for flag, metavar, type, help in [
        ("--max-tokens", "N", count, "in a reply, reasoning included"),
        ("--concurrency", "N", count, "requests at a time"),
        ("--timeout", "SECONDS", positive, "for one request"),
        ("--retries", "N", whole, "of a request that fails"),
        ("--max-requests", "N", whole, "stop after this many, retries included"),
    ]:
        default = getattr(TeacherSettings, flag[2:].replace("-", "_"))
        add(flag, type=type, default=default, metavar=metavar, help=f"{help} (default: {default:g})")
    add(
        "--extra-body",
        type=_object,
        default={},
        metavar="JSON",
        help="fields for each request; null removes one",
    )
    add("--restart", action="store_true", help="discard the replies of earlier runs on OUT")


def teacher_settings(args: argparse.Namespace) -> TeacherSettings:
    return TeacherSettings(**{field.name: getattr(args, field.name) for field in fields(TeacherSettings)})


def report(output: str, figures: dict[str, Any], stop_reason: str | None) -> Report:
    lines = [
        f"{figures['rows']:,} of {figures['wanted']:,} rows"
        + (f", in {output}." if figures["rows"] else "."),
        "{requests:,} requests, for {prompt_tokens:,} tokens in and {completion_tokens:,} out; "
        "{reused_replies:,} replies reused.".format_map(figures),
        *(f"{rows:>12,}  {label}" for label, rows in figures["label_counts"].items()),
    ]
    if duplicates := figures.get("duplicates"):
        lines.append(f"{duplicates:,} duplicates dropped.")
    if figures["rejected"]:
        lines.append(f"{figures['rejected']:,} rejected; see {figures['rejects_file']}.")
    if stop_reason:
        log.error("amxsmall: %s The same command goes on from here.", stop_reason)
    elif not figures["rows"]:
        log.error("amxsmall: the teacher gave no usable row, so %s was not written.", output)
    is_short = figures["rejected"] or figures["rows"] < figures["wanted"]
    status = 1 if stop_reason or not figures["rows"] else 3 if is_short else 0
    return Report(figures | {"stopped": stop_reason}, "\n".join(lines), status)


def non_negative(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number from 0 up")
    return float(text)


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
