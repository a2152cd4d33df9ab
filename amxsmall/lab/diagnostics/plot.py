"""A diagnosis as a picture: the loss curve, the branches, and how the routers use the experts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from amxsmall.errors import import_extra
from amxsmall.lab.diagnostics.branches import SILENT
from amxsmall.lab.diagnostics.finding import Finding


def new_figure() -> Any:
    return import_extra("matplotlib.figure", "plot").Figure(layout="constrained")


def draw(findings: Mapping[str, Finding], curve: Sequence[Mapping[str, float]], figure: Any) -> None:
    """A panel with nothing to show is left out."""
    panels = [(_loss, curve), (_branches, findings["branches"].rows), (_use, findings["expert_use"].rows)]
    panels = [(panel, rows) for panel, rows in panels if rows]
    figure.set_size_inches(5 * len(panels), 4)
    for axes, (panel, rows) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        panel(axes, rows)


def _loss(axes: Any, curve: Sequence[Mapping[str, Any]]) -> None:
    millions = [point["tokens"] / 1e6 for point in curve]
    for key, label in ("training_loss", "training (whole mixture)"), ("validation_loss", "validation (text)"):
        axes.plot(millions, [point[key] for point in curve], ".-", label=label)
    axes.set(xlabel="million tokens", ylabel="nats a token", title="Loss", xlim=(0, None))
    axes.legend()


def _branches(axes: Any, rows: Sequence[Mapping[str, Any]]) -> None:
    axes.barh([row["branch"] for row in rows], [row["share"] for row in rows])
    axes.axvline(SILENT, color="red", linestyle=":")
    axes.set(xscale="log", xlim=(SILENT / 10, 1), xlabel="share of the stream (dotted: silent)")
    axes.set_title("Branches")
    axes.invert_yaxis()


def _use(axes: Any, rows: Sequence[Mapping[str, Any]]) -> None:
    E = len(rows[0]["shares"])
    for row in rows:
        axes.stairs(sorted(row["shares"], reverse=True), np.arange(E + 1), label=row["layer"], linewidth=1.5)
    axes.axhline(1 / E, color="grey", linestyle=":", label="even use")
    axes.set(xlabel="experts, the busiest first", ylabel="share of choices", xlim=(0, E), ylim=(0, None))
    axes.locator_params(axis="x", integer=True)
    axes.set_title("Routing after the first block")
    axes.legend()
