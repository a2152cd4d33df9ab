"""From a row's fields to what a model reads: a text, or a passage and a question.

A corpus run imports this before it has set NumPy's threads, so it is light.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amxsmall.errors import DataError, UsageError
from amxsmall.rows.fields import (
    PASSAGE_FIELDS,
    QUESTION_FIELDS,
    TEXT_FIELDS,
    choose_field,
    field_value,
    has_field,
    text_of,
)
from amxsmall.rows.options import MAX_ROW_CHARACTERS
from amxsmall.rows.row import Row

Pair = tuple[str, str]  # A passage and a question.
Names = str | Sequence[str] | None  # One field, or several to be joined.

JOINER = "\n\n"
QUESTION_CHARACTERS = 1000  # The question is read again with every chunk of its passage.


@dataclass(frozen=True)
class Role:
    """One thing that a model reads from a row."""

    name: str  # "text" or "question".
    usual: tuple[str, ...]  # The names that its field often has.
    trained_on: tuple[str, ...] = ()  # The fields that training read, which are tried first.


TEXT = Role("text", TEXT_FIELDS)
PASSAGE = Role("text", PASSAGE_FIELDS)
QUESTION = Role("question", QUESTION_FIELDS)


@dataclass(frozen=True)
class InputFields:
    """Where the rows of one corpus keep a model's input."""

    text: tuple[str, ...]
    question_field: str | None = None
    question: str | None = None  # Asked of every row, in the place of a field.

    @property
    def names(self) -> tuple[str, ...]:
        """All the fields that `read` looks at."""
        return self.text if self.question_field is None else (*self.text, self.question_field)

    def read(self, fields: Mapping[str, Any]) -> str | Pair:
        """One row's input. The DataError gives only the reason, since the caller knows the place."""
        text = self.joined(fields)
        if self.question_field is not None:  # A field's name may be empty.
            return text, checked_question(text_of(fields, self.question_field))
        return (text, self.question) if self.question else text

    def joined(self, fields: Mapping[str, Any]) -> str:
        if len(self.text) == 1:
            return text_of(fields, self.text[0])
        text = JOINER.join(part for _, _, part in self.parts(fields))
        if len(text) > MAX_ROW_CHARACTERS:
            raise DataError(f"the joined text is longer than the limit of {MAX_ROW_CHARACTERS:,} characters")
        return text

    def parts(self, fields: Mapping[str, Any]) -> list[tuple[str, int, str]]:
        """(field, offset in the joined text, text) for each field that is neither null nor empty."""
        present = [name for name in self.text if field_value(fields, name) is not None]
        parts, offset = [], 0
        for name in present or self.text:  # With none, `text_of` says what is wrong.
            if text := text_of(fields, name):
                parts.append((name, offset, text))
                offset += len(text) + len(JOINER)
        return parts


def choose_inputs(
    roles: Sequence[Role],
    sample: Sequence[Row],
    text: Names = None,
    question: str | None = None,
    question_field: str | None = None,
    *,
    has_flags: bool = True,
) -> InputFields:
    """The fields that the user named, or those of training, or the usual ones.

    A model that reads no question ignores one. See `asks_question`.
    """
    text_fields = choose_fields(roles[0], sample, text, "--text" if has_flags else None)
    if not asks_question(roles):
        return InputFields(text_fields)
    if question is not None:
        return InputFields(text_fields, question=one_question(question))
    likely = (*roles[1].trained_on, *roles[1].usual)
    if question_field is None and not any(has_field(row.fields, name) for row in sample for name in likely):
        advice = 'Ask one with --question "Who signed it?", or name each row\'s own with --question-field'
        raise UsageError(
            f"{sample[0].place}: the row has no question. "
            f"{advice if has_flags else f'Give it a field {likely[0]!r}'}."
        )
    (field,) = choose_fields(roles[1], sample, question_field, "--question-field" if has_flags else None)
    if field in text_fields:
        raise UsageError(f"{field!r} cannot be both the passage and the question.")
    return InputFields(text_fields, field)


def choose_fields(role: Role, sample: Sequence[Row], named: Names, flag: str | None) -> tuple[str, ...]:
    """The real names of one role's fields."""
    if wanted := as_names(named):
        return tuple(dict.fromkeys(choose_field(sample, name, (), flag) for name in wanted))
    if len(role.trained_on) < 2:
        return (choose_field(sample, None, (*role.trained_on, *role.usual), flag),)
    # JSON leaves out an empty title, so a field that the sample lacks may still come.
    if any(has_field(row.fields, name) for row in sample for name in role.trained_on):
        return role.trained_on
    return (choose_field(sample, None, role.usual, flag),)


def as_names(names: Names) -> tuple[str, ...]:
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)


def asks_question(roles: Sequence[Role]) -> bool:
    return any(role.name == QUESTION.name for role in roles)


def checked_question(question: str) -> str:
    """The DataError gives only the reason, since the caller knows the place."""
    question = question.strip()
    if not question:
        raise DataError("the question is empty")
    if len(question) > QUESTION_CHARACTERS:
        raise DataError(
            f"the question has {len(question):,} characters, and the limit is {QUESTION_CHARACTERS:,}. "
            "Check that it has not changed places with the passage"
        )
    return question


def one_question(question: Any) -> str:
    """The question that a caller asks of every passage."""
    if not isinstance(question, str):
        raise UsageError(f"the question must be one string, not {question!r:.40}.")
    try:
        return checked_question(question)
    except DataError as error:
        raise UsageError(f"{error}.") from None
