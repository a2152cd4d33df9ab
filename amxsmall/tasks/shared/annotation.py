"""What a corpus run asks of a model, and what it gets back. It is light, since `--help` imports it."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args

from amxsmall.checks import BOOLEAN, COUNT, FRACTION, NUMBERS, check, check_fields, one_of, optional
from amxsmall.errors import UsageError
from amxsmall.rows.fields import fold
from amxsmall.tasks.shared.inputs import Role

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)

PRECISIONS = ("fp32", "bf16", "int8")
MOST_LISTED = 30  # Labels, in a message.
Effort = Literal["low", "default", "high"]  # The first tier alone, the cascade, or everything.
EFFORTS = get_args(Effort)
PRECISION, EFFORT = one_of(*PRECISIONS), one_of(*EFFORTS)
OPTION_FLAGS = {
    "precision": "--precision",
    "cascade": "--no-cascade",
    "min_confidence": "--min-confidence",
    "top_k": "--top-k",
    "labels": "--labels",
    "patterns": "--pattern",
    "effort": "--effort",
    "explain": "--explain",
    "novelty": "--novelty",
}
# These ask for fields, so a run without them would not be the run that was wanted.
_NEEDED_BY = {
    "top_k": "ranks a classifier's labels",
    "labels": "classifies with an encoder such as base, or picks among an extractor's labels",
    "patterns": "adds to an extractor's spans",
    "explain": "names the words behind a classifier's label or a scorer's score",
    "novelty": "says how unlike a classifier's or a scorer's training rows a text is",
}


@dataclass(frozen=True)
class VectorKind:
    """The kind of a field that holds a list of `width` floats."""

    width: int


# label: str or None, as an answer is too. labels: list of str. number: float, such as a confidence.
# score: float, on the scale of the training rows. ranking: list of {label, confidence}.
# spans: list of {start, end, label, text, confidence}. words: list of {start, end, text, weight}.
FieldKind = Literal["label", "labels", "number", "score", "ranking", "spans", "words"] | VectorKind


def overriding(given: Mapping[str, Any]) -> dict[str, Any]:
    """`effort` and `cascade` are one choice, so a user who gives one sets aside the model's own other."""
    if "effort" in given:
        return {**given, "cascade": True}
    return {**given, "effort": "default"} if "cascade" in given else dict(given)


@dataclass(frozen=True)
class PredictionOptions:
    """Every setting that changes a prediction."""

    precision: str = "int8"
    cascade: bool = True
    min_confidence: float | None = None  # None leaves it to the model. Only an answerer has its own.
    top_k: int | None = None
    # Names, or names with their descriptions, for an encoder to choose among. They are kept as pairs.
    # An extractor or a language identifier takes some of its own.
    labels: Iterable[str] | Mapping[str, str] | Iterable[tuple[str, str]] | None = None
    # What a score will be compared with. A row that is far from them all may skip the network.
    cutoffs: Sequence[float] = ()
    # Labels with their regular expressions, whose matches an extractor adds to its spans. Kept as pairs.
    patterns: Mapping[str, str] | Iterable[tuple[str, str]] | None = None
    effort: Effort = "default"
    explain: bool = False
    novelty: bool = False

    def __post_init__(self) -> None:
        if self.labels is not None:
            object.__setattr__(self, "labels", described_labels(self.labels))
        if self.patterns is not None:
            object.__setattr__(self, "patterns", labelled_patterns(self.patterns) or None)
        cutoffs = check("cutoffs", self.cutoffs, NUMBERS)
        object.__setattr__(self, "cutoffs", tuple(sorted(set(map(float, cutoffs)))))

    @property
    def chosen_effort(self) -> Effort:
        """Turning the cascade off is another way to ask for the most."""
        check("effort", self.effort, EFFORT)
        return "high" if self.effort == "default" and not self.cascade else self.effort

    def check(self) -> None:
        check_fields(
            self,
            precision=PRECISION,
            cascade=BOOLEAN,
            min_confidence=optional(FRACTION),
            top_k=optional(COUNT),
            effort=EFFORT,
            explain=BOOLEAN,
            novelty=BOOLEAN,
        )

    def changed(self) -> dict[str, Any]:
        """Those that differ from the defaults, by name."""
        defaults = vars(PredictionOptions())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


