"""Where a command may draw."""

from pathlib import Path
from typing import Any

from amxsmall.errors import UsageError
from amxsmall.files import replacing

PICTURES = (".png", ".svg", ".pdf")


def check_picture(path: Path) -> None:
    """Worth knowing before the work that the picture shows."""
    if path.suffix.lower() not in PICTURES:
        raise UsageError(f"--plot {path}: the name must end in one of {', '.join(PICTURES)}.")
    if not path.parent.is_dir():
        raise UsageError(f"--plot {path}: there is no folder {path.parent}.")


def save_picture(figure: Any, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
