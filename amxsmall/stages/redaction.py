"""Redaction: the stage that replaces each span by its label in brackets, and leaves no copy in the row."""

import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Self

from amxsmall.errors import UsageError
from amxsmall.rows.fields import whole_characters
from amxsmall.rows.row import Row
from amxsmall.stages.prediction import Prediction
from amxsmall.stages.stage import RowBatch, Stage, Tally, by_count
from amxsmall.tasks.shared.inputs import InputFields, asks_question

# From Thai on, most scripts put no blank after a word, so there each character counts as one.
_LETTER = r"[^\W_\u0e00-\U0010ffff]"
_WORD = re.compile(rf"{_LETTER}+|\S")
_INSIDE_A_WORD = re.compile(rf"(?<={_LETTER}){_LETTER}")
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"(?P<colon>\s*:)?')
_PART_OF_A_NAME = re.compile(r"\w+(?:['’-]\w+)*")
PERSON_LABELS = ("person", "per")
SHORTEST_COPY = 3  # A shorter string, such as "2", is more likely a coincidence.


class Cut(NamedTuple):
    start: int
    end: int
    label: str

    @property
    def marker(self) -> str:
        return f"[{self.label}]"


@dataclass
class Redaction(Stage):
    spans: Mapping[str, InputFields]  # Each field of spans, with the text that its offsets count in.
    answers: Mapping[str, InputFields]  # Likewise each field that quotes the text.
    title = "--redact"
    edits = True

    @classmethod
    def of(cls, predictions: Sequence[Prediction]) -> Self:
        spans = {name: one.inputs for one in predictions for name in one.added if one.added[name] == "spans"}
        if not spans:
            raise UsageError("--redact removes spans, so it needs a model that finds them, such as pii.")
        if any("words" in one.added.values() for one in predictions):
            raise UsageError("--explain quotes words of the text, so it cannot go with --redact.")
        asking = [one for one in predictions if asks_question(one.model.annotator.roles)]
        return cls(spans, {one.title: one.inputs for one in asking})

    @property
    def reads(self) -> None:
        return None

    @property
    def identity(self) -> dict[str, Any]:
        return {self.title: True}

    def unread(self, sample: Iterable[Row]) -> list[str]:
        """The fields of these rows that hold text in which no model looks for spans."""
        read = {name for inputs in self.spans.values() for name in inputs.text}
        names = (
            name
            for row in sample
            for name, value in row.fields.items()
            if name not in read and isinstance(value, str | dict | list) and value
        )
        return list(dict.fromkeys(names))

    def apply(self, batch: RowBatch, tally: Tally) -> RowBatch:
        for at in batch.kept + batch.dropped:
            row = batch.rows[at]
            found = {name: spans for name in self.spans if (spans := batch.added[name][at])}
            if not found:
                continue
            eraser = _Eraser(row.fields, [(self.spans[name], spans) for name, spans in found.items()])
            for name, spans in found.items():
                batch.added[name][at] = eraser.spans(self.spans[name], spans)
                tally.label_counts.update(str(span["label"]) for span in spans)
            for name, inputs in self.answers.items():
                if answer := batch.added[name][at]:
                    batch.added[name][at] = eraser.answer(inputs, answer)
            batch.rows[at] = Row(eraser.value(row.fields), row.place, row.json and eraser.json(row.json))
        return batch

    def summary(self, tally: Tally) -> dict[str, Any]:
        return super().summary(tally) | {"label_counts": by_count(tally.label_counts)}


