"""Finding a field by the name that a user typed, or by the names that such fields usually have."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.options import MAX_ROW_CHARACTERS
from amxsmall.rows.row import Row, split_place

log = logging.getLogger(__name__)

TEXT_FIELDS = (
    "text", "content", "body", "sentence", "utterance", "message", "review", "comment", "document", "query",
    "tweet",
)  # fmt: skip
PASSAGE_FIELDS = ("context", "passage", "paragraph", *(name for name in TEXT_FIELDS if name != "query"))
PROMPT_FIELDS = ("instruction", "prompt", "question")
QUESTION_FIELDS = ("question",)
NO_HEADER_ADVICE = "Name the columns with --columns, as in --columns label,text"
SURROGATE = re.compile("[\ud800-\udfff]")


def fold(name: str) -> str:
    """Spellings that a person would call the same name fold to the same string."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def choose_field(rows: Sequence[Row], wanted: str | None, usual: Sequence[str], flag: str | None) -> str:
    """The real name of the field `wanted`, or without one, of the first of `usual` that the rows have.

    `flag` is how the user names this field, for the messages: a flag, a recipe's key, or None if they cannot.
    """
    if not rows:
        raise DataError("The input has no rows.")
    file, _ = split_place(rows[0].place)
    names, guesses = _field_names(rows), usual if wanted is None else [wanted]
    for guess in guesses:
        matches = [guess] if guess in names else [name for name in names if fold(name) == fold(guess)]
        if len(matches) > 1:
            advice = f"Choose one with {flag}" if flag else "Rename all but one"
            raise DataError(f"{file}: {guess!r} could be {_listed(matches)}. {advice}.")
        if matches:
            if wanted is None and flag:
                log.info("Using the field %r; %s chooses another.", matches[0], flag)
            return matches[0]
    has_choice = wanted is None and flag
    problem = f"no field is an obvious choice for {flag}" if has_choice else f"no field {guesses[0]!r}"
    raise DataError(f"{file}: {problem}. {field_advice(rows, flag)}")


def tried_first(likely: str | None, usual: Sequence[str]) -> Sequence[str]:
    """The usual names, behind the field that a model was trained on, if it has one."""
    return [likely, *usual] if likely else usual


def field_advice(rows: Sequence[Row], flag: str | None) -> str:
    """What to do about a field that was not found."""
    names, first = list(rows[0].fields), [row.fields for row in rows[:100]]
    is_a_row = any(is_sentence(name) or any(fields.get(name) == name for fields in first) for name in names)
    if is_a_row and not rows[0].json:
        advice = NO_HEADER_ADVICE if flag else "Add one"
        named = f", or if it is one, name a field with {flag}" if flag else ""
        return f"There seems to be no header, as the first line is {_listed(names)}. {advice}{named}."
    advice = f"Name one with {flag}" if flag else "No flag applies to this file, so rename one"
    return f"The fields are {_listed(_field_names(rows))}. {advice}."


def is_sentence(cell: str) -> bool:
    """Too long for the name of a column, also in a script with no blanks."""
    return len(cell.split(maxsplit=3)) > 3 or len(cell.encode(errors="replace")) > 36


def field_value(fields: Mapping[str, Any], name: str) -> Any:
    """The value of a field, or None. In `a.b`, b is a field of the object a."""
    if name in fields:
        return fields[name]
    # The files of one corpus do not always agree on case and blanks.
    wanted = fold(name)
    for key, value in fields.items():
        if fold(key) == wanted:
            return value
        if isinstance(value, dict) and wanted.startswith(parent := fold(key) + "."):
            rest = name[len(key) + 1 :] if name.startswith(key + ".") else wanted[len(parent) :]
            if (found := field_value(value, rest)) is not None:
                return found
    return None


def has_field(fields: Mapping[str, Any], name: str) -> bool:
    """Even if its value is null."""
    return name in fields or fold(name) in map(fold, dotted_names(fields))


def columns_holding(fields: Collection[str], columns: Sequence[str]) -> list[str]:
    """The columns in which `field_value` may look for these fields."""
    wanted = [fold(name) + "." for name in fields]
    return [column for column in columns if any(name.startswith(fold(column) + ".") for name in wanted)]


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """Number the repeats of a name, so that no column hides another."""
    distinct: dict[str, None] = {}
    given, copies = set(names), dict.fromkeys(names, 1)
    for name in names:
        candidate = name
        while candidate in distinct or (candidate != name and candidate in given):
            copies[name] += 1
            candidate = f"{name}_{copies[name]}"
        distinct[candidate] = None
    return tuple(distinct)


def text_of(fields: Mapping[str, Any], name: str) -> str:
    """The text in a field. The DataError gives only the reason, since the caller knows the place."""
    text = field_value(fields, name)
    if text is None:
        raise DataError(f"no text: the field {name!r} is missing or null")
    if not isinstance(text, str):
        raise DataError(f"no text: the field {name!r} holds a value of type {type(text).__name__}")
    if len(text) > MAX_ROW_CHARACTERS:
        raise DataError(f"the text is longer than the limit of {MAX_ROW_CHARACTERS:,} characters")
    return whole_characters(text)


def whole_characters(text: str) -> str:
    """Replace lone surrogates, which JSON allows and UTF-8 does not. The offsets stay as they were."""
    if not text.isascii():
        try:
            text.encode("utf-16")  # Many times quicker than a search.
        except UnicodeEncodeError:
            return SURROGATE.sub("\ufffd", text)
    return text


def _field_names(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in dotted_names(row.fields)))


def dotted_names(fields: Mapping[str, Any]) -> Iterator[str]:
    for key, value in fields.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{name}" for name in dotted_names(value))


def _listed(names: Sequence[str], most: int = 20) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most]) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
