"""Reading chat and instruction data: `messages`, ShareGPT, Alpaca, prompt and response, or SQuAD."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.cells import parsed_cell
from amxsmall.rows.fields import PASSAGE_FIELDS, PROMPT_FIELDS, field_value, has_field, text_of
from amxsmall.rows.labelled.exports import unnested
from amxsmall.rows.reader import Row, errors_at
from amxsmall.rows.writer import as_text
from amxsmall.tasks.answering.task import ANSWER_FIELDS, answers_of

MESSAGE_FIELDS = ("messages", "conversations")
CONTEXT_FIELDS = ("context", "passage", "input")
RESPONSE_FIELDS = ("response", "completion", "output")
_SPEAKERS = {"system": "user", "user": "user", "human": "user", "assistant": "agent", "gpt": "agent"}


@dataclass(frozen=True)
class Turn:
    prompt: str
    passage: str
    answers: tuple[str, ...]  # Alternatives, of which the first is taught. With none, it should abstain.


def conversations_in(rows: Iterable[Row]) -> Iterator[list[Turn]]:
    return (turns_of(inner) for row in rows for inner in unnested(row))


def turns_of(row: Row) -> list[Turn]:
    def first_of(names: Sequence[str]) -> str | None:
        return next((name for name in names if has_field(row.fields, name)), None)

    if messages := first_of(MESSAGE_FIELDS):
        with errors_at(row):
            return _dialogue(parsed_cell(field_value(row.fields, messages)))
    prompt, answer = first_of(PROMPT_FIELDS), first_of(RESPONSE_FIELDS + ANSWER_FIELDS)
    if not (prompt and answer):
        raise DataError(
            f"{row.place}: the row has no {'answer' if prompt else 'prompt'}. It needs `messages`, or one of "
            f"{', '.join(PROMPT_FIELDS)} with one of {', '.join(RESPONSE_FIELDS + ANSWER_FIELDS)}. "
            f'Its fields are {str(list(row.fields))[1:-1]:.200}. For plain text, write use = "text".'
        )
    answers = [one.text for one in answers_of(row, answer)] if answer in ANSWER_FIELDS else None
    with errors_at(row):
        passage = _joined(_optional(row.fields, name) for name in CONTEXT_FIELDS)
        if answers is not None and not passage and (named := first_of(PASSAGE_FIELDS)):
            passage = _optional(row.fields, named)  # As `train` finds the passage of a question.
        if answers == [] and not passage:
            raise DataError(f"{answer!r} is empty, and there is no passage that could lack the answer.")
        if answers is None:
            answers = [_required(row.fields, answer)]
        asked = _joined([_optional(row.fields, "system"), _required(row.fields, prompt)])
        return [Turn(asked, passage, tuple(answers))]


def _dialogue(messages: Any) -> list[Turn]:
    """Whatever was said since the last answer, a system message included, is the next prompt."""
    if not isinstance(messages, list) or not all(isinstance(message, Mapping) for message in messages):
        raise DataError('messages must be a list of {"role": ..., "content": ...}.')
    turns, said = [], []
    for message in messages:
        role = as_text(field_value(message, "role") or field_value(message, "from")).strip().lower()
        if role not in _SPEAKERS:
            raise DataError(f"a message's role must be system, user or assistant, not {role!r:.40}.")
        content = field_value(message, "content") or field_value(message, "value")
        parts = content if isinstance(content, list) else [{"text": content}]
        if not all(isinstance(part, Mapping) and "text" in part for part in parts):
            raise DataError("a message may hold only text.")
        text = "\n".join(_optional(part, "text") for part in parts)
        if _SPEAKERS[role] == "user":
            said += [text] if text else []
        elif said and text:
            turns.append(Turn("\n\n".join(said), "", (text,)))
            said = []
        else:
            raise DataError(
                "each message of the assistant needs text, and a user's message with text before it."
            )
    if not turns:
        raise DataError("the messages hold no answer of the assistant.")
    return turns


def _joined(texts: Iterable[str]) -> str:
    return "\n\n".join(dict.fromkeys(filter(None, texts)))


def _optional(fields: Mapping[str, Any], name: str) -> str:
    """A spreadsheet turns the answer 42 into a number."""
    value = field_value(fields, name)
    return (text_of(fields, name) if isinstance(value, str | list | dict) else as_text(value)).strip()


def _required(fields: Mapping[str, Any], name: str) -> str:
    if not (text := _optional(fields, name)):
        raise DataError(f"the field {name!r} is empty. Fill it in, or remove the row.")
    return text
