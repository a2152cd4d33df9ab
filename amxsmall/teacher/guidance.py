"""Reading what a user tells the teacher: labels, topics and examples."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from amxsmall.errors import DataError, UsageError
from amxsmall.teacher.questions import BadReply
from amxsmall.teacher.schemes import Scheme, Spans
from amxsmall.text.rows.fields import TEXT_FIELDS, field_value, fold, text_of
from amxsmall.text.rows.options import ReadOptions
from amxsmall.text.rows.paths import FileName
from amxsmall.text.rows.reader import Row, sound_rows
from amxsmall.text.rows.writer import as_text

log = logging.getLogger(__name__)

LABEL_FIELDS = ("label", "labels", "category", "class", "intent")
DESCRIPTION_FIELDS = ("description", "definition")


def names_a_file(value: str) -> bool:
    """By its extension, so that a mistyped path is an error and not a label."""
    return FileName.of(value).format is not None and ("," not in value or os.path.exists(value))


def read_names(value: str, flag: str, usual: Sequence[str]) -> dict[str, str]:
    """Names with their descriptions, from `a,b,c` or from a file with one of the `usual` fields."""
    if names_a_file(value):
        rows = _read_whole(value)
        field = _field(value, rows, (*usual, "name", "text"))
        about = _field(value, rows, DESCRIPTION_FIELDS, required=False)
        if not about and len(rows[0].fields) > 1:
            log.warning("%s: no field is named 'description', so the teacher sees only the names.", value)
        entries = [(row.place, _cell(row, field), about and _cell(row, about)) for row in rows]
    elif os.path.isfile(value):
        raise UsageError(f"{flag} {value}: a file's name must end in .csv, .tsv, .jsonl, .json or .txt.")
    else:
        entries = [(flag, name.strip(), "") for name in value.split(",") if name.strip()]
    error = DataError if names_a_file(value) else UsageError
    names: dict[str, tuple[str, str]] = {}
    for place, name, description in entries:
        if not name:
            raise error(f"{place}: the {usual[0]} is missing.")
        if fold(name) in names:
            raise error(f"{place}: {name!r} is listed twice.")
        names[fold(name)] = name, " ".join(description.split())
    if not names:
        raise error(f"{flag} needs names, as in a,b,c, or a file of them.")
    return dict(names.values())


def read_examples(path: str, scheme: Scheme) -> list[tuple[str, dict[str, Any]]]:
    """Rows such as `train` reads, as texts with the reply that each deserves."""
    from amxsmall.tasks import examples  # Here, since it loads Numba.

    with _without_flags():
        found = examples.read_examples([path], ReadOptions(), examples.Fields(), examples.Fields())
    if (found.task == examples.Extractor.task) != isinstance(scheme, Spans):
        raise DataError(f"{path}: the examples need a {scheme.field!r} field of the kind being asked for.")
    shown = []
    for number, (text, answer) in enumerate(zip(found.texts, found.answers, strict=True), 1):
        with _at(f"{path}, example {number}"):
            shown.append((text, scheme.reply(text, answer)))
    return shown


def read_texts(path: str) -> Iterator[str]:
    rows = _read_whole(path)
    field = _field(path, rows, TEXT_FIELDS)
    for row in rows:
        with _at(row.place):
            yield text_of(row.fields, field)


def _read_whole(path: str) -> list[Row]:
    """These files are small and steer every request, so one bad row is an error."""
    with _without_flags():
        return list(sound_rows([path]))


@contextmanager
def _without_flags() -> Iterator[None]:
    """The reader's messages suggest flags, which here apply only to the corpus."""
    try:
        yield
    except DataError as error:
        if " --" not in str(error):
            raise
        advice = (
            "No flag applies to this file: save it as UTF-8 CSV or JSON Lines, with the usual field names."
        )
        raise DataError(f"{str(error).rstrip('.')}. {advice}") from None


def _field(path: str, rows: Sequence[Row], usual: Sequence[str], required: bool = True) -> str:
    present = list(dict.fromkeys(fold(name) for row in rows for name in row.fields))
    found = next((name for name in usual if name in present), "")
    if required and not found:
        raise DataError(f"{path}: no field is named {usual[0]!r}. The fields are {str(present)[1:-1][:200]}.")
    return found


def _cell(row: Row, field: str) -> str:
    return as_text(field_value(row.fields, field)).strip()


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except (DataError, BadReply) as error:
        raise DataError(f"{place}: {error}.") from None
