"""Measure one core's products, copies and calls, and the speed to expect of each preset."""

import argparse
import os
from dataclasses import asdict
from typing import TYPE_CHECKING

from amxsmall.cli.flags import add_shared
from amxsmall.cli.plots import check_plot_path, save_plot
from amxsmall.cli.report import Report, aligned, paragraphs
from amxsmall.corpus.cores import ONE_THREAD

if TYPE_CHECKING:
    from amxsmall.lab.roofline import Roofline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "--plot")


def execute(args: argparse.Namespace) -> Report:
    if args.plot:
        check_plot_path(args.plot)
    os.environ.update(ONE_THREAD)  # Before NumPy is imported, so that its product is one core's too.
    from amxsmall.lab.roofline import measure
    from amxsmall.lab.roofline_plot import draw, new_figure

    figure = new_figure() if args.plot else None  # A missing matplotlib should not wait for the measuring.
    roofline = measure()
    if figure:
        draw(roofline, figure)
        save_plot(figure, args.plot)
    return Report(asdict(roofline), paragraphs(_machine(roofline), _products(roofline), _presets(roofline)))


def _machine(roofline: "Roofline") -> str:
    caches = ", ".join(f"{name} {_size(size)}" for name, size in roofline.cache_bytes.items())
    copies = [
        ["copy of", *(_size(x.bytes) for x in roofline.copies)],
        ["GB/s", *(f"{x.gigabytes_per_second:.0f}" for x in roofline.copies)],
    ]
    return (
        f"backend   {roofline.backend}\ncaches    {caches or 'unknown'}\n"
        f"dispatch  {roofline.dispatch_microseconds:.1f} microseconds an op\n\n{aligned(copies)}"
    )


def _products(roofline: "Roofline") -> str:
    ways = dict.fromkeys(f"{x.backend} {x.precision}" for x in roofline.products)
    cells: dict[str, dict[str, list[str]]] = {}
    for x in roofline.products:
        by_way = cells.setdefault(f"{x.depth} x {x.columns}", {way: [] for way in ways})
        by_way[f"{x.backend} {x.precision}"].append(f"{x.gflops:5.0f}")
    counts = "".join(f"{rows:5}" for rows in dict.fromkeys(x.rows for x in roofline.products))
    lines = [[shape, *map("".join, by_way.values())] for shape, by_way in cells.items()]
    return aligned([["GFLOP/s", *ways], ["weights \\ rows", *[counts] * len(ways)], *lines])


def _presets(roofline: "Roofline") -> str:
    from amxsmall.lab.roofline import BATCH_TOKENS, DOCUMENT_TOKENS

    lines = [
        ["", "body", "smallest", "int8 tokens/s", "int8 tokens/s", "training tokens/s"],
        ["preset", "parameters", "efficient batch", "expected", "measured", "expected"],
    ]
    for name, x in roofline.expected.items():
        measured = roofline.measured_inference_tokens_per_second[name]
        speeds = (
            round(s, -2) for s in (x.inference_tokens_per_second, measured, x.training_tokens_per_second)
        )
        lines.append([name, *(f"{n:,.0f}" for n in (x.body_parameters, x.smallest_efficient_batch, *speeds))])
    note = f"The network alone, on batches of {BATCH_TOKENS:,} tokens in documents of {DOCUMENT_TOKENS}."
    return f"{aligned(lines)}\n{note}"


def _size(size: int) -> str:
    return f"{size / 2**20:g} MiB" if size >= 2**20 else f"{size / 2**10:g} KiB"
