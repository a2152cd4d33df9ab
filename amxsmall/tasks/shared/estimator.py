"""The face that a task shows to Python: settings in scikit-learn's manner, saving, and the one `fit`."""

import copy
import inspect
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from amxsmall.checks import (
    BOOLEAN,
    COUNT,
    POSITIVE,
    WHOLE,
    check,
    check_fields,
    check_known,
    one_of,
    optional,
)
from amxsmall.errors import UsageError, not_fitted
from amxsmall.model import folder
from amxsmall.model.folder import Location, Stored
from amxsmall.tasks.shared.annotation import (
    EFFORT,
    PRECISION,
    PredictionOptions,
    described_labels,
    labelled_patterns,
)
from amxsmall.tasks.shared.arguments import check_validation
from amxsmall.tasks.shared.budgets import FIRST_TIER_SHARE, REFIT_SHARE, TimeLimit, check_disk, check_room
from amxsmall.tasks.shared.fine_tuning import FineTuning, FitSettings, Training
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.novelty import with_novelty
from amxsmall.tasks.shared.objective import Labelled, Objective, P
from amxsmall.tasks.shared.predictor import Predictor
from amxsmall.tasks.shared.resuming import FitCheckpoint, FitJob, start_identity
from amxsmall.tasks.shared.row_weights import weighted_rows
from amxsmall.tasks.shared.updating import Update, UpdateRefusedError, earlier_model, if_meant, rehearse

log = logging.getLogger(__name__)

