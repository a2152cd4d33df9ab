"""Look for the failures that a loss curve does not show."""

import argparse
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from amxsmall.cli.flags import add_shared
from amxsmall.cli.plots import check_plot_path, save_plot
from amxsmall.cli.reading import add_sample_arguments, sampled_text
from amxsmall.cli.report import Report, Status, aligned, paragraphs, table

if TYPE_CHECKING:
    from amxsmall.lab.diagnostics.finding import Finding
    from amxsmall.lab.diagnostics.sample import Sample

_WIDTH, _INDENT = 100, " " * 4
_GENERATIONS_SHOWN = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "model")
    add_sample_arguments(parser, "rows of text like the model's", tokens=12_000)
    add_shared(parser, "--plot")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.lab.diagnostics.examination import examine
    from amxsmall.lab.diagnostics.plot import draw, new_figure
    from amxsmall.model import folder
    from amxsmall.model.language import TASK, LanguageModel

    if args.plot:
        check_plot_path(args.plot)
    figure = new_figure() if args.plot else None  # A missing matplotlib should not wait for the checks.
    stored = folder.load_network(args.model)
    language = LanguageModel.load(args.model) if stored.task == TASK else None
    sample = sampled_text(args, stored)
    findings = examine(sample, language)
    if figure:
        draw(findings, language.history.get("curve", []) if language else [], figure)
        save_plot(figure, args.plot)

    figures = {
        "healthy": all(finding.verdict != "failed" for finding in findings.values()),
        "documents": len(sample.documents),
        "tokens": sample.tokens,
        "cut": sample.cut,
        "rejected": len(sample.rejects),
        "whole_file": sample.whole_file,
        "checks": {
            name: {"verdict": x.verdict, "summary": x.summary, **x.figures, "rows": x.rows}
            for name, x in findings.items()
        },
    }
    sections = [_section(name, x) for name, x in findings.items() if x.verdict != "skipped"]
    text = paragraphs(_extent(sample, args.file or "the bundled prose"), *sections, _conclusion(findings))
    return Report(figures, text, Status.REJECTED_ROWS if sample.rejects else Status.DONE)


def _extent(sample: "Sample", source: str) -> str:
    from amxsmall.lab.diagnostics.sample import longest_document
    from amxsmall.tasks.answering.answerer import Answerer

    extent = "all" if sample.whole_file else "the start"
    parts = [f"Read {extent} of {source}. Documents: {len(sample.documents):,}. Tokens: {sample.tokens:,}."]
    if not sample.whole_file:
        parts.append("--tokens reads more.")
    if sample.cut:
        parts.append(f"Documents cut to {longest_document(sample.model):,} tokens: {sample.cut:,}.")
    if sample.model.task == Answerer.task:
        parts.append("Passages were read without their questions.")
    if sample.rejects:
        parts.append(f"Rows rejected: {len(sample.rejects):,}.")
    return textwrap.fill(" ".join(parts), _WIDTH, break_long_words=False, break_on_hyphens=False)


def _section(name: str, finding: "Finding") -> str:
    parts = [textwrap.fill(finding.summary, _WIDTH - len(_INDENT), break_on_hyphens=False)]
    if finding.figures:
        figures = [(_words(key), _shown(key, value)) for key, value in finding.figures.items()]
        parts.append(aligned(figures))
    if name == "free_running":
        parts += map(_generation, finding.rows[:_GENERATIONS_SHOWN])
    elif finding.rows:
        parts.append(_rows(finding.rows))
    return f"{_words(name)}: {finding.verdict}\n" + textwrap.indent(paragraphs(*parts), _INDENT)


def _rows(rows: Sequence[Mapping[str, Any]]) -> str:
    keys = [key for key, value in rows[0].items() if not isinstance(value, list)]
    cells = [[_shown(key, row[key]) for key in keys] for row in rows]
    return table([*map(_words, keys)], cells)


def _generation(row: Mapping[str, Any]) -> str:
    """As Python spells strings, so that blanks show and control characters do not reach the terminal."""
    marks = "".join(f", {key}" for key in ("loops", "collapsed", "stopped") if row[key])
    numbers = f"entropy {row['entropy']:.2f}, top probability {row['top_probability']:.2f}{marks}"
    texts = (
        textwrap.fill(f"{label}  {row[key]!r}", _WIDTH - len(_INDENT), subsequent_indent=" " * 7)
        for label, key in (("given", "prompt"), ("wrote", "generation"))
    )
    return "\n".join([*texts, f"{'':7}{numbers}"])


def _conclusion(findings: Mapping[str, "Finding"]) -> str:
    groups: dict[tuple[str, str], list[str]] = {}
    for verdict in ("skipped", "ok", "warning", "failed"):
        for name, finding in findings.items():
            if finding.verdict == verdict:
                reason = finding.summary if verdict == "skipped" else ""
                groups.setdefault((verdict, reason), []).append(_words(name))
    return "\n".join(
        textwrap.fill(f"{verdict:<9}{', '.join(names)}. {reason}", _WIDTH, subsequent_indent=" " * 9)
        for (verdict, reason), names in groups.items()
    )


def _words(key: str) -> str:
    return key.replace("_", " ")


def _shown(key: str, value: Any) -> str:
    if isinstance(value, str):
        return repr(value) if key == "token" else value
    if isinstance(value, int):
        return f"{value:,}"
    if "share" in key:
        return f"{value:.2%}"
    return f"{value:z.4f}" if key in ("cost", "noise_floor", "spread") else f"{value:z.2f}"
