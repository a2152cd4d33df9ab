"""Question rows, for whatever answers them: an Answerer, a Generator or a round of post-training."""

from collections.abc import Sequence
from typing import NamedTuple

from amxsmall.tasks.asking import ANSWERING
from amxsmall.tasks.examples import Fields, read_examples
from amxsmall.text.rows.options import ReadOptions


class Question(NamedTuple):
    context: str
    question: str
    answers: tuple[str, ...]  # Alternatives. There are none if the context does not hold the answer.


def read_questions(
    files: Sequence[str], options: ReadOptions | None = None, named: Fields | None = None
) -> list[Question]:
    """Fields that are not `named` are found by their usual names."""
    examples = read_examples(files, options or ReadOptions(), named or Fields(), Fields(), ANSWERING)
    return [
        Question(context, question, tuple(answer.text for answer in answers))
        for (context, question), answers in zip(examples.texts, examples.answers, strict=True)
    ]
