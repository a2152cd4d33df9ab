"""What the ablations say about the experts."""

from dataclasses import asdict

from amxsmall.lab.diagnostics.ablations import LEAST_COST, Effect
from amxsmall.lab.diagnostics.finding import Finding

# For each ablation: what was done, and what it means if the loss does not rise.
_MEANINGS = {
    "reassign": (
        "Relabelling the experts at random",
        "The experts differ, but on this text others do as well as those chosen.",
    ),
    "permute": (
        "Shuffling the choices within each document",
        "One choice for a whole document may do as well. The published model is the same.",
    ),
    "swap": ("Exchanging one expert of each block", "The router's choice is little better than another."),
}
ABLATIONS = tuple(_MEANINGS)


def judge_ablation(name: str, effect: Effect) -> Finding:
    action, meaning = _MEANINGS[name]
    if effect.noise_floor is None:
        return Finding("skipped", "A noise floor takes two documents or more.")
    if not effect.changed_share:
        return Finding("skipped", f"{action} leaves every block of this text with the experts that it had.")
    seen = f"{action} costs {effect.cost:z.4f} nats a token. The noise floor is {effect.noise_floor:.4f}."
    if effect.matters:
        return Finding("ok", seen, asdict(effect))
    if name == "reassign" and max(abs(effect.cost), effect.spread) < LEAST_COST:
        meaning = "The experts are one function, or add nothing. Train for longer, or with fewer of them."
        return Finding("failed", f"{seen} {meaning}", asdict(effect))
    return Finding("warning", f"{seen} {meaning}", asdict(effect))
