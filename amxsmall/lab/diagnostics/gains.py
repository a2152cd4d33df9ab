"""Rank collapse: has an RMSNorm's gain shrunk onto a few channels, so that later layers see only those?"""

import numpy as np

from amxsmall.lab.diagnostics.finding import Finding
from amxsmall.model.config import Config
from amxsmall.model.weights import Arrays, shapes

# Shares of the channels. The published collapse read 1 of 384, and the sound layers beside it 219 to 303.
COLLAPSED, NARROW = 0.1, 0.25


def participation_ratio(gain_D: np.ndarray) -> float:
    """How many channels carry the gain: n, if n are equal and the others are zero."""
    squares_D = gain_D.astype(np.float64) ** 2
    return float(squares_D.sum() ** 2 / np.sum(squares_D**2)) if squares_D.any() else 0.0


def check_gains(config: Config, weights: Arrays) -> Finding:
    ratios = {name: participation_ratio(weights[name]) for name in shapes(config) if name.endswith("norm")}
    rows = [{"gain": x, "participation_ratio": ratios[x], "channels": len(weights[x])} for x in ratios]
    worst = min(ratios, key=lambda name: ratios[name] / len(weights[name]))
    share = ratios[worst] / len(weights[worst])
    seen = f"The narrowest gain, {worst}, uses {ratios[worst]:.1f} of {len(weights[worst])} channels."
    if share < COLLAPSED:
        return Finding(
            "failed", f"{seen} What reads it sees nearly the same input for every token.", rows=rows
        )
    if share < NARROW:
        return Finding("warning", f"{seen} See whether it narrows further as training goes on.", rows=rows)
    return Finding("ok", seen, rows=rows)
