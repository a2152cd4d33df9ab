"""Have a larger model write training data over a tree of topics. The same command resumes."""

import argparse

from amxsmall.cli.report import Report
from amxsmall.cli.teacher import add_teacher_arguments, report, teacher_settings
from amxsmall.cli.values import count, whole
from amxsmall.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--topics", metavar="NAMES", required=True, help="the seeds, as a,b or a file with a topic a row")
    add("-o", "--output", metavar="OUT", required=True, help="a .jsonl, .csv, .tsv or .parquet file")
    add(
        "--labels",
        metavar="NAMES",
        help="write texts of these classes for `train`, as a,b,c or a file (default: tasks with responses)",
    )
    add("--breadth", type=count, default=4, metavar="N", help="subtopics of each topic (default: 4)")
    add("--depth", type=whole, default=2, metavar="N", help="levels below the seeds (default: 2)")
    add("--per-topic", type=count, default=5, metavar="N", help="rows a topic and label (default: 5)")
    add_teacher_arguments(parser, temperature=0.9)


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.teacher.guidance import LABEL_FIELDS, names_a_file, read_names
    from amxsmall.teacher.synthesis import Synthesis, synthesize

    if args.examples and args.labels is None:
        raise UsageError("--examples holds labelled texts, so it needs --labels.")
    job = Synthesis(
        topics=read_names(args.topics, "--topics", ["topic"]),
        labels={} if args.labels is None else read_names(args.labels, "--labels", LABEL_FIELDS),
        instructions=args.instructions,
        examples=args.examples,
        breadth=args.breadth,
        depth=args.depth,
        per_topic=args.per_topic,
    )
    files = [names for names in (args.topics, args.labels) if names and names_a_file(names)]
    return report(args.output, *synthesize(args.output, job, teacher_settings(args), files))
