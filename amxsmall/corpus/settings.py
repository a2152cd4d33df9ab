"""What a run is told: the model and the settings."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from amxsmall.errors import UsageError
from amxsmall.rows.options import ReadOptions, check_kind
from amxsmall.rows.paths import Name
from amxsmall.tasks.answering.questions import ANSWERING
from amxsmall.tasks.shared.annotation import Annotator, PredictionOptions, check_precision


def current_backend() -> str:
    from amxsmall.kernels import backend

    return backend.current().name


@dataclass(frozen=True)
class Model:
    annotator: Annotator
    fingerprint: str  # Tells a resumed run whether this is the model that it began with.
    text_field: str | None = None
    backend: Callable[[], str] = current_backend  # Workers call it, since theirs may not be this machine's.
    question_field: str | None = None  # Only a model that answers questions has one.

    @classmethod
    def load(cls, name_or_folder: str) -> "Model":
        from amxsmall.model.folder import fingerprint
        from amxsmall.tasks.generation.generator import Generator
        from amxsmall.tasks.loading import load
        from amxsmall.tasks.shared.estimator import predictor_of

        model = load(name_or_folder)
        if isinstance(model, Generator):
            raise UsageError(
                f"{name_or_folder} is a language model, which writes text and labels no rows. To ask a "
                "question of a corpus, name the model qa. For one prompt use `amxsmall generate`, and for "
                "many, Generator.generate in Python."
            )
        asked = (model.question_field or "question") if model.task == ANSWERING else None
        return cls(predictor_of(model), fingerprint(name_or_folder), model.text_field, question_field=asked)


@dataclass(frozen=True)
class RunSettings:
    """Each is the flag of `amxsmall run` of the same name."""

    # These shape the output, so a resumed run must repeat them.
    text: str | None = None
    question: str | None = None
    question_field: str | None = None
    keep: Sequence[str] | None = None
    prefix: str = ""
    output_format: str | None = None
    shard: tuple[int, int] = (0, 1)
    reading: ReadOptions = field(default_factory=ReadOptions)
    prediction: PredictionOptions = field(default_factory=PredictionOptions)

    # These may change from one attempt to the next.
    workers: int | None = None
    scheduler: str | None = None
    rejects: Name | None = None
    strict: bool = False
    restart: bool = False

    def __post_init__(self) -> None:
        self._check_kinds()
        _check_prediction(self.prediction)
        index, count = self.shard
        if not 0 <= index < count:
            raise UsageError(f"--shard {index}/{count}: shards count from 0, so I/N needs 0 <= I < N.")
        if self.question is not None and self.question_field is not None:
            raise UsageError("--question asks every row the same, so leave out --question-field.")
        if self.workers is not None and self.workers < 1:
            raise UsageError("--workers must be at least 1.")
        if self.workers is not None and self.scheduler:
            raise UsageError("--scheduler uses the cluster's workers, so leave out --workers.")

    def _check_kinds(self) -> None:
        for name in "text", "question", "question_field", "output_format", "scheduler":
            check_kind(name, getattr(self, name), str, optional=True)
        check_kind("prefix", self.prefix, str)
        check_kind("workers", self.workers, int, optional=True)
        check_kind("reading", self.reading, ReadOptions)
        check_kind("prediction", self.prediction, PredictionOptions)
        if self.keep is not None and not _is_list_of_names(self.keep):
            raise UsageError(f"keep must be a list of the names of fields, not {self.keep!r:.40}.")
        match self.shard:
            case [int(), int()]:
                pass
            case _:
                raise UsageError(f"shard must be a pair of whole numbers, (I, N), not {self.shard!r:.40}.")


def _is_list_of_names(value: object) -> bool:
    if isinstance(value, str) or not isinstance(value, Collection):
        return False
    return all(isinstance(name, str) for name in value)


def _check_prediction(options: PredictionOptions) -> None:
    check_precision(options.precision)
    check_kind("cascade", options.cascade, bool)
    floor, top_k = options.min_confidence, options.top_k
    if floor is not None and not (isinstance(floor, int | float) and 0 <= floor <= 1):
        raise UsageError(f"min_confidence must be a number from 0 to 1, not {floor!r}.")
    if top_k is not None and not (isinstance(top_k, int) and top_k >= 1):
        raise UsageError(f"top_k must be a whole number from 1 up, not {top_k!r}.")
