"""Have a larger model label a sample of a corpus, in rows that `train` reads. The same command resumes."""

import argparse
import sys
from typing import Any

from amxsmall.cli.flags import add_shared, from_flags
from amxsmall.cli.reading import add_reading_arguments, read_options
from amxsmall.cli.report import Report, Status
from amxsmall.cli.teacher import add_rows_output, add_teacher_arguments, report, teacher_settings
from amxsmall.cli.values import count
from amxsmall.teacher.settings import LOCAL_ROWS, Labelling

_FOR_A_SERVER = """
    endpoint model instructions examples temperature max_tokens concurrency timeout retries max_requests
    extra_body
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "inputs")
    add_rows_output(parser)
    add_shared(parser, "--text")
    task = parser.add_mutually_exclusive_group(required=True)
    add_shared(task, "--labels")
    task.add_argument("--spans", metavar="NAMES", help="kinds of span, as person,date or such a file")
    task.add_argument(
        "--teacher",
        metavar="NAME",
        help="a classifier or tagger to run here: a Hugging Face name or a folder",
    )
    add_shared(parser, "--workers")
    parser.add_argument(
        "--multi-label", action="store_true", help="a text may have any number of the --labels"
    )

    group = parser.add_argument_group("the sample")
    add = group.add_argument
    add(
        "--rows",
        type=count,
        metavar="N",
        help=f"texts to label (default: {Labelling.rows}, or {LOCAL_ROWS} with --teacher)",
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
        metavar="N",
        help=f"leave out longer texts (default: {Labelling.max_characters}, or none with --teacher)",
    )

    add_teacher_arguments(parser, temperature=0.0)
    add_reading_arguments(parser)
    parser.set_defaults(server_defaults={name: parser.get_default(name) for name in _FOR_A_SERVER.split()})


def execute(args: argparse.Namespace) -> Report:
    rows, longest = (LOCAL_ROWS, sys.maxsize) if args.teacher else (Labelling.rows, Labelling.max_characters)
    sample = {"rows": args.rows or rows, "max_characters": args.max_characters or longest}
    job = from_flags(Labelling, args, reading=read_options(args), **sample)
    if args.teacher:
        from amxsmall.teacher.local_labelling import label_locally

        for name, default in args.server_defaults.items():
            if getattr(args, name) != default:
                args.wrong_call(f"--{name.replace('_', '-')} is for a teacher on a server, not for --teacher")
        figures = label_locally(
            args.inputs, args.output, job, args.teacher, args.workers, restart=args.restart
        )
        return _local_report(args.output, figures)

    from amxsmall.teacher.labelling import label_corpus

    if args.workers:
        args.wrong_call("--workers goes with --teacher; for a server, use --concurrency")
    return report(args.output, label_corpus(args.inputs, args.output, job, teacher_settings(args)))


def _local_report(output: str, figures: dict[str, Any]) -> Report:
    lines = [
        f"{figures['rows']:,} rows, in {output}.",
        "The teacher read {words:,} words in {seconds:,.0f} s; {reused_rows:,} rows reused.".format_map(
            figures
        ),
        *(f"{rows:>12,}  {label}" for label, rows in figures["label_counts"].items()),
    ]
    if figures["rejected"]:
        lines.append(f"{figures['rejected']:,} rejected; see {figures['rejects_file']}.")
    return Report(figures, "\n".join(lines), Status.REJECTED_ROWS if figures["rejected"] else Status.DONE)
