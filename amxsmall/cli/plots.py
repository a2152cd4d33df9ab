"""Checking and writing the file that `--plot` names."""

from pathlib import Path
from typing import Any

from amxsmall.errors import UsageError
from amxsmall.files import replacing

PLOT_FORMATS = (".png", ".svg", ".pdf")


def check_plot_path(path: Path) -> None:
    """Called before the work, so that a bad name wastes none of it."""
    if path.suffix.lower() not in PLOT_FORMATS:
        raise UsageError(f"--plot {path}: the name must end in one of {', '.join(PLOT_FORMATS)}.")
    if not path.parent.is_dir():
        raise UsageError(f"--plot {path}: there is no folder {path.parent}.")


def save_plot(figure: Any, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
