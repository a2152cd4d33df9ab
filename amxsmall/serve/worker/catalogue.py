"""The models that were given at the start. A request's name for one is only ever looked up here."""

import os
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from amxsmall.errors import UsageError
from amxsmall.model import folder, language
from amxsmall.model.decoding import PackedModel
from amxsmall.serve.messages import CHAT, COMPLETIONS, EMBEDDINGS, PREDICT, Refusal, unknown_model
from amxsmall.serve.settings import ServeSettings
from amxsmall.serve.worker.schemas import OPTIONS
from amxsmall.stages.models import Model
from amxsmall.tasks.shared.annotation import PredictionOptions, VectorKind, options_for, report_unused
from amxsmall.tasks.shared.predictor import Predictor


@dataclass(frozen=True)
class ServedGenerator:
    model: language.LanguageModel
    packed: PackedModel


class Catalogue:
    def __init__(self, settings: ServeSettings) -> None:
        self.settings = settings
        self.predictors: dict[str, Model] = {}
        self.generators: dict[str, ServedGenerator] = {}
        self.vectors: dict[str, tuple[str, int]] = {}  # The field of each embedding, and its width.
        self.endpoints: dict[str, list[str]] = {}  # Those that each model answers at.
        for argument in settings.models:
            self._load(*_name_and_location(argument))
        unused = {name: value for name, value in settings.prediction.items() if name != "precision"}
        report_unused([model.annotator for model in self.predictors.values()], unused)
        for model in self.predictors.values():  # A flag that a model cannot heed would fail every request.
            model.annotator.output_fields(options_for(model.annotator, settings.prediction))

    def check(self, name: str, endpoint: str) -> None:
        if name not in self.endpoints:
            raise unknown_model(name, self.endpoints)
        if endpoint not in self.endpoints[name]:
            message = (
                f"The model {name!r} does not answer at {endpoint}. Use {' or '.join(self.endpoints[name])}."
            )
            raise Refusal(400, message, "model_not_supported", "model")

    def options_taken(self, name: str, given: Mapping[str, Any]) -> Collection[str]:
        """Those that have an effect on this model, with the server's and those `given` set."""
        return self.predictors[name].annotator.option_names({**self.settings.prediction, **given})

    def token_counter(self, name: str) -> Callable[[list[str]], int]:
        tokenizer = cast(Predictor, self.predictors[name].annotator).stored.tokenizer
        return lambda texts: len(tokenizer.encode(texts).ids)

    def listing(self) -> dict[str, dict[str, Any]]:
        listing = {}
        for name, endpoints in self.endpoints.items():
            taken = (
                self.predictors[name].annotator.option_names([*OPTIONS]) if name in self.predictors else ()
            )
            listing[name] = {
                "id": name,
                "object": "model",
                "created": int(time.time()),
                "owned_by": "amxsmall",
                "endpoints": endpoints,
                "options": [option for option in OPTIONS if option in taken],
            }
        return listing

    def _load(self, name: str, location: str) -> None:
        if name in self.endpoints:
            raise UsageError(f"Two models would be called {name!r}. Rename one, as in NAME={location}.")
        if folder.load(location).task == language.TASK:
            model = language.LanguageModel.load(location)
            precision = self.settings.prediction.get("precision", PredictionOptions.precision)
            self.generators[name] = ServedGenerator(
                model, PackedModel.pack(model.config, model.weights, precision)
            )
            self.endpoints[name] = [CHAT, COMPLETIONS] if model.chat else [COMPLETIONS]
        else:
            self.predictors[name], self.endpoints[name] = Model.load(location), [PREDICT]
            annotator = self.predictors[name].annotator
            field, kind = next(iter(annotator.output_fields(options_for(annotator, {})).items()))
            if isinstance(kind, VectorKind):
                self.vectors[name] = field, kind.width
                self.endpoints[name].append(EMBEDDINGS)


def _name_and_location(argument: str) -> tuple[str, str]:
    """A folder's own name may hold an equals sign."""
    name, equals, location = argument.partition("=")
    if not equals or os.path.exists(Path(argument, folder.CONFIG)):
        name, location = os.path.basename(os.path.abspath(argument)), argument
    if not name.strip() or not location:
        raise UsageError(f"{argument!r} is not of the form MODEL or NAME=MODEL.")
    return name.strip(), location
