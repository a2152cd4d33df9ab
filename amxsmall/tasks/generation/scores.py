"""A completion, and the scores that need no reference answer: does it stop, and does it loop?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from amxsmall.tasks.shared.row_weights import or_ones
from amxsmall.tasks.shared.uncertainty import ratio_interval

LOOP_RUN, LOOP_TIMES = 4, 3


@dataclass(frozen=True)
class Completion:
    ids: tuple[int, ...]  # Without the end token. An abstention has none.
    text: str
    stopped: bool  # By itself, which includes abstaining, and not at max_tokens.
    abstained: bool
    lead: float  # At the first step: the logit of <|unknown|>, less that of the best token allowed.
    prompt_tokens: int

    @property
    def answer(self) -> str | None:
        return None if self.abstained else self.text


def is_loop(ids: Sequence[int]) -> bool:
    """Whether some run of four tokens occurs three times, anywhere and overlaps included, or the answer
    is nothing but a shorter run, three times or more.

    It is strict: a list whose items open with the same four tokens counts as a loop too.
    """
    ids = list(ids)
    runs = Counter(tuple(ids[at : at + LOOP_RUN]) for at in range(len(ids) - LOOP_RUN + 1))
    return max(runs.values(), default=0) >= LOOP_TIMES or any(
        len(ids) >= LOOP_TIMES * cycle and ids[cycle:] == ids[:-cycle] for cycle in range(1, LOOP_RUN)
    )


def stops_well(completion: Completion) -> bool:
    """It stopped by itself, after an answer that is neither blank, an abstention nor a loop."""
    return completion.stopped and bool(completion.text.strip()) and not is_loop(completion.ids)


def generation_scores(completions: Sequence[Completion]) -> dict[str, float]:
    """Shares of all the completions, of which there must be some."""
    return {name: float(is_so_N.mean()) for name, is_so_N in _verdicts(completions).items()}


def with_generation_scores(
    scores: dict[str, Any], completions: Sequence[Completion], weight_N: np.ndarray | None
) -> dict[str, Any]:
    """Adds the rates to the scores of the answers, and their intervals to those of the answers."""
    verdicts, weight_N = _verdicts(completions), or_ones(weight_N, len(completions))
    rates = {name: float(np.average(is_so_N, weights=weight_N)) for name, is_so_N in verdicts.items()}
    intervals = {name: ratio_interval(is_so_N, weight_N) for name, is_so_N in verdicts.items()}
    return scores | rates | {"intervals": scores["intervals"] | intervals}


def _verdicts(completions: Sequence[Completion]) -> dict[str, np.ndarray]:
    return {
        "stop_rate": np.array(list(map(stops_well, completions))),
        "loop_rate": np.array([is_loop(completion.ids) for completion in completions]),
    }
