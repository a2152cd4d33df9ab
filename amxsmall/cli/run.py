"""Run a model over a corpus, adding its predictions to every row. The same command resumes a broken run."""

import argparse
import gc
import logging
import os
import re
from typing import Any

from amxsmall.cli.flags import add_shared, from_flags
from amxsmall.cli.reading import add_reading_arguments, read_options
from amxsmall.cli.report import Report, Status
from amxsmall.cli.values import count
from amxsmall.corpus.cores import ONE_THREAD
from amxsmall.corpus.settings import Model, RunSettings
from amxsmall.tasks.shared.annotation import PredictionOptions

log = logging.getLogger(__name__)

LABELS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_shared(parser, "model", "inputs")
    add("-o", "--output", metavar="OUT", required=True, help="a file, a folder ending in /, or -")
    add_shared(parser, "--text", "--question-field")
    add("--question", metavar="TEXT", help="what a model such as qa is to ask of every row")
    add_reading_arguments(parser)

    group = parser.add_argument_group("predictions")
    add_shared(group, "--precision", "--no-cascade", "--min-confidence")
    group.add_argument("--top-k", type=count, metavar="K", help="also give the K likeliest labels")

    group = parser.add_argument_group("output")
    add = group.add_argument
    add("--keep", action="extend", type=_names, metavar="FIELDS", help="write only these of the input's: a,b")
    add("--prefix", default="", metavar="TEXT", help="put before the name of each added field")
    add("--output-format", type=_extension, metavar="EXT", help="for a folder or -, such as csv or jsonl.gz")
    add("--rejects", metavar="FILE", help="where to list bad rows (default: OUT.rejects.jsonl)")
    add("--strict", action="store_true", help="stop at the first bad row")
    add_shared(group, "--restart")

    add = parser.add_argument_group("cores and machines").add_argument
    add("--workers", type=count, metavar="N", help="processes (default: the usable physical cores)")
    add("--scheduler", metavar="ADDRESS", help="use the workers of this Dask cluster")
    add("--shard", type=_shard, default=(0, 1), metavar="I/N", help="do only part I of N, counted from 0")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.corpus.runner import run_corpus

    prediction = PredictionOptions(args.precision, not args.no_cascade, args.min_confidence, args.top_k)
    settings = from_flags(RunSettings, args, reading=read_options(args), prediction=prediction)
    os.environ.update(ONE_THREAD)  # This process is a worker too, when there is only one.
    model = Model.load(args.model)
    gc.freeze()  # As in the workers' own processes.
    summary = run_corpus(model, args.inputs, args.output, settings)

    totals = summary.totals
    figures = {
        "rows": totals.rows,
        "rejected": totals.rejected,
        "rejects_file": summary.rejects and str(summary.rejects),
        "resumed_rows": summary.resumed_rows,
        "tokens": totals.tokens,
        "seconds": summary.seconds,
        "rows_per_second": totals.rows / summary.seconds,
        "tokens_per_second": totals.tokens / summary.seconds,
        "skipped_network": totals.skipped_network / max(totals.rows, 1),
        "backend": summary.backend,
        "precision": args.precision,
        "label_counts": dict(sorted(totals.label_counts.items(), key=lambda item: (-item[1], item[0]))),
    }
    text = _describe(figures)
    if args.output == "-":  # Standard output holds the rows.
        log.info("%s", text)
        text = ""
    return Report(figures, text, Status.REJECTED_ROWS if totals.rejected else Status.DONE)


def _describe(figures: dict[str, Any]) -> str:
    lines = [
        "{rows:,} rows in {seconds:,.1f} s: {rows_per_second:,.0f} rows/s, {tokens_per_second:,.0f} tokens/s "
        "({backend}, {precision}).".format_map(figures)
    ]
    if figures["skipped_network"]:
        lines.append(f"{figures['skipped_network']:.1%} of the rows skipped the network.")
    counts = list(figures["label_counts"].items())
    lines += [f"{rows:>12,}  {label}" for label, rows in counts[:LABELS_SHOWN]]
    if rest := counts[LABELS_SHOWN:]:
        lines.append(f"{sum(rows for _, rows in rest):>12,}  in {len(rest)} more (--json lists all)")
    if figures["rejected"]:
        lines.append(f"{figures['rejected']:,} rejected; see {figures['rejects_file'] or 'above'}.")
    return "\n".join(lines)


def _names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def _extension(text: str) -> str:
    return text.lstrip(".")


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise argparse.ArgumentTypeError(f"{text} is not of the form I/N, such as 0/8")
    return int(match[1]), int(match[2])
