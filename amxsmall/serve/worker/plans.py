"""From a request's settings to the stages of `run`. Most requests repeat some, so plans are kept."""

import json
from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from amxsmall.rows.row import Row
from amxsmall.serve.messages import EMBEDDINGS, PREDICT, Refusal
from amxsmall.serve.worker.bodies import validate
from amxsmall.serve.worker.catalogue import Catalogue
from amxsmall.serve.worker.job import TURN
from amxsmall.serve.worker.schemas import OPTIONS, PredictRequest
from amxsmall.stages.chain import Chain
from amxsmall.stages.pipeline import Pipeline
from amxsmall.tasks.shared.annotation import report_unused

MAX_MODELS = 16
PLACE = "row:1"

Named = list[tuple[str | None, str]]  # For each model, the field for its answer and its served name.


@dataclass
class RequestPlan:
    chain: Chain
    models: list[str]  # The served name of each that the chain has.
    key: str  # Requests with the same one can share a batch.
    is_strict: bool = True
    filters: bool = False
    room: int = TURN  # How much work fits in a turn, adapted to the speed of the last.


@lru_cache(maxsize=64)
def predict_plan(catalogue: Catalogue, settings: str, names: tuple[str, ...] | None) -> RequestPlan:
    """`names` are those of the rows' fields, which is all that stages need know of them. None is no rows."""
    request = validate(PredictRequest, json.loads(settings) | {"rows": []})
    models = _named_models(catalogue, request.model)
    arguments = request.model_dump(exclude={"model", "rows", "strict"}, exclude_none=True)
    given = {name: arguments.pop(name) for name in OPTIONS if name in arguments}
    taken = {option for _, name in models for option in catalogue.options_taken(name, given)}
    if "labels" in given.keys() - taken:  # This names the label that a model does not have.
        report_unused(
            [catalogue.predictors[name].annotator for _, name in models], {"labels": given["labels"]}
        )
    if unused := sorted(given.keys() - taken):
        message = f"Unsupported parameter: '{unused[0]}' has no effect on {request.model}."
        raise Refusal(400, message, "unsupported_parameter", unused[0])
    arguments["prediction"] = _defaults(catalogue, taken) | given
    pipeline = Pipeline([(field, catalogue.predictors[name]) for field, name in models], **arguments)
    chain = Chain([], None) if names is None else pipeline.settle([Row(dict.fromkeys(names), PLACE)])
    key = repr([models, arguments, [stage.reads for stage in chain.stages], chain.keep])
    return RequestPlan(chain, [name for _, name in models], key, request.strict, bool(request.where))


@lru_cache
def embedding_plan(catalogue: Catalogue, name: str) -> RequestPlan:
    catalogue.check(name, EMBEDDINGS)
    pipeline = Pipeline(
        catalogue.predictors[name], text="text", prediction=_defaults(catalogue, ["precision"])
    )
    return RequestPlan(pipeline.settle([Row({"text": None}, PLACE)]), [name], f"{EMBEDDINGS} {name}")


def _defaults(catalogue: Catalogue, names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in catalogue.settings.prediction.items() if name in names}


def _named_models(catalogue: Catalogue, text: str) -> Named:
    """One served name, or as `run` has it, NAME=MODEL,NAME=MODEL."""
    models: Named = []
    for entry in [text] if text in catalogue.endpoints else text.split(",", MAX_MODELS - 1):
        field, equals, name = entry.partition("=")
        is_named = equals and entry not in catalogue.endpoints
        models.append((field.strip(), name.strip()) if is_named else (None, entry.strip()))
        catalogue.check(models[-1][1], PREDICT)
    return models
