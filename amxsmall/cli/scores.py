"""Scores as text. Each task says which to show."""

from typing import TYPE_CHECKING, Any

from amxsmall.cli.report import figure, one_line, paragraphs, table

if TYPE_CHECKING:
    from amxsmall.tasks.shared.task import Task

Scores = dict[str, Any]


def with_agreement(task: "Task", scores: Scores, teacher: str | None) -> Scores:
    """On a teacher's rows, a score says how alike the two models are, and not how right either is."""
    return (
        scores | {"teacher": teacher, "agreement": scores[task.main_score]} if scores and teacher else scores
    )


def describe(task: "Task", scores: Scores, *, after_training: bool = False) -> str:
    tables = (
        table(shown.header, ([_cell(value) for value in row] for row in shown.rows))
        for shown in task.tables(scores)
        if shown.after_training or not after_training
    )
    return paragraphs(_headline(task, scores), *tables, _mistakes(scores))


def describe_efforts(efforts: dict[str, Scores]) -> str:
    name, _ = efforts["default"]
    rows = ([effort, _cell(x[name]), _roughly(x["words_per_second"])] for effort, x in efforts.items())
    return table(["--effort", name, "words/s on a core"], rows)


def _roughly(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}"


def _headline(task: "Task", scores: Scores) -> str:
    figures = ", ".join(f"{name} {_with_interval(scores, key)}" for key, name in task.headline)
    line = f"{scores['rows']:,} rows: {figures.replace('(', '(95% interval ', 1)}."
    if skipped := scores.get("skipped_network"):
        line += f" {skipped:.0%} skipped the network."
    if "teacher" in scores:
        line += (
            f"\nAgreement with the teacher, {one_line(scores['teacher'])}: "
            f"{_with_interval(scores, task.main_score)}. "
            "The rows are model-labelled, so every score here is against its answers."
        )
    return line


def _with_interval(scores: Scores, key: str) -> str:
    ends = scores.get("intervals", {}).get(key)
    return figure(scores[key]) + (f" ({figure(ends[0])} to {figure(ends[1])})" if ends else "")


def _mistakes(scores: Scores) -> str:
    lines = []
    for mistake in scores.get("mistakes", ()):
        lines.append(f"  {one_line(mistake['text'])}")
        for key in "true", "predicted":
            lines.append(f"    {key + ':':<11}{one_line('; '.join(map(str, mistake[key]))) or '(none)'}")
    return "\n".join(["Some mistakes:", *lines]) if lines else ""


def _cell(value: Any) -> Any:
    return figure(value) if isinstance(value, float | None) else value
