"""Run models over a corpus, to label, score, filter, split or redact it. The same command resumes a run."""

import argparse
import logging
import os
import re
from typing import TYPE_CHECKING, Any

from amxsmall.cli.flags import (
    StoreOnce,
    add_prediction_flags,
    add_shared,
    add_text_fields,
    from_flags,
    given_options,
)
from amxsmall.cli.reading import add_reading_arguments, read_options
from amxsmall.cli.report import Report, Status, aligned, one_line, paragraphs
from amxsmall.cli.values import count
from amxsmall.corpus.cores import ONE_THREAD
from amxsmall.process import collect_garbage_rarely
from amxsmall.rows.writer import as_json

if TYPE_CHECKING:
    from amxsmall.corpus.runner import Summary

log = logging.getLogger(__name__)

LABELS_SHOWN = 10
BAR_WIDTH = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_shared(parser, "model", help="a model folder or a shipped model's name; or NAME=MODEL,NAME=MODEL")
    add_shared(parser, "inputs")
    add("-o", "--output", metavar="OUT", required=True, help="a file, a folder ending in /, or -")
    add_text_fields(parser)
    add_shared(parser, "--question-field")
    add("--question", metavar="TEXT", action=StoreOnce, help="what a model such as qa is to ask of every row")
    add_reading_arguments(parser)
    predictions = parser.add_argument_group("predictions")
    add_prediction_flags(predictions)
    add_shared(predictions, "--pattern")

    add = parser.add_argument_group("curating").add_argument
    add("--where", action="append", metavar="CONDITION", help="""keep only rows such as 'lang == "en"'""")
    add(
        "--dropped",
        action=StoreOnce,
        metavar="FILE",
        help="where the other rows go: a file, or a folder ending in /",
    )
    add(
        "--split-by",
        action=StoreOnce,
        metavar="FIELD",
        help="write a folder for each value: OUT/FIELD=VALUE/",
    )
    add("--redact", action="store_true", help="replace each span that is found by [LABEL]")
    add("--limit", type=count, metavar="N", help="try only the first N rows")

    group = parser.add_argument_group("output")
    add = group.add_argument
    add("--keep", action="extend", type=_names, metavar="FIELDS", help="write only these of the input's: a,b")
    add("--prefix", default="", metavar="TEXT", help="put before the name of each added field")
    add("--output-format", type=_extension, metavar="EXT", help="for a folder or -, such as csv or jsonl.gz")
    add("--rejects", metavar="FILE", help="where to list bad rows (default: OUT.rejects.jsonl)")
    add("--strict", action="store_true", help="stop at the first bad row")
    add_shared(group, "--restart")

    group = parser.add_argument_group("cores and machines")
    add = group.add_argument
    add_shared(group, "--workers")
    add("--scheduler", metavar="ADDRESS", help="use the workers of this Dask cluster")
    add("--shard", type=_shard, default=(0, 1), metavar="I/N", help="do only part I of N, counted from 0")


def execute(args: argparse.Namespace) -> Report:
    os.environ.update(ONE_THREAD)  # This process is a worker too, when there is only one.
    from amxsmall.corpus.runner import run_corpus
    from amxsmall.corpus.settings import RunSettings
    from amxsmall.stages.models import load_models

    settings = from_flags(RunSettings, args, reading=read_options(args), prediction=given_options(args))
    models = load_models(args.model)
    collect_garbage_rarely()  # As in the workers' own processes.
    figures = _figures(run_corpus(models, args.inputs, args.output, settings))
    text = _describe(figures)
    if args.output == "-":  # Standard output holds the rows.
        log.info("%s", text)
        text = ""
    return Report(figures, text, Status.REJECTED_ROWS if figures["rejected"] else Status.DONE)


def _figures(summary: "Summary") -> dict[str, Any]:
    from amxsmall.stages.stage import by_count

    totals = summary.totals
    precisions = dict.fromkeys(stage["precision"] for stage in summary.stages if "precision" in stage)
    return {
        "rows": totals.rows,
        "dropped": totals.dropped,
        "rejected": totals.rejected,
        "rejects_file": summary.rejects and str(summary.rejects),
        "resumed_rows": summary.resumed_rows,
        "tokens": totals.tokens,
        "seconds": summary.seconds,
        "rows_per_second": (totals.rows + totals.dropped) / summary.seconds,
        "tokens_per_second": totals.tokens / summary.seconds,
        "skipped_network": totals.skipped_network / max(sum(one.rows_read for one in totals.tallies), 1),
        "backend": summary.backend,
        "precision": ", ".join(precisions),
        "label_counts": by_count(totals.label_counts),
        "stages": summary.stages,
        "samples": totals.samples,
    }


def _describe(figures: dict[str, Any]) -> str:
    stages, n_rows = figures["stages"], figures["rows"] + figures["dropped"]
    head = f"{n_rows:,} rows " + (
        "in {seconds:,.1f} s: {rows_per_second:,.0f} rows/s, {tokens_per_second:,.0f} tokens/s "
        "({backend}, {precision}).".format_map(figures)
    )
    if figures["dropped"]:
        head += "\n{rows:,} kept and {dropped:,} dropped.".format_map(figures)
    flow = [[one_line(stage["stage"]), f"{stage['rows_in']:,}", f"{stage['rows_out']:,}"] for stage in stages]
    samples = [
        "  " + ", ".join(one_line(f"{key}: {as_json(row[key])}") for key in row) for row in figures["samples"]
    ]
    rejected = f"{figures['rejected']:,} rejected; see {figures['rejects_file'] or 'above'}."
    return paragraphs(
        head,
        aligned([["stage", "rows in", "rows out"], *flow]) if len(stages) > 1 else "",
        *map(_describe_stage, stages),
        "\n".join(["The first rows:", *samples]) if samples else "",
        rejected if figures["rejected"] else "",
    )


def _describe_stage(stage: dict[str, Any]) -> str:
    counts = list(stage.get("label_counts", {}).items())
    lines = [f"{rows:>12,}  {one_line(label)}" for label, rows in counts[:LABELS_SHOWN]]
    if rest := counts[LABELS_SHOWN:]:
        lines.append(f"{sum(rows for _, rows in rest):>12,}  in {len(rest)} more (--json lists all)")
    for scores in stage.get("scores", {}).values():
        lines += _describe_scores(scores)
    if stage.get("skipped_network"):
        lines.append(f"  {stage['skipped_network']:.1%} of the rows skipped the network.")
    return "\n".join([f"{one_line(stage['stage'])}:", *lines]) if lines else ""


def _describe_scores(scores: dict[str, Any]) -> list[str]:
    tallest = max(bar["rows"] for bar in scores["histogram"])
    bars = []
    for bar in scores["histogram"]:
        length = round(BAR_WIDTH * bar["rows"] / tallest)
        bars.append(f"{bar['rows']:>12,}  from {bar['start']:<8.6g} {'#' * length}".rstrip())
    quantiles = (f"{float(share):.0%} {value:.4g}" for share, value in scores["quantiles"].items())
    return [*bars, f"  Quantiles: min {scores['min']:.4g}, {', '.join(quantiles)}, max {scores['max']:.4g}"]


def _names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def _extension(text: str) -> str:
    return text.lstrip(".")


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise argparse.ArgumentTypeError(f"{text} is not of the form I/N, such as 0/8")
    return int(match[1]), int(match[2])
