"""What a corpus run asks of a model, and what it gets back. It is light, since `--help` imports it."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Protocol

from amxsmall.errors import UsageError
from amxsmall.rows.fields import fold
from amxsmall.rows.options import check_kind
from amxsmall.tasks.shared.inputs import Role

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)

PRECISIONS = ("fp32", "bf16", "int8")
OPTION_FLAGS = {
    "precision": "--precision",
    "cascade": "--no-cascade",
    "min_confidence": "--min-confidence",
    "top_k": "--top-k",
    "labels": "--labels",
}
# These ask for fields, so a run without them would not be the run that was wanted.
_NEEDED_BY = {
    "top_k": "ranks a classifier's labels",
    "labels": "classifies with an encoder such as base",
}


@dataclass(frozen=True)
class Vector:
    """The kind of a field that holds a list of `width` floats."""

    width: int


# label: str or None, as an answer is too. labels: list of str. number: float, such as a confidence.
# score: float, on the scale of the training rows. ranking: list of {label, confidence}.
# spans: list of {start, end, label, text, confidence}.
FieldKind = Literal["label", "labels", "number", "score", "ranking", "spans"] | Vector


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise UsageError(f"precision must be fp32, bf16 or int8, not {precision!r}.")


@dataclass(frozen=True)
class PredictionOptions:
    """Every setting that changes a prediction."""

    precision: str = "int8"
    cascade: bool = True
    min_confidence: float | None = None  # None leaves it to the model. Only an answerer has its own.
    top_k: int | None = None
    # Names, or names with their descriptions, for an encoder to choose among. They are kept as pairs.
    labels: Iterable[str] | Mapping[str, str] | Iterable[tuple[str, str]] | None = None
    # What a score will be compared with. A row that is far from them all may skip the network.
    cutoffs: Sequence[float] = ()

    def __post_init__(self) -> None:
        if self.labels is not None:
            object.__setattr__(self, "labels", described_labels(self.labels))
        cutoffs = self.cutoffs
        if not isinstance(cutoffs, Collection) or not all(
            isinstance(cutoff, Real) and math.isfinite(cutoff) for cutoff in cutoffs
        ):
            raise UsageError(f"cutoffs must be a list of numbers, not {cutoffs!r:.40}.")
        object.__setattr__(self, "cutoffs", tuple(sorted(set(map(float, cutoffs)))))

    def check(self) -> None:
        check_precision(self.precision)
        check_kind("cascade", self.cascade, bool)
        floor, top_k = self.min_confidence, self.top_k
        if floor is not None and not (isinstance(floor, int | float) and 0 <= floor <= 1):
            raise UsageError(f"min_confidence must be a number from 0 to 1, not {floor!r}.")
        if top_k is not None and not (isinstance(top_k, int) and top_k >= 1):
            raise UsageError(f"top_k must be a whole number from 1 up, not {top_k!r}.")

    def changed(self) -> dict[str, Any]:
        """Those that differ from the defaults, by name."""
        defaults = vars(PredictionOptions())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


def described_labels(labels: Any) -> tuple[tuple[str, str], ...]:
    """(name, description) for each. A description may be empty."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise UsageError(f"labels must be a list of names, or a dict of descriptions, not {labels!r:.40}.")
    described: dict[str, tuple[str, str]] = {}
    for label in labels.items() if isinstance(labels, Mapping) else labels:
        match (label, "") if isinstance(label, str) else label:
            case [str() as name, str() | None as description] if name.strip():
                if fold(name) in described:
                    raise UsageError(f"the label {name!r} is listed twice.")
                described[fold(name)] = str(name), description or ""
            case _:
                raise UsageError(f"a label is a name, or a name and its description, not {label!r:.40}.")
    if len(described) < 2:
        raise UsageError("--labels needs two or more to choose among, as in sport,politics.")
    return tuple(described.values())


@dataclass
class Annotations:
    """The results for a batch of texts: one column for each output field, in the texts' order."""

    columns: dict[str, list[Any]]
    tokens: int  # Through the network, overlap counted once.
    skipped_network: int = 0  # Rows that the n-grams answered alone.
    label_counts: Counter[str] = field(default_factory=Counter)


class Annotator(Protocol):
    """How a trained model describes itself to whatever runs it."""

    @property
    def roles(self) -> tuple[Role, ...]:
        """What it reads from a row, the text first. `choose_inputs` finds their fields."""

    @property
    def defaults(self) -> PredictionOptions:
        """The options that it was saved with."""

    def option_names(self, given: Collection[str]) -> Collection[str]:
        """The options that have an effect on it, when those `given` are set."""

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        """The fields that `annotate` returns, the answer first."""

    def annotate(self, texts: Sequence[Any], options: PredictionOptions) -> Annotations:
        """From what `InputFields.read` gives for each row. No result depends on the other rows."""


def options_for(annotator: Annotator, given: Mapping[str, Any]) -> PredictionOptions:
    """The model's saved options, with those of the user's that apply to it on top."""
    applying = annotator.option_names(given)
    return replace(annotator.defaults, **{name: given[name] for name in given if name in applying})


def report_unused(annotators: Sequence[Annotator], given: Mapping[str, Any]) -> None:
    """Warn of each option that none of the models takes, or refuse it if it asks for fields."""
    taken = {name for annotator in annotators for name in annotator.option_names(given)}
    report_untaken(taken, given, "this model" if len(annotators) == 1 else "these models")


def report_untaken(taken: Collection[str], given: Mapping[str, Any], models: str) -> None:
    for name, flag in OPTION_FLAGS.items():
        if name in given and name not in taken:
            if name in _NEEDED_BY:
                raise UsageError(f"{flag} {_NEEDED_BY[name]}, and does not apply to {models}.")
            log.warning("%s has no effect on %s.", flag, models)


def rounded(confidence: "np.ndarray") -> "np.ndarray":
    """Four decimals: more would be noise, and costly to write. Thresholds apply to what is written."""
    return confidence.astype(float).round(4)
