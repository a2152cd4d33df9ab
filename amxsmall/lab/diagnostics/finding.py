"""What one check concludes."""

from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["ok", "warning", "failed", "skipped"]


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    summary: str  # What was seen and what it means, or why nothing could be.
    figures: dict[str, Any] = field(default_factory=dict)  # As JSON.
    rows: list[dict[str, Any]] = field(default_factory=list)  # More, for each layer, token or prompt.
