"""From what a user asks for to a list of stages. `run`, `serve` and Python all come this way."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from amxsmall.checks import STRING, STRING_OR_STRINGS, STRINGS, check, check_fields, instance_of, optional
from amxsmall.errors import AmxsmallError, UsageError
from amxsmall.rows.fields import choose_field
from amxsmall.rows.row import Reject, Row
from amxsmall.stages.chain import Chain
from amxsmall.stages.conditions import parse_clauses
from amxsmall.stages.filtering import Filter, cutoffs
from amxsmall.stages.models import Models, load_models
from amxsmall.stages.prediction import Prediction
from amxsmall.stages.redaction import Redaction
from amxsmall.stages.stage import RowBatch, Stage
from amxsmall.tasks.shared.annotation import FieldKind, PredictionOptions, report_unused
from amxsmall.tasks.shared.inputs import InputFields, Names, Role, as_names, asks_question, choose_inputs

# Unlike the class, a dict tells an option that is set to its default from one that is left to the model.
Options = PredictionOptions | Mapping[str, Any]


class Applied(NamedTuple):
    rows: list[dict[str, Any]]
    dropped: list[dict[str, Any]]
    rejects: list[Reject]  # Their places are "row:1" and so on.


@dataclass(eq=False)
class Pipeline:
    """Models, filters and redaction, for rows in memory. Each setting is the flag of `amxsmall run`."""

    models: InitVar[Models]
    _: KW_ONLY
    text: Names = None
    question: str | None = None
    question_field: str | None = None
    keep: Sequence[str] | None = None
    prefix: str = ""
    prediction: Options = field(default_factory=PredictionOptions)
    where: str | Sequence[str] | None = None
    redact: bool = False
    keep_dropped: bool = False  # Whether the dropped rows are wanted.

    def __post_init__(self, models: Models) -> None:
        check_settings(self)
        self._models = load_models(models)
        self._chain: Chain | None = None
        annotators = [model.annotator for _, model in self._models]
        report_unused(annotators, changed_options(self.prediction))
        is_asked = self.question is not None or self.question_field is not None
        if is_asked and not any(asks_question(annotator.roles) for annotator in annotators):
            raise UsageError("This model does not answer questions. The shipped model qa does.")

    def apply(self, rows: Iterable[Mapping[str, Any]]) -> Applied:
        """The rows as `run` writes them. As in a run, the first rows settle which fields are read."""
        placed = []
        for number, fields in enumerate(rows, 1):
            if not isinstance(fields, Mapping):
                raise UsageError(f"A row is a dict, such as {{'text': 'Hello'}}, not {fields!r:.40}.")
            placed.append(Row(dict(fields), f"row:{number}"))
        if not placed:
            return Applied([], [], [])
        chain = self._chain = self._chain or self.settle(placed)
        batch, _ = chain.apply(RowBatch(placed))
        return Applied(
            [chain.written(batch, at) for at in batch.kept],
            [chain.written(batch, at) for at in batch.dropped if self.keep_dropped],
            [batch.rejects[at] for at in sorted(batch.rejects)],
        )

    def settle(self, sample: Sequence[Row]) -> Chain:
        """The stages for rows like these. A filter follows the last model whose fields it needs."""
        predictions: list[Prediction] = []
        for name, model in self._models:
            inputs = self._inputs(model.annotator.roles, sample, [one.inputs for one in predictions])
            predictions.append(Prediction(model, name, inputs, changed_options(self.prediction), self.prefix))
        added = _all_added(predictions)
        clauses = [clause for source in as_names(self.where) for clause in parse_clauses(source)]
        labels = {name: held for one in predictions if clauses for name, held in one.labels.items()}
        filters = [Filter.of(clause, sample, added, labels) for clause in clauses]

        stages: list[Stage] = [one for one in filters if not one.needs]
        for prediction in predictions:
            if not any(isinstance(stage, Filter) for stage in stages):  # It may drop the other languages.
                prediction.preview(sample)
            stages.append(self._fitted(prediction, filters))
            known = _all_added(stages).keys()
            stages += [one for one in filters if one.needs <= known and one.needs & prediction.added.keys()]
        if self.redact:
            stages.append(Redaction.of(predictions))

        keep = None
        if self.keep is not None:
            keep = tuple(dict.fromkeys(choose_field(sample, name, (), "--keep") for name in self.keep))
        chain = Chain(stages, keep)
        chain.refuse_clash(
            sample[0].place, [n for row in sample for n in row.fields] if keep is None else keep
        )
        return chain

    def _inputs(
        self, roles: Sequence[Role], sample: Sequence[Row], earlier: list[InputFields]
    ) -> InputFields:
        """A choice is announced with the flag that changes it, but once is enough."""
        choose = partial(choose_inputs, roles, sample, self.text, self.question, self.question_field)
        with suppress(AmxsmallError):
            if earlier and (quietly := choose(has_flags=False)) in earlier:
                return quietly
        return choose()

    def _fitted(self, stage: Prediction, filters: Sequence[Filter]) -> Prediction:
        """With what it must know of the other stages."""
        numbers = cutoffs(filters, stage.title) if stage.added[stage.title] == "score" else []
        reads_dropped = self.redact and self.keep_dropped and "spans" in stage.added.values()
        return replace(stage, cutoffs=numbers, reads_dropped=reads_dropped)


def changed_options(options: Options) -> dict[str, Any]:
    return options.changed() if isinstance(options, PredictionOptions) else dict(options)


def check_settings(settings: Any) -> None:
    """Those that a Pipeline and RunSettings share. They may come from Python, with no parser before them."""
    check_fields(
        settings,
        text=optional(STRING_OR_STRINGS),
        question=optional(STRING),
        question_field=optional(STRING),
        keep=optional(STRINGS),
        prefix=STRING,
        where=optional(STRING_OR_STRINGS),
    )
    options = settings.prediction
    if isinstance(options, Mapping) and options.keys() <= vars(PredictionOptions()).keys():
        options = PredictionOptions(**options)
    check("prediction", options, instance_of(PredictionOptions))
    options.check()
    if settings.question is not None and settings.question_field is not None:
        raise UsageError("--question asks every row the same, so leave out --question-field.")
    for source in as_names(settings.where):
        parse_clauses(source)


def _all_added(stages: Sequence[Stage]) -> dict[str, FieldKind]:
    added: dict[str, FieldKind] = {}
    for stage in stages:
        if clashes := added.keys() & stage.added.keys():
            raise UsageError(
                f"Two models would add the field {min(clashes)!r}. Give each its own name, as in NAME=MODEL."
            )
        added |= stage.added
    return added
