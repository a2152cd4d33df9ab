"""The face that a task shows to Python: settings in scikit-learn's manner, saving, and the one `fit`."""

import copy
import inspect
import time
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from amxsmall.checks import COUNT, POSITIVE, WHOLE, check, check_fields, check_known, one_of, optional
from amxsmall.errors import not_fitted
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
from amxsmall.tasks.shared.fine_tuning import FineTuning, FitSettings
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.objective import Labelled, Objective, P
from amxsmall.tasks.shared.predictor import Predictor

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
        """For scikit-learn, whose pipelines offer `score` a weight of None when routing is on."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=None)
        return request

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
        options = self._options()
        if options.effort == "default":
            settings.pop("effort", None)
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
    learning_rate: float | None = None
    seed: int = 0
    threads: int = 1
    training_precision: str | None = None
    precision: str = "int8"

    def fit(self, X: Any, y: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Without `validation`, another (X, y), a tenth of the rows stand in for it and are learnt last."""
        return self._fit(X, y, validation)

    def evaluate(self, X: Any, y: Any) -> Scores:
        """What `amxsmall eval --json` prints."""
        predictor = self._fitted()
        return predictor.evaluate(*self._labelled(X, y), self._options())

    def _objective(self, X: Any, y: Any) -> Objective[P]:
        raise NotImplementedError

    def _labelled(self, X: Any, y: Any) -> Labelled:
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, validation: tuple[Any, Any] | None, **more: Any) -> Self:
        """`more` goes to `_objective`. The model changes only at the end, so a failure leaves it whole."""
        began, settings = time.perf_counter(), self._fit_settings()
        check_validation(validation)
        objective = self._objective(X, y, **more)
        if validation is None:
            held_N = objective.held_out(settings.seed)
            objective.validation = objective.rows.where(held_N)
        else:
            held_N = np.zeros(len(objective.rows.inputs), bool)
            objective.validation = objective.checked_validation(*validation)

        tuning = FineTuning(*objective.set_up(self.start, self.preset, settings.seed), settings)
        tuning.learn(~held_N, objective.validate if objective.can_validate() else None)
        objective.fit_first_tier(~held_N, settings.seed)
        scores, efforts = {}, {}
        if objective.can_validate():
            objective.calibrate(tuning.frozen())
            so_far = copy.copy(self)
            so_far._predictor = objective.predictor(tuning.stored(self.task))
            scores = so_far._predictor.evaluate(*objective.validation, so_far._options())
            efforts = so_far._predictor.efforts(*objective.validation, so_far._options())
        if held_N.any():
            tuning.learn_last(held_N)
            objective.fit_first_tier(np.ones_like(held_N), settings.seed)
        self._predictor = objective.predictor(tuning.stored(self.task))
        self.training_ = replace(tuning.summary(began, scores), efforts=efforts)
        return self

    def _fit_settings(self) -> FitSettings:
        self._check_settings()
        return FitSettings(
            self.epochs, self.learning_rate, int(self.seed), int(self.threads), self.training_precision
        )

    def _check_settings(self) -> None:
        check_fields(
            self,
            epochs=optional(COUNT),
            learning_rate=optional(POSITIVE),
            seed=WHOLE,
            threads=COUNT,
            training_precision=optional(one_of("fp32", "bf16")),
            precision=PRECISION,
        )
        check("effort", getattr(self, "effort", "default"), EFFORT)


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


def _plain(setting: Any) -> Any:
    if isinstance(setting, np.generic):
        return setting.item()
    return str(setting) if hasattr(setting, "__fspath__") else setting