def described_labels(labels: Any, *, to_choose_among: bool = False) -> tuple[tuple[str, str], ...]:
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
    if to_choose_among and len(described) < 2:
        raise UsageError("--labels needs two or more to choose among, as in sport,politics.")
    if not described:
        raise UsageError("--labels needs names, as in sport,politics.")
    return tuple(described.values())


def chosen_labels(options: PredictionOptions, own: Collection[str]) -> set[str]:
    """Those of a model's own labels that the options name, in any case. If they name none, all."""
    if options.labels is None:
        return set(own)
    wanted = {name.casefold(): name for name, _ in described_labels(options.labels)}
    if unknown := wanted.keys() - {name.casefold() for name in own}:
        listed = ", ".join(own) if len(own) <= MOST_LISTED else "those that `amxsmall info MODEL` lists"
        raise UsageError(f"--labels: the model has no label {wanted[min(unknown)]!r}. Choose from {listed}.")
    return {name for name in own if name.casefold() in wanted}


def names_own_labels(given: Collection[str], own: Iterable[str]) -> bool:
    """Whether the given labels, if any, are all a model's own. Others are for another model of the run."""
    if not isinstance(given, Mapping) or given.get("labels") is None:
        return True
    return {name.casefold() for name, _ in described_labels(given["labels"])} <= set(map(str.casefold, own))


def labelled_patterns(patterns: Any) -> tuple[tuple[str, str], ...]:
    """(label, regular expression) for each. A label may have several."""
    if isinstance(patterns, str) or not isinstance(patterns, Iterable | None):
        raise UsageError(f"patterns must be a dict of regular expressions by label, not {patterns!r:.40}.")
    pairs = []
    for pair in patterns.items() if isinstance(patterns, Mapping) else patterns or ():
        match pair:
            case [str() as label, str() as expression] if label.strip() and expression:
                try:
                    re.compile(expression)
                except (re.error, OverflowError, RecursionError) as error:
                    raise UsageError(
                        f"the pattern for {label!r} is not a regular expression: {error}."
                    ) from None
                pairs.append((label.strip(), expression))
            case _:
                raise UsageError(
                    f"a pattern is a label and a regular expression as a string, not {pair!r:.60}."
                )
    return tuple(dict.fromkeys(pairs))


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
        """The options that have an effect on it, when those `given` are set. A dict has their values."""

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        """The fields that `annotate` returns, the answer first."""

    def annotate(self, texts: Sequence[Any], options: PredictionOptions) -> Annotations:
        """From what `InputFields.read` gives for each row. No result depends on the other rows."""


def options_for(annotator: Annotator, given: Mapping[str, Any]) -> PredictionOptions:
    """The model's saved options, with those of the user's that apply to it on top."""
    applying = annotator.option_names(given)
    changes = overriding({name: given[name] for name in given if name in applying})
    if "patterns" in changes:  # To lose a saved one unawares would leave its matches unredacted.
        changes["patterns"] = labelled_patterns(annotator.defaults.patterns) + labelled_patterns(
            given["patterns"]
        )
    return replace(annotator.defaults, **changes)


def report_unused(annotators: Sequence[Annotator], given: Mapping[str, Any]) -> None:
    """Warn of each option that none of the models takes, or refuse it if it asks for fields."""
    taken = {name for annotator in annotators for name in annotator.option_names(given)}
    for annotator in annotators if "labels" in given.keys() - taken else ():
        if "labels" in annotator.option_names(given.keys()):  # It has labels, and can say which is not one.
            annotator.output_fields(replace(options_for(annotator, given), labels=given["labels"]))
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
