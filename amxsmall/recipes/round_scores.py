"""The evaluation that follows every round: the same rows, decoded greedily, scored by the same rules."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from amxsmall.model.language import LanguageModel
from amxsmall.recipes.mix.conversations import Turn, conversations_in
from amxsmall.recipes.sources import Source
from amxsmall.tasks.answering.scores import answer_scores
from amxsmall.tasks.generation.generator import Generator, attempts
from amxsmall.tasks.generation.scores import Completion, generation_scores

SAMPLES = 3


def first_turns(path: str, data: Path) -> list[Turn]:
    return [turns[0] for turns in conversations_in(Source(path=path).rows(data))]


def scores(model: LanguageModel, turns: Sequence[Turn], max_tokens: int) -> dict[str, Any]:
    """A score cannot tell a weak model from a broken one, so some generations come with it."""
    done, answers = _generated(model, turns, max_tokens)
    samples = [
        {"prompt": turns[n].prompt, "answer": answers[n], "wanted": list(turns[n].answers)}
        for n in np.unique(np.linspace(0, len(turns) - 1, SAMPLES, dtype=int))
    ]
    figures = answer_scores(answers, [turn.answers for turn in turns])
    return generation_scores(done) | figures | {"samples": samples}


def abstention_margin(model: LanguageModel, unanswerable: Sequence[Turn], false_answers: float) -> float:
    """The margin at which the model answers that share of the unanswerable rows.

    Greedy decoding alone abstains far too often: abstaining is one token, and answering is spread over many.
    """
    leads = [one.lead for one in _generated(model, unanswerable, 1)[0]]
    return round(float(np.quantile(leads, false_answers)), 4)


def _generated(
    model: LanguageModel, turns: Sequence[Turn], max_tokens: int
) -> tuple[list[Completion], list[str | None]]:
    prompts, passages = [turn.prompt for turn in turns], [turn.passage for turn in turns]
    return attempts(Generator(model), prompts, passages, max_tokens=max_tokens)
