"""The settings of `run_corpus`, which are the flags of `amxsmall run`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from amxsmall.checks import COUNT, STRING, check_fields, instance_of, optional
from amxsmall.errors import UsageError
from amxsmall.rows.options import ReadOptions
from amxsmall.rows.paths import Name, path_name
from amxsmall.stages.pipeline import Options, check_settings
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.inputs import Names


@dataclass(frozen=True)
class RunSettings:
    """Each is the flag of `amxsmall run` of the same name."""

    # These shape the output, so a resumed run must repeat them.
    text: Names = None
    question: str | None = None
    question_field: str | None = None
    keep: Sequence[str] | None = None
    prefix: str = ""
    output_format: str | None = None
    shard: tuple[int, int] = (0, 1)
    reading: ReadOptions = field(default_factory=ReadOptions)
    prediction: Options = field(default_factory=PredictionOptions)

    # These may change from one attempt to the next.
    workers: int | None = None
    scheduler: str | None = None
    rejects: Name | None = None
    strict: bool = False
    restart: bool = False

    # These too shape the output.
    where: str | Sequence[str] | None = None
    dropped: Name | None = None
    split_by: str | None = None
    redact: bool = False
    limit: int | None = None

    def __post_init__(self) -> None:
        self._check_types()
        check_settings(self)
        index, count = self.shard
        if not 0 <= index < count:
            raise UsageError(f"--shard {index}/{count}: shards count from 0, so I/N needs 0 <= I < N.")
        if self.workers is not None and self.scheduler:
            raise UsageError("--scheduler uses the cluster's workers, so leave out --workers.")
        if self.dropped is not None and not self.where:
            raise UsageError("--dropped keeps the rows that fail --where, so it needs that flag.")

    def _check_types(self) -> None:
        check_fields(
            self,
            output_format=optional(STRING),
            reading=instance_of(ReadOptions),
            workers=optional(COUNT),
            scheduler=optional(STRING),
            split_by=optional(STRING),
            limit=optional(COUNT),
        )
        if self.dropped is not None:
            path_name(self.dropped, "dropped")
        match self.shard:
            case [int(), int()]:
                pass
            case _:
                raise UsageError(f"shard must be a pair of whole numbers, (I, N), not {self.shard!r:.40}.")