class _Eraser:
    """All that is to go from one row."""

    def __init__(self, fields: Mapping[str, Any], found: Iterable[tuple[InputFields, list[Any]]]) -> None:
        self.fields = fields
        self._found: dict[str, list[Cut]] = defaultdict(list)  # By the text that they are in.
        self._merged: dict[str, list[Cut]] = {}
        self._removed: dict[str, dict[str, str]] = defaultdict(dict)  # Labels, by first word and string.
        for inputs, spans in found:
            for _, offset, text in inputs.parts(fields):
                for span in spans:
                    start, end = max(span["start"] - offset, 0), min(span["end"] - offset, len(text))
                    if start < end:
                        self._found[text].append(Cut(start, end, span["label"]))
                        for string in _variants(text[start:end].strip(), span["label"]):
                            self._remember(string, span["label"])

    def value(self, value: Any) -> Any:
        """The value itself, if nothing in it changes."""
        if isinstance(value, str):
            cuts = self._cuts(whole_characters(value))
            return _replaced(value, cuts) if cuts else value
        if not isinstance(value, dict | list | tuple):
            return value
        old = list(value.values() if isinstance(value, dict) else value)
        new = list(map(self.value, old))
        if all(one is other for one, other in zip(old, new, strict=True)):
            return value
        return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)

    def json(self, source: str) -> str:
        """Only the strings that change are spelt anew, so a number keeps its every digit."""

        def erased(string: re.Match[str]) -> str:
            if string["colon"]:
                return string[0]
            new = self.value(old := json.loads(string[0]))
            return string[0] if new is old else json.dumps(new, ensure_ascii=False)

        return _JSON_STRING.sub(erased, source)

    def spans(self, inputs: InputFields, spans: list[Any]) -> list[Any]:
        """Moved to their markers, so that their offsets slice the new text."""
        cuts = self._joined_cuts(inputs)
        text = _replaced(inputs.joined(self.fields), cuts)
        starts, ends = [cut.start for cut in cuts], [cut.end for cut in cuts]
        growth = [0, *accumulate(len(cut.marker) - (cut.end - cut.start) for cut in cuts)]
        moved = []
        for span in spans:
            start, end = span["start"], span["end"]
            first, last = bisect_right(ends, start), bisect_left(starts, end)
            if first < last:
                start, end = min(start, starts[first]), max(end, ends[last - 1])
            start, end = start + growth[first], end + growth[last]
            moved.append(span | {"start": start, "end": end, "text": text[start:end]})
        return moved

    def answer(self, inputs: InputFields, answer: str) -> str:
        """An answer has no offsets and may hold half a name, so cut what is cut wherever it occurs."""
        text, cuts = inputs.joined(self.fields), self._joined_cuts(inputs)
        places = [match.span(1) for match in re.finditer(f"(?=({re.escape(answer)}))", text)]
        as_words = [place for place in places if not any(_INSIDE_A_WORD.match(text, edge) for edge in place)]
        starts, ends = [cut.start for cut in cuts], [cut.end for cut in cuts]
        overlaps = [
            Cut(max(cut.start, start) - start, min(cut.end, end) - start, cut.label)
            for start, end in as_words or places
            for cut in cuts[bisect_right(ends, start) : bisect_left(starts, end)]
        ]
        return _replaced(answer, _merged([*overlaps, *self._copies(answer)]))

    def _remember(self, string: str, label: str) -> None:
        if len(string) >= SHORTEST_COPY - (not string.isascii()) and (word := _WORD.match(string)):
            self._removed[word[0]].setdefault(string, label)

    def _copies(self, text: str) -> Iterator[Cut]:
        """Where a removed string stands as whole words."""
        if not self._removed:
            return
        for word in _WORD.finditer(text):
            if word[0] in self._removed:
                for string, label in self._removed[word[0]].items():
                    start, end = word.start(), word.start() + len(string)
                    if text.startswith(string, start) and not _INSIDE_A_WORD.match(text, end):
                        yield Cut(start, end, label)

    def _cuts(self, text: str) -> list[Cut]:
        if text not in self._merged:
            self._merged[text] = _merged([*self._found.get(text, ()), *self._copies(text)])
        return self._merged[text]

    def _joined_cuts(self, inputs: InputFields) -> list[Cut]:
        return [
            Cut(offset + start, offset + end, label)
            for _, offset, text in inputs.parts(self.fields)
            for start, end, label in self._cuts(text)
        ]


def _variants(string: str, label: str) -> list[str]:
    """The forms in which the rest of a row may repeat a span."""
    # One word in another case may be another word, as "Will" is.
    forms = [string] if string.isalpha() else [string, string.lower(), string.upper(), string.title()]
    if str(label).lower() in PERSON_LABELS:
        # A surname stands alone elsewhere, and a span may have taken a word too many.
        forms += [part for part in _PART_OF_A_NAME.findall(string) if not part.islower()]
    return forms


def _merged(cuts: Iterable[Cut]) -> list[Cut]:
    """Cuts that overlap become one, with the label of the first, and of those the longest."""
    merged: list[Cut] = []
    for cut in sorted(cuts, key=lambda cut: (cut.start, -cut.end)):
        if merged and cut.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, cut.end))
        else:
            merged.append(cut)
    return merged


def _replaced(text: str, cuts: Sequence[Cut]) -> str:
    pieces, done = list[str](), 0
    for cut in cuts:
        pieces += text[done : cut.start], cut.marker
        done = cut.end
    return "".join(pieces) + text[done:]
