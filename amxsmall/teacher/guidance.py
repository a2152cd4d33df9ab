"""Reading what a user tells the teacher: labels, topics and examples.

These files are small and steer every request, so one bad row is an error.
"""

import logging
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from amxsmall.errors import DataError, UsageError
from amxsmall.rows.fields import TEXT_FIELDS, choose_field, field_value, fold, has_field, text_of
from amxsmall.rows.options import NO_FLAGS
from amxsmall.rows.paths import FileName
from amxsmall.rows.reader import errors_at, strict_rows
from amxsmall.rows.row import Row
from amxsmall.rows.writer import as_text
from amxsmall.teacher.questions import BadReply
from amxsmall.teacher.schemes import Scheme, Spans

log = logging.getLogger(__name__)

LABEL_FIELDS = ("label", "labels", "category", "class", "intent")
DESCRIPTION_FIELDS = ("description", "definition")
CODE_FENCE = re.compile(r"(`{3,}|~{3,}) *\w*")  # Around a list that was copied from a chat.


class _Listed(NamedTuple):
    place: str
    name: str
    description: str = ""


def read_names(value: str, flag: str, usual: Sequence[str]) -> dict[str, str]:
    """Names with their descriptions, from `a,b,c` or from a file with one of the `usual` fields."""
    error: type[Exception]
    if _names_a_file(value):
        listed, error = _read_listed(value, usual), DataError
    elif os.path.isfile(value):
        raise UsageError(f"{flag} {value}: a file's name must end in .csv, .tsv, .jsonl, .json or .txt.")
    else:
        listed, error = [_Listed(flag, name.strip()) for name in value.split(",") if name.strip()], UsageError
    if not listed:
        raise error(f"{flag} needs names, as in a,b,c, or a file of them.")
    seen = set()
    for place, name, _ in listed:
        if not name:
            raise error(f"{place}: the {usual[0]} is missing.")
        if fold(name) in seen:
            raise error(f"{place}: {name!r} is listed twice.")
        seen.add(fold(name))
    return {name: " ".join(description.split()) for _, name, description in listed}


def files_among(*values: str | None) -> list[str]:
    """Those values for `read_names` that are files."""
    return [value for value in values if value and _names_a_file(value)]


def read_few_shot(path: str, scheme: Scheme) -> list[tuple[str, dict[str, Any]]]:
    """Rows such as `train` reads, as texts with the reply that each deserves."""
    # Here, since they load Numba.
    from amxsmall.tasks import examples
    from amxsmall.tasks.extraction.extractor import Extractor
    from amxsmall.tasks.extraction.spans import checked_spans

    found = examples.read_examples([path], NO_FLAGS, examples.Fields(), examples.Fields())
    if (found.task == Extractor.task) != isinstance(scheme, Spans):
        raise DataError(f"{path}: the examples need a {scheme.field!r} field of the kind being asked for.")
    shown = []
    for number, (text, answer) in enumerate(zip(found.texts, found.answers, strict=True), 1):
        answer = checked_spans(text, answer, path) if isinstance(scheme, Spans) else answer
        try:
            shown.append((text, scheme.reply(text, answer)))
        except BadReply as error:
            raise DataError(f"{path}, example {number}: {error}.") from None
    return shown


def read_texts(path: str) -> list[str]:
    rows = list(strict_rows([path], NO_FLAGS))
    field, texts = choose_field(rows, None, TEXT_FIELDS, flag=None), []
    for row in rows:
        with errors_at(row):
            texts.append(text_of(row.fields, field))
    return texts


def _names_a_file(value: str) -> bool:
    """By its extension, so that a mistyped path is an error and not a label."""
    return FileName.of(value).format is not None and ("," not in value or os.path.exists(value))


def _read_listed(path: str, usual: Sequence[str]) -> list[_Listed]:
    rows = [row for row in strict_rows([path], NO_FLAGS) if not _is_fence(row)]
    if not rows:
        return []
    field = choose_field(rows, None, (*usual, "name", "text"), flag=None)
    about = next((x for x in DESCRIPTION_FIELDS if any(has_field(row.fields, x) for row in rows)), None)
    if not about and len(rows[0].fields) > 1:
        log.warning("%s: no field is named 'description', so the teacher sees only the names.", path)
    return [_Listed(row.place, _cell(row, field), _cell(row, about) if about else "") for row in rows]


def _is_fence(row: Row) -> bool:
    return bool(CODE_FENCE.fullmatch("".join(map(as_text, row.fields.values())).strip()))


def _cell(row: Row, field: str) -> str:
    return as_text(field_value(row.fields, field)).strip()
