"""Have a larger model label a sample of a corpus, in rows that `train` reads. The same command resumes."""

import argparse

from amxsmall.cli.flags import add_shared, from_flags
from amxsmall.cli.reading import add_reading_arguments, read_options
from amxsmall.cli.report import Report
from amxsmall.cli.teacher import add_rows_output, add_teacher_arguments, report
from amxsmall.cli.values import count
from amxsmall.teacher.settings import Labelling, TeacherSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "inputs")
    add_rows_output(parser)
    add_shared(parser, "--text")
    task = parser.add_mutually_exclusive_group(required=True)
    add_shared(task, "--labels")
    task.add_argument("--spans", metavar="NAMES", help="kinds of span, as person,date or such a file")
    parser.add_argument(
        "--multi-label", action="store_true", help="a text may have any number of the --labels"
    )

    group = parser.add_argument_group("the sample")
    add = group.add_argument
    add(
        "--rows",
        type=count,
        default=Labelling.rows,
        metavar="N",
        help="texts to label (default: %(default)s)",
    )
    add_shared(group, "--seed")
    add("--uncertain", metavar="MODEL", help="take the texts that this trained model is least sure of")
    add(
        "--pool", type=count, default=Labelling.pool, metavar="N", help="texts to rank (default: %(default)s)"
    )
    add("--exclude", action="append", default=[], metavar="FILE", help="leave out its texts; may be repeated")
    add(
        "--max-characters",
        type=count,
        default=Labelling.max_characters,
        metavar="N",
        help="leave out longer texts (default: %(default)s)",
    )

    add_teacher_arguments(parser, temperature=0.0)
    add_reading_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.teacher.labelling import label_corpus

    job = from_flags(Labelling, args, reading=read_options(args))
    return report(args.output, label_corpus(args.inputs, args.output, job, from_flags(TeacherSettings, args)))
