"""What a command hands back to be printed."""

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
