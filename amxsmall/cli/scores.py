"""Scores as text."""

from collections.abc import Iterable, Sequence
from typing import Any

Scores = dict[str, Any]

_HEADLINE = {
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "exact_match": "exact match",
    "f1": "F1",
    "precision": "precision",
    "recall": "recall",
    "calibration_error": "calibration error",
    "stop_rate": "stop rate",
    "loop_rate": "loop rate",
}
_BY_KIND = {
    "answerable_exact_match": "exact match, of the answerable",
    "answerable_f1": "F1, of the answerable",
    "over_abstention": "abstentions, of the answerable",
    "false_answers": "false answers, of the unanswerable",
}
_BY_FLOOR = {
    "coverage": "answered",
    "accuracy": "of those, exact",
    "answerable_f1": "answerable F1",
    "false_answers": "false answers",
}
_TEXT_WIDTH = 100


def headline(scores: Scores) -> str:
    figures = ", ".join(f"{name} {scores[key]:.3f}" for key, name in _HEADLINE.items() if key in scores)
    skipped = scores.get("skipped_network")
    return f"{scores['rows']:,} rows: {figures}." + (
        f" {skipped:.0%} skipped the network." if skipped else ""
    )


def describe(scores: Scores) -> str:
    if "exact_match" in scores:
        return "\n".join([headline(scores), *describe_answers(scores), *describe_mistakes(scores)])
    by_label = (
        [row["label"], *(f"{row[key]:.3f}" for key in ("precision", "recall", "f1")), f"{row['support']:,}"]
        for row in scores["labels"]
    )
    confusions = (
        [
            " -> ".join("(none)" if row[key] is None else str(row[key]) for key in ("true", "predicted")),
            row["count"],
        ]
        for row in scores["confusions"]
    )
    coverage = (
        [f"{row['min_confidence']:.4f}", f"{row['coverage']:.1%}", f"{row['accuracy']:.3f}"]
        for row in scores["coverage"]
    )
    return "\n".join(
        [
            headline(scores),
            *table(["label", "precision", "recall", "F1", "support"], by_label),
            *table(["commonest confusions (true -> predicted)", "count"], confusions),
            *table(["--min-confidence", "coverage", "accuracy"], coverage),
            *describe_mistakes(scores),
        ]
    )


def describe_answers(scores: Scores) -> list[str]:
    """It needs only what `answer_scores` gives. A model with a floor of confidence adds the rest."""
    by_kind = ([name, figure(scores[key])] for key, name in _BY_KIND.items())
    by_floor = (
        [
            f"{row['min_confidence']:.4f}"
            + " (in use)" * (row["min_confidence"] == scores["min_confidence"]),
            *(figure(row[key]) for key in _BY_FLOOR),
        ]
        for row in scores.get("coverage", ())
    )
    return [*table(["", "score"], by_kind), *table(["--min-confidence", *_BY_FLOOR.values()], by_floor)]


def describe_mistakes(scores: Scores) -> list[str]:
    lines = ["", "Some mistakes:"] if scores.get("mistakes") else []
    for mistake in scores.get("mistakes", ()):
        lines.append(f"  {one_line(mistake['text'])}")
        for key in "true", "predicted":
            lines.append(f"    {key + ':':<11}{one_line('; '.join(map(str, mistake[key]))) or '(none)'}")
    return lines


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """A blank line, then the first column to the left and the others to the right. Nothing if no rows."""
    cells = [[one_line(str(cell)) for cell in row] for row in (header, *rows)]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in cells]
    return ["", *lines] if len(cells) > 1 else []


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def one_line(text: str) -> str:
    """One short line, without the control characters that a terminal would obey."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 10 * _TEXT_WIDTH]).split())
    return line if len(line) <= _TEXT_WIDTH else line[: _TEXT_WIDTH - 3] + "..."
