"""Text from a language model: answers from one that was taught to chat, and continuations from any other."""

import codecs
from collections.abc import Iterator, Sequence
from typing import Any, Self, overload

import numpy as np

from amxsmall.errors import DataError, UsageError
from amxsmall.kernels import backend
from amxsmall.model import folder
from amxsmall.model.decoding import PackedModel, check_decodable
from amxsmall.model.generation import Draft, write
from amxsmall.model.language import TASK, LanguageModel
from amxsmall.model.sampling import Sampling
from amxsmall.tasks.answer_scores import answer_scores
from amxsmall.tasks.answers import checked_answers
from amxsmall.tasks.columns import as_list, as_questions
from amxsmall.tasks.generation_scores import Completion, generation_scores
from amxsmall.text import chat
from amxsmall.text.bpe import BytePairTokenizer

BATCH_SIZE = 64
ANSWER_TOKENS = 32  # For scoring answers from a passage, which are a few words.
_ENCODED_AT_ONCE = 256


class Generator:
    """Every method takes the fields of `Sampling` as keywords. A blank context is the same as none."""

    task = TASK

    def __init__(
        self, model: LanguageModel, *, precision: str = "int8", batch_size: int = BATCH_SIZE
    ) -> None:
        if not isinstance(model, LanguageModel):
            raise UsageError("a Generator takes a LanguageModel. To open a folder, call amxsmall.load.")
        check_decodable(model.config)
        self.model, self.precision, self.batch_size = model, precision, batch_size
        self._packed: dict[tuple[str, str], PackedModel] = {}

    @classmethod
    def from_stored(cls, stored: folder.Stored) -> Self:
        return cls(LanguageModel.from_stored(stored))

    def save(self, path: folder.Location) -> None:
        folder.save(self.model.stored(), path)

    def __getstate__(self) -> dict[str, Any]:
        """Packed weights suit one processor, so whoever unpickles packs their own."""
        return vars(self) | {"_packed": {}}

    @overload
    def generate(self, prompts: str, context: str | None = None, **settings: Any) -> str | None: ...

    @overload
    def generate(self, prompts: Sequence[str], context: Any = None, **settings: Any) -> list[str | None]: ...

    def generate(self, prompts: Any, context: Any = None, **settings: Any) -> Any:
        """The answer to one prompt, or a list for many. None abstains. `context` is shared, or one each."""
        one = isinstance(prompts, str)
        answers = [done.answer for done in self.complete([prompts] if one else prompts, context, **settings)]
        return answers[0] if one else answers

    def complete(
        self, prompts: Sequence[str], context: Any = None, *, abstain: bool = True, **settings: Any
    ) -> list[Completion]:
        """All that is known of each answer. Without `abstain` every prompt gets its best answer, and the
        leads then tell what any margin would have done."""
        done = {
            draft.number: self._completion(draft)
            for drafts in self._write(prompts, context, abstain, settings)
            for draft in drafts
            if draft.finished
        }
        return [done[number] for number in range(len(done))]

    def stream(
        self, prompt: str, context: str | None = None, *, abstain: bool = True, **settings: Any
    ) -> "Stream":
        """The answer in pieces as it is written. An abstention has none."""
        return Stream(self, self._write([prompt], context, abstain, settings))

    def evaluate(self, rows: Any, answers: Any, **settings: Any) -> dict[str, Any]:
        """What `amxsmall eval --json` prints: SQuAD's scores for (context, question) rows, and two rates."""
        pairs, answers = as_questions(rows), as_list(answers, "answers")
        if len(pairs) != len(answers) or not pairs:
            raise DataError(f"There are {len(pairs)} questions and {len(answers)} rows of answers.")
        true = [[one.text for one in checked_answers(x, f"answers[{row}]")] for row, x in enumerate(answers)]
        contexts, prompts = zip(*pairs, strict=True)
        settings.setdefault("max_tokens", ANSWER_TOKENS)
        done, given = self.attempts(prompts, contexts, **settings)
        return answer_scores(given, true) | generation_scores(done)

    def attempts(
        self, prompts: Sequence[str], context: Any = None, **settings: Any
    ) -> tuple[list[Completion], list[str | None]]:
        """What it writes when it may not abstain, and what `generate` gives, from one pass.

        Stopping and looping are judged on the first, so that abstaining can neither hide a loop nor be one.
        """
        done = self.complete(prompts, context, abstain=False, **settings)
        margins = (self._margin(passage) for _, passage in self._checked(prompts, context))
        pairs = zip(done, margins, strict=True)
        return done, [None if margin is not None and one.lead > margin else one.text for one, margin in pairs]

    def _margin(self, passage: str) -> float | None:
        return self.model.abstention_margin if self.model.chat and passage.strip() else None

    def _write(
        self, prompts: Any, context: Any, abstain: bool, settings: dict[str, Any]
    ) -> Iterator[list[Draft]]:
        sampling, rows = Sampling.named(settings), self._checked(prompts, context)
        if not isinstance(self.batch_size, int) or self.batch_size < 1:
            raise UsageError(f"batch_size must be a whole number from 1 up, not {self.batch_size!r}")
        key = backend.current().name, self.precision
        if key not in self._packed:
            self._packed[key] = PackedModel.pack(self.model.config, self.model.weights, self.precision)
        drafts, slots = self._drafts(rows, abstain), max(1, min(self.batch_size, len(rows)))
        return write(self.model, self._packed[key], drafts, sampling, slots)

    def _checked(self, prompts: Any, context: Any) -> list[tuple[str, str]]:
        prompts = as_list(prompts, "prompts")
        shared = context is None or isinstance(context, str)
        contexts = [context] * len(prompts) if shared else as_list(context, "context")
        if len(contexts) != len(prompts):
            raise DataError(f"There are {len(prompts)} prompts but {len(contexts)} contexts.")
        rows = list(zip(prompts, ("" if passage is None else passage for passage in contexts), strict=True))
        for number, (prompt, passage) in enumerate(rows):
            for name, text in ("prompts", prompt), ("context", passage):
                if not isinstance(text, str):
                    raise DataError(f"{name}[{number}] is {text!r:.40}, not a string.")
            if self.model.chat and not prompt.strip():
                place = f"prompts[{number}]" if len(rows) > 1 else "the prompt"
                raise DataError(
                    f"{place} is empty. This model answers, so give it a question or an instruction."
                )
        return rows

    def _drafts(self, rows: list[tuple[str, str]], abstain: bool) -> Iterator[Draft]:
        model, tokenizer = self.model, self.model.tokenizer
        for first in range(0, len(rows), _ENCODED_AT_ONCE):
            texts = [chat.with_passage(*row) for row in rows[first : first + _ENCODED_AT_ONCE]]
            encoded = chat.prompt_ids(tokenizer, texts) if model.chat else _plain_ids(tokenizer, texts)
            for number, ids in enumerate(encoded, first):
                yield Draft(number, ids, self._margin(rows[number][1]) if abstain else None)

    def _completion(self, draft: Draft) -> Completion:
        text = self.model.tokenizer.spelling(draft.ids).decode("utf-8", "replace")
        text = text.lstrip() if self.model.chat else text  # The template puts a blank before an answer.
        return Completion(
            tuple(draft.ids), text, draft.stopped, draft.abstained, draft.lead, len(draft.prompt)
        )


class Stream:
    """Pieces of text that join up to what `generate` returns. `completion` is set when they have run out."""

    def __init__(self, generator: Generator, steps: Iterator[list[Draft]]) -> None:
        self.completion: Completion | None = None
        self._pieces = self._spell(generator, steps)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._pieces)

    def _spell(self, generator: Generator, steps: Iterator[list[Draft]]) -> Iterator[str]:
        # It holds back the bytes of a character until a token completes it.
        decoder, trimming = codecs.getincrementaldecoder("utf-8")("replace"), generator.model.chat
        for (draft,) in steps:
            data = b"" if draft.stopped else generator.model.tokenizer.spelling(draft.ids[-1:])
            piece = decoder.decode(data, final=draft.finished)
            if piece := piece.lstrip() if trimming else piece:
                trimming = False
                yield piece
        self.completion = generator._completion(draft)


def _plain_ids(tokenizer: BytePairTokenizer, texts: Sequence[str]) -> list[np.ndarray]:
    tokens = tokenizer.encode(texts)
    return [np.append(tokenizer.start_id, ids) for ids in np.split(tokens.ids, tokens.bounds[1:-1])]
