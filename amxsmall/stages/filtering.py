"""The stage that drops the rows that fail one clause of `--where`."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property, partial
from heapq import nlargest
from itertools import compress, repeat
from operator import not_
from types import NoneType
from typing import Any, Self

from amxsmall.errors import DataError, UsageError
from amxsmall.rows.fields import choose_field, fold
from amxsmall.rows.row import Row
from amxsmall.rows.writer import as_json
from amxsmall.stages.comparing import ORDERINGS, as_number, as_number_or_bool, is_null, label_of, within
from amxsmall.stages.conditions import Comparison, Condition, FieldName
from amxsmall.stages.stage import RowBatch, Stage, Tally, by_count
from amxsmall.tasks.shared.annotation import FieldKind

MOST_PADDING = 100  # A value longer than the wanted text by more than this is no near miss.
NEAREST_LABELS, COMPARED_CHARACTERS = 3, 64


class UnknownField(UsageError):
    """Neither the rows at hand nor the stages have it."""


@dataclass
class Filter(Stage):
    condition: Condition
    names: dict[str, str]  # The real name of each field, by the name that the user typed.
    needs: frozenset[str]  # Those that other stages add.

    def __post_init__(self) -> None:
        self.title = f"--where {self.condition}"

    @classmethod
    def of(
        cls,
        condition: Condition,
        sample: Sequence[Row],
        added: Mapping[str, FieldKind],
        labels: Mapping[str, Collection[str]],
    ) -> Self:
        """`labels` has all that some of the `added` fields can hold."""
        names = {}
        for comparison in condition.comparisons():
            for name in comparison.fields:
                advice = (
                    "--novelty adds it." if name.endswith("novelty") else 'Text needs quotes, as in "en".'
                )
                names[name] = any_field(name, sample, added, "--where", advice)
            _check_kinds(comparison, {name: added.get(names[name]) for name in comparison.fields})
            if len(comparison.fields) == 1 and (name := names[comparison.fields[0]]) in labels:
                _check_labels(comparison, added[name], labels[name])
        return cls(condition, names, frozenset(names.values()) & added.keys())

    @property
    def reads(self) -> list[str]:
        return [name for name in self.names.values() if name not in self.needs]

    @property
    def identity(self) -> dict[str, Any]:
        return {"--where": str(self.condition)}

    def apply(self, batch: RowBatch, tally: Tally) -> RowBatch:
        self._count_near_misses(batch, tally)
        verdicts = self._fast_verdicts(batch)
        if verdicts is None:
            verdicts = list(batch.each(batch.kept, partial(self._holds, batch)).values())
        batch.dropped = sorted([*batch.dropped, *compress(batch.kept, map(not_, verdicts))])
        batch.kept = list(compress(batch.kept, verdicts))
        return batch

    def summary(self, tally: Tally) -> dict[str, Any]:
        return super().summary(tally) | {"near_misses": by_count(tally.label_counts)}

    @cached_property
    def _wanted_texts(self) -> dict[str, set[str]]:
        """For each field, the texts that it is compared with for equality."""
        wanted: dict[str, set[str]] = defaultdict(set)
        for one in self.condition.comparisons():
            is_list = isinstance(one.right, list)
            if isinstance(one.left, FieldName) and (is_list or one.operator in ("==", "!=")):
                values = one.right if is_list else [one.right]
                wanted[self.names[one.left.name]].update(
                    x for x in values if isinstance(x, str) and _loose(x)
                )
        return {name: texts for name, texts in wanted.items() if texts}

    @cached_property
    def _wanted_members(self) -> list[tuple[str, str]]:
        """Each field that a text is looked for in, with that text."""
        return [
            (self.names[one.right.name], one.left)
            for one in self.condition.comparisons()
            if one.operator in ("in", "not in")
            and isinstance(one.left, str)
            and isinstance(one.right, FieldName)
        ]

    def _count_near_misses(self, batch: RowBatch, tally: Tally) -> None:
        """Count values such as "EN " that only case or blanks keep from matching, to warn of them."""
        for name, texts in self._wanted_texts.items():
            meant, longest = (
                {_loose(text): text for text in sorted(texts)},
                max(map(len, texts)) + MOST_PADDING,
            )
            found = Counter(value for value in batch.values(batch.kept, name) if isinstance(value, str))
            for value in found.keys() - texts:
                if len(value) <= longest and (text := meant.get(_loose(value))):
                    tally.label_counts[text] += found[value]
        for name, text in self._wanted_members:
            loose = _loose(text)
            for value in batch.values(batch.kept, name):
                members = list(map(label_of, value)) if isinstance(value, list) else []
                if text not in members and any(isinstance(x, str) and _loose(x) == loose for x in members):
                    tally.label_counts[text] += 1

    def _holds(self, batch: RowBatch, at: int) -> bool:
        try:
            return self.condition.holds(lambda name: batch.value(at, self.names[name]))
        except DataError as error:
            raise DataError(f"{self.title}: {error}") from None

    def _fast_verdicts(self, batch: RowBatch) -> list[bool] | None:
        """For the usual clauses, on one field: a label, of which there are few, or a number and its bound."""
        if len(self.names) > 1:
            return None
        (name,) = self.names.values()
        values, clause = batch.values(batch.kept, name), self.condition
        types = set(map(type, values))
        if types <= {str, NoneType}:
            with suppress(DataError):
                examples = dict(zip(values, batch.kept, strict=True))
                verdicts = {value: self._holds(batch, at) for value, at in examples.items()}
                return list(map(verdicts.__getitem__, values))
        elif isinstance(clause, Comparison) and {*types, type(clause.right)} <= {int, float}:
            compare = ORDERINGS.get(clause.operator or "")
            return list(map(compare, values, repeat(clause.right))) if compare else None
        return None


def _loose(text: str) -> str:
    return fold(text).rstrip(".")


def cutoffs(filters: Sequence[Filter], score: str) -> list[float]:
    """The numbers that a score must be above or below. Empty, if any comparison needs it exact throughout."""
    numbers: list[Any] = []
    for stage in filters:
        for comparison in stage.condition.comparisons():
            for side, other in (comparison.left, comparison.right), (comparison.right, comparison.left):
                if isinstance(side, FieldName) and stage.names[side.name] == score:
                    numbers.append(as_number(other) if comparison.operator in ORDERINGS else None)
    return numbers if all(isinstance(x, int | float) and math.isfinite(x) for x in numbers) else []


def any_field(
    name: str, sample: Sequence[Row], added: Mapping[str, FieldKind], flag: str, advice: str = ""
) -> str:
    """The real name of a field that the input has or that a stage adds."""
    if name in added:
        return name
    try:
        return choose_field(sample, name, (), flag)
    except DataError as error:
        for ours in added:
            if fold(ours) == fold(name):
                return ours
        raise UnknownField(f"{error} This run adds {', '.join(map(repr, added))}. {advice}".strip()) from None


def _check_kinds(comparison: Comparison, kinds: Mapping[str, FieldKind | None]) -> None:
    """Refuse a comparison that no row could meet."""
    if comparison.operator is None or "in" in comparison.operator or len(comparison.fields) == 2:
        return
    ((name, kind),) = kinds.items()
    value = comparison.right if isinstance(comparison.left, FieldName) else comparison.left
    if kind in ("labels", "spans", "ranking", "words") and not isinstance(value, list | None):
        raise UsageError(f'--where {comparison}: {name} is a list. Look in it with "LABEL" in {name}.')
    if kind in ("number", "score") and isinstance(as_number(value), str | list):
        raise UsageError(f"--where {comparison}: {name} is a number.")


def _check_labels(comparison: Comparison, kind: FieldKind, labels: Collection[str]) -> None:
    """Refuse a label that the model never gives, which would keep no row, or every row."""
    is_field_first = isinstance(comparison.left, FieldName)
    value = comparison.right if is_field_first else comparison.left
    if comparison.operator is None or comparison.operator in ORDERINGS:
        return
    is_search = "in" in comparison.operator and isinstance(value, str) and (is_field_first or kind == "label")
    if is_search and any(within(x, value) if is_field_first else within(value, x) for x in labels):
        return
    possible = {*labels, *map(as_number_or_bool, labels)}
    for wanted in value if isinstance(value, list) else [value]:
        if not is_null(wanted) and wanted not in possible:
            nearest = ", ".join(map(as_json, _nearest(str(wanted), labels)))
            advice = f"The nearest are {nearest}, and `amxsmall info MODEL` lists them all"
            raise UsageError(
                f"--where {comparison}: the model gives no label {as_json(wanted)}. "
                f"{advice if len(labels) > NEAREST_LABELS else f'It gives {nearest}'}."
            )


def _nearest(wanted: str, labels: Collection[str]) -> list[str]:
    """The most similar labels. A prefix gets a bonus, so that "english" suggests "en"."""
    wanted = _loose(wanted)[:COMPARED_CHARACTERS]
    matcher = SequenceMatcher(b=wanted)

    def likeness(label: str) -> float:
        matcher.set_seq1(label := _loose(label)[:COMPARED_CHARACTERS])
        return matcher.ratio() + (wanted.startswith(label) or label.startswith(wanted)) / 4

    return nlargest(NEAREST_LABELS, sorted(labels), likeness)
