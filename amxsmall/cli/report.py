"""A command's report: its exit status, its figures, and its text laid out for a terminal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any


class Status(IntEnum):
    DONE = 0
    FAILED = 1
    WRONG_CALL = 2  # As argparse has it.
    REJECTED_ROWS = 3
    INTERRUPTED = 130  # As shells report Ctrl-C.
    TERMINATED = 143  # And SIGTERM.


@dataclass
class Report:
    figures: dict[str, Any]  # Printed as one object under --json.
    text: str = ""  # Printed otherwise.
    status: Status = Status.DONE


_TEXT_WIDTH = 100


def paragraphs(*parts: str) -> str:
    """With a blank line between them. The empty ones are left out."""
    return "\n\n".join(filter(None, parts))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Empty if there are no rows."""
    cells = [[one_line(str(cell)) for cell in row] for row in (header, *rows)]
    return aligned(cells) if len(cells) > 1 else ""


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, and the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in rows)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def one_line(text: str) -> str:
    """One short line, without the control characters that a terminal would obey."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 10 * _TEXT_WIDTH]).split())
    return line if len(line) <= _TEXT_WIDTH else line[: _TEXT_WIDTH - 3] + "..."
