"""Have a larger model write training data over a tree of topics. The same command resumes."""

import argparse

from amxsmall.cli.flags import add_shared, from_flags
from amxsmall.cli.report import Report
from amxsmall.cli.teacher import add_rows_output, add_teacher_arguments, report, teacher_settings
from amxsmall.cli.values import count, whole
from amxsmall.teacher.settings import Synthesis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--topics", metavar="NAMES", required=True, help="the seeds, as a,b or a file with a topic a row")
    add_rows_output(parser)
    add_shared(parser, "--labels", unset="none, so the rows are tasks with responses")
    for flag, type, default, help in [
        ("--breadth", count, Synthesis.breadth, "subtopics of each topic"),
        ("--depth", whole, Synthesis.depth, "levels below the seeds"),
        ("--per-topic", count, Synthesis.per_topic, "rows for each topic and label"),
    ]:
        add(flag, type=type, default=default, metavar="N", help=f"{help} (default: {default})")
    add_teacher_arguments(parser, temperature=0.9)


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.teacher.synthesis import synthesize

    figures = synthesize(args.output, from_flags(Synthesis, args), teacher_settings(args))
    return report(args.output, figures)
