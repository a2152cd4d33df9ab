"""What the task models share: scikit-learn's conventions, saving, and reading texts with the network."""

import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from amxsmall.autograd import Tensor, no_grad
from amxsmall.errors import NotFittedError, UsageError
from amxsmall.kernels import backend
from amxsmall.model import folder
from amxsmall.model.chunks import Chunks, Reading, runs
from amxsmall.model.folder import Location, Stored, as_stored
from amxsmall.model.network import Network
from amxsmall.model.weights import Arrays
from amxsmall.tasks.fine_tuning import FineTuning, Plan, Training

BATCH_TOKENS = 1536  # Enough to hide the cost of the calls, and few enough to stay in cache.
HEAD = "head"


class Estimator(ABC):
    """The settings are plain attributes. `fit` checks them, and adds those that end in an underscore."""

    task: ClassVar[str]
    text_field: str | None = None  # The fields that `amxsmall train` read, for later commands to try first.
    label_field: str | None = None
    question_field: str | None = None

    def __init__(
        self,
        *,
        start: Location | None = None,
        preset: str | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        threads: int = 1,
        training_precision: str | None = None,
        precision: str = "int8",
    ) -> None:
        self.start = start
        self.preset = preset
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.seed = seed
        self.threads = threads
        self.training_precision = training_precision
        self.precision = precision

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        model = cls(**stored.details["settings"])
        model.text_field, model.label_field = stored.details["text_field"], stored.details["label_field"]
        model.question_field = stored.details.get("question_field")
        model._adopt(stored)
        return model

    def save(self, path: Location) -> None:
        """Write a model folder, or replace one, all at once."""
        fields = {"text_field": self.text_field, "label_field": self.label_field}
        if self.question_field:
            fields["question_field"] = self.question_field
        settings = {name: _plain(value) for name, value in self.get_params().items()}
        stored = self._fitted()
        folder.save(replace(stored, details=stored.details | fields | {"settings": settings}), path)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **settings: Any) -> Self:
        known = self.get_params()
        if unknown := settings.keys() - known.keys():
            raise UsageError(f"unknown setting {min(unknown)!r}; choose from {', '.join(known)}")
        vars(self).update(settings)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (f"{name}={x!r}" for name, x in self.get_params().items() if x != defaults[name].default)
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stored")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags  # Only scikit-learn calls this.

        return Tags(None, TargetTags(required=True), input_tags=InputTags(two_d_array=False, string=True))

    def __getstate__(self) -> dict[str, Any]:
        """Packed weights suit one processor, so whoever unpickles packs their own."""
        kept = (*self.get_params(), "text_field", "label_field", "question_field", "_stored", "training_")
        return {name: value for name, value in vars(self).items() if name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_stored" in state:
            self._adopt(state["_stored"])

    def _finish(
        self,
        tuning: FineTuning,
        held_N: np.ndarray,
        began: float,
        details: dict[str, Any],
        validate: Callable[[], dict[str, Any]] | None,
        extras: Arrays | None = None,
        last_extras: Arrays | None = None,
    ) -> Self:
        """The end of `fit`: be scored on the held-out rows, and only then learn them.

        `last_extras` have seen those rows, and take the place of `extras`, which have not.
        """
        start, scores = tuning.start, {}

        def adopt(extras: Arrays | None) -> None:
            weights = as_stored(start.weights)
            self._adopt(Stored(self.task, start.config, start.tokenizer, weights, extras or {}, details))

        if validate:
            adopt(extras)
            scores = validate()
        if held_N.any():
            tuning.learn_last(held_N)
        adopt(last_extras or extras)
        self.training_ = Training(
            len(held_N), tuning.epochs, tuning.tokens, time.perf_counter() - began, scores
        )
        return self

    def _adopt(self, stored: Stored) -> None:
        """Become this model. A fitted model is nothing but what its folder would hold."""
        outputs = self._unpack(stored)
        found = stored.weights[f"{HEAD}.matrix"].shape, stored.weights[f"{HEAD}.bias"].shape
        if found != ((stored.config.width, outputs), (outputs,)):
            raise ValueError("the labels do not fit the weights")
        self._stored = stored
        self._networks: dict[tuple[str, str], Network] = {}

    @abstractmethod
    def _unpack(self, stored: Stored) -> int:
        """Read the task's own details. Returns the number of outputs that its head must have."""

    def _fitted(self) -> Stored:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is untrained. Call fit, or amxsmall.load.")
        return self._stored

    def _network(self, precision: str) -> Network:
        stored, key = self._fitted(), (backend.current().name, precision)
        if key not in self._networks:
            self._networks[key] = Network.for_inference(stored.config, stored.weights, precision)
        return self._networks[key]

    def _plan(self) -> Plan:
        for name, least in ("epochs", 1), ("seed", 0), ("threads", 1):
            value = getattr(self, name)
            if not (isinstance(value, Integral) and int(value) >= least) and (name, value) != (
                "epochs",
                None,
            ):
                raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}")
        rate = self.learning_rate
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < np.inf):
            raise UsageError(f"learning_rate must be a number above 0, not {rate!r}")
        if self.training_precision not in (None, "fp32", "bf16"):
            raise UsageError(f"training runs in fp32 or bf16, not {self.training_precision!r}")
        if self.precision not in ("fp32", "bf16", "int8"):
            raise UsageError(f"precision must be fp32, bf16 or int8, not {self.precision!r}")
        return Plan(self.epochs, rate, int(self.seed), int(self.threads), self.training_precision)


def read_all(network: Network, chunks: Chunks) -> Iterator[tuple[np.ndarray, Reading, Tensor]]:
    """Every chunk's states, a batch at a time, so that no text is too long for memory."""
    for chosen in runs(chunks.rows, BATCH_TOKENS):
        read = chunks.read(chosen)
        with no_grad():
            states_TD = network.states(read.batch)
        yield chosen, read, states_TD


def _plain(setting: Any) -> Any:
    if isinstance(setting, np.generic):
        return setting.item()
    return str(setting) if hasattr(setting, "__fspath__") else setting