E = TypeVar("E", bound="Estimator[Any]")


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(Generic[P]):
    """A predictor and its settings, which are plain attributes. What `fit` adds ends in an underscore."""

    task: ClassVar[str]
    _predictor_type: ClassVar[type[Predictor]]

    # The fields of a row that `run` and `eval` try first. `train` sets them, and they are saved.
    text_field: str | list[str] | None = field(default=None, init=False)
    label_field: str | None = field(default=None, init=False)
    question_field: str | None = field(default=None, init=False)

    _predictor: P | None = field(default=None, init=False)

    def save(self, path: Location) -> None:
        """Write a model folder, or replace one, all at once."""
        stored = self._fitted().stored
        self._check_settings()
        fields = {"text_field": self.text_field, "label_field": self.label_field}
        if self.question_field:
            fields["question_field"] = self.question_field
        settings = self._saved_settings()
        folder.save(replace(stored, details=stored.details | fields | {"settings": settings}), path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **settings: Any) -> Self:
        check_known(settings, self.get_params())
        vars(self).update(settings)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (f"{name}={x!r}" for name, x in self.get_params().items() if x != defaults[name].default)
        return f"{type(self).__name__}({', '.join(changed)})"

    def get_metadata_routing(self) -> Any:
        """For scikit-learn: what `fit` and `score` take besides X and y, and which of it they ask for."""
        from sklearn.utils.metadata_routing import MetadataRequest

        if hasattr(self, "_metadata_request"):  # `clone` copies the attribute of this name.
            return copy.deepcopy(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in "fit", "score":
            for name in self._metadata_names(method):
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """As in scikit-learn: `sample_weight=True` has a pipeline or a search pass the weights to `fit`."""
        return self._request("fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """The same for `score`."""
        return self._request("score", aliases)

    def _request(self, method: str, aliases: dict[str, bool | str | None]) -> Self:
        request = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in self._metadata_names(method):
                raise UsageError(f"{type(self).__name__}.{method} takes no {name!r}")
            getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request = request
        return self

    def _metadata_names(self, method: str) -> list[str]:
        return list(inspect.signature(getattr(self, method)).parameters)[2:] if hasattr(self, method) else []

    def __sklearn_is_fitted__(self) -> bool:
        return self._predictor is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags  # Only scikit-learn calls this.

        return Tags(None, TargetTags(required=True), input_tags=InputTags(two_d_array=False, string=True))

    def _fitted(self) -> P:
        if self._predictor is None:
            raise not_fitted(f"this {type(self).__name__} is untrained. Call fit, or amxsmall.load.")
        return self._predictor

    def _saved_settings(self) -> dict[str, Any]:
        """Newer settings are left out when unset, so that releases without them can open the model."""
        settings = {name: _plain(value) for name, value in self.get_params().items()}
        settings.pop("update", None)
        options = self._options()
        if options.effort == "default":
            settings.pop("effort", None)
        if settings.get("minutes") is None:
            settings.pop("minutes", None)
        if settings.pop("labels", None) is not None:
            settings["labels"] = [name for name, _ in described_labels(options.labels)]
        if settings.pop("patterns", None) is not None and (pairs := labelled_patterns(options.patterns)):
            settings["patterns"] = dict(pairs) if len(dict(pairs)) == len(pairs) else pairs
        return settings

    def _options(self) -> PredictionOptions:
        """Those of the settings that the predictor takes."""
        names = (name for name in self._predictor_type.takes if name in vars(self))
        return PredictionOptions(**{name: getattr(self, name) for name in names})

    def _check_settings(self) -> None:
        check("precision", self._options().precision, PRECISION)


@dataclass(kw_only=True, eq=False, repr=False)
class FineTuned(Estimator[P]):
    """An estimator that trains a network. A subclass says what to learn, and how to check rows to score."""

    start: Location | None = None
    preset: str | None = None
    epochs: int | None = None
    minutes: float | None = None
    learning_rate: float | None = None
    seed: int = 0
    threads: int = 1
    training_precision: str | None = None
    precision: str = "int8"

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        validation: tuple[Any, ...] | None = None,
        sample_weight: Any = None,
        checkpoint: Location | None = None,
    ) -> Self:
        """Without `validation`, another (X, y), a tenth of the rows stand in for it and are learnt last.

        `checkpoint` is a folder for a long training's state, from which the same call resumes.
        """
        return self._fit(X, y, validation, checkpoint, sample_weight=sample_weight)

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> Scores:
        """What `amxsmall eval --json` prints."""
        predictor, (weight_N, X, y) = self._fitted(), weighted_rows(sample_weight, X, y)
        return predictor.evaluate(*self._labelled(X, y), self._options(), weight_N)

    def _objective(self, X: Any, y: Any) -> Objective[P]:
        raise NotImplementedError

    def _labelled(self, X: Any, y: Any) -> Labelled:
        raise NotImplementedError

    def _update(self, earlier: P, name: str, X: Any, y: Any) -> Update[P]:
        """For a subclass that has the setting `update`. Its `_objective` then takes the result."""
        raise NotImplementedError

    def _weighted_objective(self, X: Any, y: Any, sample_weight: Any = None, **columns: Any) -> Objective[P]:
        weight_N, X, y, *kept = weighted_rows(sample_weight, X, y, *columns.values())
        columns, wanted = dict(zip(columns, kept, strict=True)), getattr(self, "update", False)
        if earlier := earlier_model(self.start, self.task, self._predictor_type, wanted):
            columns["update"] = if_meant(self._update(*earlier, X, y), wanted)
        objective = self._objective(X, y, **columns)
        objective.weigh(weight_N)
        return objective

    def _fit(
        self,
        X: Any,
        y: Any,
        validation: tuple[Any, ...] | None,
        checkpoint: Location | FitJob | None = None,
        **more: Any,
    ) -> Self:
        """`more` has other columns. The model changes only at the end, so a failure leaves it whole."""
        began, settings = time.perf_counter(), self._fit_settings()
        check_validation(validation)
        job = checkpoint if isinstance(checkpoint, FitJob) else FitJob(checkpoint)
        limit = TimeLimit(self.minutes, job.began)
        X, y, more = _rereadable(X), _rereadable(y), {name: _rereadable(x) for name, x in more.items()}
        validation = validation and tuple(map(_rereadable, validation))
        objective = self._weighted_objective(X, y, **more)
        check_room(objective.rows.inputs, objective.has_first_tier)
        if job.place is not None:
            rows = {"texts": X, "answers": y, "validation rows": validation, **more}
            job.checkpoint = FitCheckpoint(job.place, self._identity() | rows, settings.threads)
        given = len(objective.rows.inputs)  # A task may add rows of its own.
        held_N = objective.split(
            validation, settings.seed, job.checkpoint.held_out() if job.checkpoint else None, limit
        )

        if (update := objective.update) and not update.is_ample():
            try:
                return self._rehearse(objective, settings, began)
            except UpdateRefusedError as error:
                if getattr(self, "update", None) or update.missing or not update.old_labels:
                    raise
                # It may be another task with the same labels, and no label is lost.
                log.warning("%s. They have all its labels, so only its network is used.", error.reason)
                fresh = copy.copy(self).set_params(update=False)._fit(X, y, validation, checkpoint, **more)
                self._predictor = fresh._predictor
                self.training_: Training = fresh.training_
                return self

        for column in job.spent:
            if column is not objective.rows.answers:  # A task may keep the very list that it was given.
                column.clear()
        setup = objective.set_up(self.start, self.preset, settings.seed)
        if job.checkpoint:
            job.checkpoint.attach(setup.start, held_N)
            size = sum(weight.size for weight in setup.start.weights.values())  # At least a byte each.
            check_disk(job.checkpoint.folder, size, "the model needs", "choose another place")
        tuning = FineTuning(*setup, settings, objective.drawing_weights(), limit)
        _learn_both_tiers(objective, tuning, limit, job.checkpoint, settings.seed)
        predictor, scores, efforts = self._validate_and_finish(objective, tuning, limit, settings.seed)
        changes = update and update.changes(objective.scored)
        self._predictor = update.finished(predictor, objective.rows) if update else predictor
        seconds = time.perf_counter() - began
        self.training_ = Training(
            given, tuning.epochs, tuning.tokens, seconds, scores, efforts, setup.start.name, changes
        )
        if job is not checkpoint:
            job.finish()
        return self

    def _validate_and_finish(
        self, objective: Objective[P], tuning: FineTuning, limit: TimeLimit, seed: int
    ) -> tuple[P, Scores, dict[str, Any]]:
        """Score the validation rows while they are unseen, at each effort too, and then learn them."""
        held_N, scores, efforts = objective.held_N, {}, {}
        if objective.can_validate():
            objective.calibrate(tuning.frozen())
            so_far = copy.copy(self)
            so_far._predictor = unseen = objective.predictor(tuning.stored(self.task))
            scores = unseen.evaluate(*objective.scored, so_far._options(), objective.scored_weight_N)
            efforts = unseen.efforts(*objective.scored, so_far._options(), objective.scored_weight_N)
        if held_N.any():
            tuning.learn_last(held_N)
            objective.fit_first_tier(np.ones_like(held_N), seed)
        final = tuning.stored(self.task)
        if scores and "novelty" in self._predictor_type.takes:
            texts, checks = objective.rows.inputs, objective.validation.inputs
            final = with_novelty(final, unseen.stored, texts, held_N, checks, limit.seconds)
        return objective.predictor(final), scores, efforts

    def _rehearse(self, objective: Objective[P], settings: FitSettings, began: float) -> Self:
        update, rows = objective.update, len(objective.rows.inputs)
        if unused := [name for name in update.unused_settings if getattr(self, name) is not None]:
            log.warning("An update with few rows does not use %s.", " or ".join(unused))
        self._predictor, scores, changes = rehearse(update, objective, settings, self._options())
        seconds = time.perf_counter() - began
        self.training_ = Training(
            rows, update.epochs, update.tokens, seconds, scores, {}, update.name, changes
        )
        return self

    def _identity(self) -> dict[str, Any]:
        """The settings that a checkpoint must share. Defaults are left out, since later releases add some."""
        defaults = inspect.signature(type(self)).parameters
        chosen = {name: x for name, x in self.get_params().items() if x != defaults[name].default}
        return chosen | {"task": self.task, "start": start_identity(self.start), "threads": None}

    def _fit_settings(self) -> FitSettings:
        self._check_settings()
        return FitSettings(
            self.epochs, self.learning_rate, int(self.seed), int(self.threads), self.training_precision
        )

    def _check_settings(self) -> None:
        check_fields(
            self,
            epochs=optional(COUNT),
            minutes=optional(POSITIVE),
            learning_rate=optional(POSITIVE),
            seed=WHOLE,
            threads=COUNT,
            training_precision=optional(one_of("fp32", "bf16", "int8")),
            precision=PRECISION,
        )
        check("effort", getattr(self, "effort", "default"), EFFORT)
        check("update", getattr(self, "update", None), optional(BOOLEAN))


def restored(kind: type[E], stored: Stored) -> E:
    """The inverse of `save`."""
    model = kind(**stored.details["settings"])
    model.text_field, model.label_field = stored.details["text_field"], stored.details["label_field"]
    model.question_field = stored.details.get("question_field")
    if not isinstance(model.label_field, str | list | None):
        raise ValueError(f"label_field cannot be {model.label_field!r:.40}")
    model._predictor = kind._predictor_type(stored)
    model._check_settings()
    return model


def predictor_of(model: Estimator[Any]) -> Predictor:
    """The trained part, for the commands. It takes its options with each call, and not from the settings."""
    return model._fitted()


def _learn_both_tiers(
    objective: Objective[P], tuning: FineTuning, limit: TimeLimit, checkpoint: FitCheckpoint | None, seed: int
) -> None:
    """From the rows that are not held out."""
    held_N = objective.held_N
    if limit.is_set:  # The network can fill whatever time is left, so it goes last.
        objective.first_tier_seconds, before = FIRST_TIER_SHARE * limit.left(), time.perf_counter()
        objective.fit_first_tier(~held_N, seed)
        limit.set_aside(held_N.any() * REFIT_SHARE * (time.perf_counter() - before))
    tuning.learn(~held_N, objective.validate if objective.can_validate() else None, checkpoint)
    if not limit.is_set:  # Here, so that resuming need not wait for it.
        objective.fit_first_tier(~held_N, seed)


def _rereadable(column: Any) -> Any:
    return list(column) if isinstance(column, Iterator) else column


def _plain(setting: Any) -> Any:
    if isinstance(setting, np.generic):
        return setting.item()
    return str(setting) if hasattr(setting, "__fspath__") else setting
