"""The questions and answers that a user gave: the shapes that they come in, and where an answer stands."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from amxsmall.errors import DataError
from amxsmall.rows.cells import parsed_cell
from amxsmall.rows.fields import PASSAGE_FIELDS, whole_characters
from amxsmall.tasks.shared.arguments import as_answers, as_list, as_texts
from amxsmall.tasks.shared.inputs import Pair, checked_question, one_question

_PACKED = re.compile(r"""\s*(\[\s*[]{"']|\{\s*["'])""")
_PRINTED_ARRAY = re.compile(r"array\((\[.*?\])(?:,\s*dtype=[^)]+)?\)", re.DOTALL)


class Answer(NamedTuple):
    text: str
    start: int | None = None  # Tells repeats of the text apart.


def as_pairs(rows: Any, question: str | None = None) -> list[Pair]:
    """From pairs, or rows or a data frame with a `context` and a `question`; or passages and one question."""
    if question is not None:
        asked = one_question(question)
        return [(passage, asked) for passage in as_texts(rows)]
    if "question" in getattr(rows, "columns", ()):
        rows = [dict(zip(rows.columns, values, strict=True)) for values in as_list(rows, "rows")]
    return [_pair(row, f"rows[{number}]") for number, row in enumerate(as_list(rows, "rows"))]


def as_examples(rows: Any, answers: Any) -> tuple[list[Pair], list[list[Answer]]]:
    pairs = as_pairs(rows)
    column = as_answers(answers, "answers", pairs)
    return pairs, [checked_answers(value, f"answers[{row}]") for row, value in enumerate(column)]


def checked_answers(value: Any, place: str, start: Any = None) -> list[Answer]:
    """The alternatives in one answer, a list of them, or Hugging Face's {text: [...], answer_start: [...]}.

    An answer is a string or {text, start}. None, NaN, a blank and an empty list mean that there is none.
    """
    if isinstance(value, Answer):
        return [value]
    if hasattr(value, "answers"):  # A row of `read_questions`, whose passage is no alternative.
        return checked_answers(value.answers, place)
    if isinstance(value, Mapping) and "text" in value:
        return checked_answers(value["text"], place, value.get("start", value.get("answer_start")))
    if isinstance(value, list | tuple | np.ndarray):
        matched = isinstance(start, list | tuple | np.ndarray) and len(start) == len(value)
        pairs = zip(value, start if matched else [None] * len(value), strict=True)
        return [answer for item, first in pairs for answer in checked_answers(item, place, first)]
    if isinstance(value, Real) and not isinstance(value, bool):
        value = str(value).removesuffix(".0") if value == value else None
    if value is not None and not isinstance(value, str):
        raise DataError(
            f'{place}: an answer must be text or {{"text": ..., "start": ...}}, not {value!r:.60}. '
            "Write [] where there is none."
        )
    text = whole_characters(value or "").strip()
    return [Answer(text, _offset(start))] if text else []


def unpacked_answers(cell: str, place: str) -> Any:
    """A table's cell holds a list or an object as JSON, or as pandas prints it. Any other is plain text."""
    if not _PACKED.match(cell):
        return cell
    for spelling in cell, _PRINTED_ARRAY.sub(r"\1", cell):
        if isinstance(value := parsed_cell(f"[{spelling}]"), list):
            return value[0] if len(value) == 1 else value
    raise DataError(f"{place}: {cell!r:.60} begins like a list of answers, but is not valid JSON.")


def answer_texts(rows: Iterable[Sequence[Answer]]) -> list[list[str]]:
    return [[answer.text for answer in row] for row in rows]


def locate_answer(passage: str, answers: Sequence[Answer]) -> tuple[int, int] | None:
    """The first answer that is in the passage, at the place nearest its `start`, else as whole words."""
    for text, start in answers:
        if start is not None and start >= 0 and passage.startswith(text, start):
            return start, start + len(text)
        words = r"\s+".join(map(re.escape, text.split()))
        whole = rf"(?<![0-9A-Za-z]){words}(?![0-9A-Za-z])"
        if found := list(re.finditer(whole, passage)) or list(re.finditer(whole, passage, re.IGNORECASE)):
            return found[int(np.argmin([abs(match.start() - (start or 0)) for match in found]))].span()
    return None


def _pair(row: Any, place: str) -> Pair:
    parts = row
    if isinstance(row, Mapping):
        parts = next((row[name] for name in PASSAGE_FIELDS if name in row), None), row.get("question")
    elif hasattr(row, "context") and hasattr(row, "question"):
        parts = row.context, row.question
    match parts:
        case [str() as passage, str() as question]:
            try:
                return passage, checked_question(question)
            except DataError as error:
                raise DataError(f"{place}: {error}.") from None
    raise DataError(
        f"{place} is {row!r:.60}, not a passage and a question. "
        "Give (passage, question) for each row, or to predict, passages and question=."
    )


def _offset(start: Any) -> int | None:
    with suppress(TypeError, ValueError, OverflowError):
        return int(float(start))
    return None
