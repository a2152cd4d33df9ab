"""Where a command may draw."""

from pathlib import Path

from amxsmall.errors import UsageError

PICTURES = (".png", ".svg", ".pdf")


def check_picture(path: Path) -> None:
    """Worth knowing before the work that the picture shows."""
    if path.suffix.lower() not in PICTURES:
        raise UsageError(f"--plot {path}: the name must end in one of {', '.join(PICTURES)}.")
    if not path.parent.is_dir():
        raise UsageError(f"--plot {path}: there is no folder {path.parent}.")
