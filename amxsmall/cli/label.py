"""Have a larger model label a sample of a corpus, in rows that `train` reads. The same command resumes."""

import argparse

from amxsmall.cli.reading import add_reading_arguments, read_options
from amxsmall.cli.report import Report
from amxsmall.cli.teacher import add_teacher_arguments, report, teacher_settings
from amxsmall.cli.values import count, whole
from amxsmall.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", metavar="INPUT", nargs="+", help="files, folders, globs, or - for standard input")
    add("-o", "--output", metavar="OUT", required=True, help="a .jsonl, .csv, .tsv or .parquet file")
    add("--text", metavar="FIELD", help="the field to read; a.b is nested (default: the obvious one)")
    task = parser.add_mutually_exclusive_group(required=True).add_argument
    task("--labels", metavar="NAMES", help="classes, as a,b,c or a file with label and description")
    task("--spans", metavar="NAMES", help="kinds of span, as person,date or such a file")
    add("--multi-label", action="store_true", help="a text may have any number of the --labels")

    add = parser.add_argument_group("the sample").add_argument
    add("--rows", type=count, default=1000, metavar="N", help="texts to label (default: 1000)")
    add("--seed", type=whole, default=0, metavar="N", help="(default: 0)")
    add("--uncertain", metavar="MODEL", help="take the texts that this trained model is least sure of")
    add("--pool", type=count, default=100_000, metavar="N", help="texts that MODEL ranks (default: 100000)")
    add("--exclude", action="append", default=[], metavar="FILE", help="leave out its texts; may be repeated")
    add("--max-characters", type=count, default=20_000, metavar="N", help="in a text (default: 20000)")

    add_teacher_arguments(parser, temperature=0.0)
    add_reading_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.teacher.guidance import LABEL_FIELDS, names_a_file, read_names
    from amxsmall.teacher.labelling import Labelling, label_corpus
    from amxsmall.teacher.schemes import ManyLabels, OneLabel, Spans

    flag, names = ("--labels", args.labels) if args.spans is None else ("--spans", args.spans)
    if args.multi_label and flag == "--spans":
        raise UsageError("--multi-label goes with --labels, not --spans.")
    kind = Spans if flag == "--spans" else ManyLabels if args.multi_label else OneLabel
    labels = read_names(names, flag, LABEL_FIELDS)
    if kind is OneLabel and len(labels) < 2:
        raise UsageError("--labels needs two or more, as in spam,other, or a file with a label on each row.")
    job = Labelling(
        scheme=kind(labels),
        instructions=args.instructions,
        examples=args.examples,
        rows=args.rows,
        seed=args.seed,
        uncertain=args.uncertain,
        pool=args.pool,
        exclude=args.exclude,
        max_characters=args.max_characters,
        text=args.text,
        reading=read_options(args),
    )
    files = [names] if names_a_file(names) else []
    return report(args.output, *label_corpus(args.inputs, args.output, job, teacher_settings(args), files))
