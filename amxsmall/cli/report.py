"""What a command hands back to be printed."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Report:
    figures: dict[str, Any]  # Printed as one object under --json.
    text: str = ""  # Printed otherwise.
    status: int = 0
