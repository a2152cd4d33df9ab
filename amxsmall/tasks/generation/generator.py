"""Text from a language model: answers from one that was taught to chat, and continuations from any other."""

import codecs
from collections.abc import Iterator, Sequence
from typing import Any, Self, overload

from amxsmall.checks import COUNT, check
from amxsmall.errors import DataError, UsageError
from amxsmall.kernels import backend
from amxsmall.model import folder
from amxsmall.model.decoding import PackedModel, check_decodable
from amxsmall.model.generation import PartialOutput, decode_steps
from amxsmall.model.language import TASK, LanguageModel
from amxsmall.model.sampling import Sampling
from amxsmall.tasks.answering.answers import as_examples
from amxsmall.tasks.answering.scores import scores_with_intervals
from amxsmall.tasks.generation.scores import Completion, with_generation_scores
from amxsmall.tasks.shared.arguments import as_list
from amxsmall.tasks.shared.row_weights import weighted_rows
from amxsmall.text import chat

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

    def save(self, path: folder.Location) -> None:
        folder.save(self.model.stored(), path)

    def __getstate__(self) -> dict[str, Any]:
        """Packed weights suit one processor, so whoever unpickles packs their own."""
        return vars(self) | {"_packed": {}}

    @overload
    def generate(
        self, prompts: str, context: str | None = None, *, abstain: bool = True, **settings: Any
    ) -> str | None: ...

    @overload
    def generate(
        self, prompts: Sequence[str], context: Any = None, *, abstain: bool = True, **settings: Any
    ) -> list[str | None]: ...

    def generate(self, prompts: Any, context: Any = None, *, abstain: bool = True, **settings: Any) -> Any:
        """The answer to one prompt, or a list for many. None abstains. `context` is shared, or one each."""
        one = isinstance(prompts, str)
        done = self.complete([prompts] if one else prompts, context, abstain=abstain, **settings)
        return done[0].answer if one else [completion.answer for completion in done]

    def complete(
        self, prompts: Sequence[str], context: Any = None, *, abstain: bool = True, **settings: Any
    ) -> list[Completion]:
        """All that is known of each answer. Without `abstain` every prompt gets its best answer, and the
        leads then tell what any margin would have done."""
        done = {
            output.number: _completion(self.model, output)
            for outputs in self._decode(prompts, context, abstain, settings)
            for output in outputs
            if output.finished
        }
        return [done[number] for number in range(len(done))]

    def stream(
        self, prompt: str, context: str | None = None, *, abstain: bool = True, **settings: Any
    ) -> "Stream":
        """The answer in pieces as it is written. An abstention has none."""
        return Stream(self.model, self._decode([prompt], context, abstain, settings))

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None, **settings: Any) -> dict[str, Any]:
        """What `amxsmall eval --json` prints: SQuAD's scores for (context, question) rows, and two rates."""
        weight_N, X, y = weighted_rows(sample_weight, X, y)
        pairs, answers = as_examples(X, y)
        passages, prompts = zip(*pairs, strict=True)
        settings.setdefault("max_tokens", ANSWER_TOKENS)
        done, given = attempts(self, prompts, passages, **settings)
        return with_generation_scores(scores_with_intervals(given, answers, weight_N), done, weight_N)

    def _decode(
        self, prompts: Any, context: Any, abstain: bool, settings: dict[str, Any]
    ) -> Iterator[list[PartialOutput]]:
        sampling, rows = Sampling.named(settings), _checked(self.model, prompts, context)
        check("batch_size", self.batch_size, COUNT)
        key = backend.current().name, self.precision
        if key not in self._packed:
            self._packed[key] = PackedModel.pack(self.model.config, self.model.weights, self.precision)
        outputs, slots = (_outputs(self.model, rows, abstain), max(1, min(int(self.batch_size), len(rows))))
        return decode_steps(self.model, self._packed[key], outputs, sampling, slots)


class Stream:
    """Pieces of text that join up to what `generate` returns. `completion` is set when they have run out."""

    def __init__(self, model: LanguageModel, steps: Iterator[list[PartialOutput]]) -> None:
        self.completion: Completion | None = None
        self._pieces = self._spell(model, steps)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._pieces)

    def _spell(self, model: LanguageModel, steps: Iterator[list[PartialOutput]]) -> Iterator[str]:
        # It holds back the bytes of a character until a token completes it.
        decoder, trimming = codecs.getincrementaldecoder("utf-8")("replace"), model.chat
        for (output,) in steps:
            data = b"" if output.stopped else model.tokenizer.spelling(output.ids[-1:])
            piece = decoder.decode(data, final=output.finished)
            if piece := piece.lstrip() if trimming else piece:
                trimming = False
                yield piece
        self.completion = _completion(model, output)


def attempts(
    generator: Generator, prompts: Sequence[str], passages: Sequence[str], **settings: Any
) -> tuple[list[Completion], list[str | None]]:
    """What the model writes when it may not abstain, and what `generate` gives, from one pass.

    Stopping and looping are judged on the first, so that abstaining can neither hide a loop nor be one.
    """
    done, given = generator.complete(prompts, passages, abstain=False, **settings), []
    for completion, passage in zip(done, passages, strict=True):
        margin = _margin(generator.model, passage)
        given.append(None if margin is not None and completion.lead > margin else completion.text)
    return done, given


def _checked(model: LanguageModel, prompts: Any, context: Any) -> list[tuple[str, str]]:
    """Each prompt with its passage, which may be empty."""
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
        if model.chat and not prompt.strip():
            place = f"prompts[{number}]" if len(rows) > 1 else "the prompt"
            raise DataError(f"{place} is empty. This model answers, so give it a question or an instruction.")
    return rows


def _outputs(model: LanguageModel, rows: list[tuple[str, str]], abstain: bool) -> Iterator[PartialOutput]:
    encode = chat.prompt_ids if model.chat else chat.plain_ids
    for first in range(0, len(rows), _ENCODED_AT_ONCE):
        texts = [chat.with_passage(*row) for row in rows[first : first + _ENCODED_AT_ONCE]]
        for number, ids in enumerate(encode(model.tokenizer, texts), first):
            _, passage = rows[number]
            yield PartialOutput(number, ids, _margin(model, passage) if abstain else None)


def _margin(model: LanguageModel, passage: str) -> float | None:
    return model.abstention_margin if model.chat and passage.strip() else None


def _completion(model: LanguageModel, output: PartialOutput) -> Completion:
    text = model.tokenizer.decode(output.ids)
    text = text.lstrip() if model.chat else text  # The template puts a blank before an answer.
    return Completion(
        tuple(output.ids), text, output.stopped, output.abstained, output.lead, len(output.prompt)
    )
