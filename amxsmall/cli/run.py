"""Run a model over a corpus, adding its predictions to every row. The same command resumes a broken run."""

import argparse
import gc
import logging
import os
import re
from typing import Any

from amxsmall.cli.reading import add_reading_arguments, read_options
from amxsmall.cli.report import Report
from amxsmall.cli.values import count, fraction
from amxsmall.corpus.cores import ONE_THREAD
from amxsmall.corpus.settings import Model, RunSettings
from amxsmall.tasks.annotation import PredictionOptions

log = logging.getLogger(__name__)

LABELS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model folder, or the name of a shipped model")
    add("inputs", metavar="INPUT", nargs="+", help="files, folders, globs, or - for standard input")
    add("-o", "--output", metavar="OUT", required=True, help="a file, a folder ending in /, or -")
    add("--text", metavar="FIELD", help="the field to read; a.b is nested (default: the obvious one)")
    add("--question", metavar="TEXT", help="what a model such as qa is to ask of every row")
    add("--question-field", metavar="FIELD", help="where each row's own question is (default: question)")
    add_reading_arguments(parser)

    add = parser.add_argument_group("predictions").add_argument
    add("--precision", choices=("fp32", "bf16", "int8"), default="int8", help="(default: int8)")
    add("--no-cascade", action="store_true", help="send every row through the network, even the easy ones")
    add(
        "--min-confidence",
        type=fraction,
        metavar="P",
        help="drop less confident predictions (default: none, but an answerer has a floor of its own)",
    )
    add("--top-k", type=count, metavar="K", help="also give the K likeliest labels")

    add = parser.add_argument_group("output").add_argument
    add(
        "--keep",
        action="append",
        metavar="FIELDS",
        help="the input fields to write, as id,text (default: all)",
    )
    add("--prefix", default="", metavar="TEXT", help="put before the name of each added field")
    add("--output-format", metavar="EXT", help="for a folder or -, such as csv, jsonl.gz or parquet")
    add("--rejects", metavar="FILE", help="where to list bad rows (default: OUT.rejects.jsonl)")
    add("--strict", action="store_true", help="stop at the first bad row")
    add("--restart", action="store_true", help="discard the work of an earlier run on OUT")

    add = parser.add_argument_group("cores and machines").add_argument
    add("--workers", type=count, metavar="N", help="processes (default: the usable physical cores)")
    add("--scheduler", metavar="ADDRESS", help="use the workers of this Dask cluster")
    add("--shard", type=_shard, default=(0, 1), metavar="I/N", help="do only part I of N, counted from 0")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.corpus.runner import run_corpus

    keep = args.keep and [name for names in args.keep for name in names.split(",") if name]
    settings = RunSettings(
        text=args.text,
        question=args.question,
        question_field=args.question_field,
        keep=None if keep is None else tuple(keep),
        prefix=args.prefix,
        output_format=args.output_format and args.output_format.lstrip("."),
        shard=args.shard,
        reading=read_options(args),
        prediction=PredictionOptions(args.precision, not args.no_cascade, args.min_confidence, args.top_k),
        workers=args.workers,
        scheduler=args.scheduler,
        rejects=args.rejects,
        strict=args.strict,
        restart=args.restart,
    )
    os.environ.update(ONE_THREAD)  # This process is a worker too, when there is only one.
    model = Model.load(args.model)
    gc.freeze()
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
    return Report(figures, text, status=3 if totals.rejected else 0)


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


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise argparse.ArgumentTypeError(f"{text} is not of the form I/N, such as 0/8")
    return int(match[1]), int(match[2])
