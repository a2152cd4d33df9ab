"""A language model as `eval` and `info` see it. It is scored on questions, as an answerer is."""

from collections.abc import Sequence
from typing import Any

from amxsmall.model.folder import Location, Stored
from amxsmall.model.language import LanguageModel
from amxsmall.tasks.answering.task import Answering
from amxsmall.tasks.generation.generator import Generator
from amxsmall.tasks.shared.task import Fields


class Generation(Answering):
    model = Generator
    headline = (
        ("exact_match", "exact match"),
        ("f1", "F1"),
        ("stop_rate", "stop rate"),
        ("loop_rate", "loop rate"),
    )

    def restore(self, stored: Stored, name_or_folder: Location) -> Generator:
        return Generator(LanguageModel.from_stored(stored))

    def saved_fields(self, model: Generator) -> Fields:
        return Fields()

    def options(self, model: Generator) -> Sequence[str]:
        return ["precision"]

    def figures(self, model: Generator) -> dict[str, Any]:
        return {
            "window": model.model.config.window,
            "chat": model.model.chat,
            "min_token_count": model.model.min_token_count,
            "abstention_margin": model.model.abstention_margin,
        }
