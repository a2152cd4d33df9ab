"""Models of every kind of field, whose answers can be worked out by eye."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from amxsmall.stages.models import Model
from amxsmall.tasks.shared.annotation import Annotations, PredictionOptions, VectorKind
from amxsmall.tasks.shared.inputs import PASSAGE, QUESTION, TEXT


@dataclass
class Toy:
    seen: list = field(default_factory=list, kw_only=True)
    roles = (TEXT,)
    defaults = PredictionOptions()

    def option_names(self, given):
        return vars(self.defaults)

    def output_fields(self, options):
        return self.fields

    def annotate(self, texts, options):
        self.seen += texts
        self.options = options
        answers = [self.answer(text) for text in texts]
        columns = dict(zip(self.fields, (answers, [0.5] * len(texts)), strict=False))
        return Annotations(columns, len(texts), 0, Counter(x for x in answers if isinstance(x, str)))


class Initial(Toy):
    fields = {"predicted_label": "label", "confidence": "number"}  # noqa: RUF012

    def answer(self, text):
        return text[:1] or None


class Length(Toy):
    fields = {"predicted_score": "score"}  # noqa: RUF012

    def answer(self, text):
        return float(len(text))


class Counts(Toy):
    fields = {"embedding": VectorKind(2)}  # noqa: RUF012

    def answer(self, text):
        return [text.count("a") / 4, text.count(" ") / 4]


@dataclass
class Finder(Toy):
    pattern: str = r"[A-Z][a-z]+( [A-Z][a-z]+)*"
    label: str = "NAME"
    fields = {"predicted_spans": "spans"}  # noqa: RUF012

    def answer(self, text):
        return [
            {
                "start": found.start(),
                "end": found.end(),
                "label": self.label,
                "text": found[0],
                "confidence": 1.0,
            }
            for found in re.finditer(self.pattern, text)
        ]


class LastWords(Toy):
    roles = (PASSAGE, QUESTION)
    fields = {"predicted_answer": "label", "confidence": "number"}  # noqa: RUF012

    def answer(self, pair):
        return " ".join(pair[0].split()[-2:]) or None


def toy(annotator):
    return Model(annotator, type(annotator).__name__, partial(str, "words"))
