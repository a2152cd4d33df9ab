"""Text generation with continuous batching: a waiting prompt takes the slot of one that has finished."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.kernels import backend
from amxsmall.kernels.drawing import Filters
from amxsmall.model.decoding import Decoder, PackedModel
from amxsmall.model.language import LanguageModel
from amxsmall.model.sampling import Sampling
from amxsmall.text.bpe import BytePairTokenizer

START, UNKNOWN, END = BytePairTokenizer.start_id, BytePairTokenizer.unknown_id, BytePairTokenizer.end_id
_GREEDY = 1e-6  # A temperature at which only the best token, or a tie, has any weight.


@dataclass
class PartialOutput:
    """A prompt, and as much of its answer as has been written."""

    number: int
    prompt: np.ndarray
    margin: float | None = None  # It abstains if `lead` is above this. With None it never does.
    ids: list[int] = field(default_factory=list)  # No special token is among them.
    lead: float = 0.0  # Of <|unknown|> over the best token that is allowed, at the first step.
    stopped: bool = False  # By itself: with the end token, or by abstaining.
    abstained: bool = False
    finished: bool = False  # A caller may set it between steps, which frees the slot.
    seed: int | None = None  # Overrides that of the Sampling.
    allowed: Callable[[list[int]], list[int]] | None = None  # Constrained decoding: what may follow.


def decode_steps(
    model: LanguageModel,
    packed: PackedModel,
    outputs: Iterable[PartialOutput],
    sampling: Sampling,
    slots: int,
) -> Iterator[list[PartialOutput]]:
    """Yield, after each step, the outputs that it advanced. Wrong settings are refused at the call."""
    return _steps(Decoder(packed, slots), iter(outputs), _vocabulary_ban(model, sampling), sampling, slots)


def _vocabulary_ban(model: LanguageModel, sampling: Sampling) -> np.ndarray:
    """What is added to the logits: 0, or minus infinity."""
    least = model.min_token_count if sampling.min_token_count is None else sampling.min_token_count
    allowed_V = model.allowed_tokens(least)
    if not np.delete(allowed_V, END).any():
        most = np.delete(model.token_counts, [START, UNKNOWN, END]).max()
        raise UsageError(
            f"a min_token_count of {least:,} bans every token: training saw none more than {most:,} times. "
            "Lower it; 0 bans none."
        )
    return np.where(allowed_V, 0, -np.inf).astype(np.float32)


def _steps(
    decoder: Decoder, waiting: Iterator[PartialOutput], ban_V: np.ndarray, sampling: Sampling, slots: int
) -> Iterator[list[PartialOutput]]:
    running, filters = list[_Sequence](), _filters(sampling, len(ban_V))
    while True:
        # Waiting until an eighth of the slots are free lets short prompts share a forward pass.
        if slots - len(running) >= slots / 8 and (new := list(islice(waiting, slots - len(running)))):
            free_N = np.setdiff1d(np.arange(slots), [one.slot for one in running])[: len(new)]
            decoder.begin(free_N, [output.prompt[:-1] for output in new])
            running += [_Sequence(output, slot, sampling) for output, slot in zip(new, free_N, strict=True)]
        if not running:
            return
        slot_B, last_B = np.array([(one.slot, one.last) for one in running]).T
        logits_BV = decoder.step(slot_B, last_B)
        for one, logits_V in zip(running, logits_BV, strict=True):
            one.process_logits(logits_V, ban_V)
        uniform_B = np.array([one.rng.random() if sampling.effective_temperature else 0.0 for one in running])
        drawn_B = backend.current().draw(logits_BV, ban_V, uniform_B, filters)
        for one, token in zip(running, drawn_B.tolist(), strict=True):
            one.append(token)
        yield [one.output for one in running]
        running = [one for one in running if not one.output.finished]


class _Sequence:
    """What one output needs while it holds a slot."""

    def __init__(self, output: PartialOutput, slot: int, sampling: Sampling) -> None:
        self.output, self.slot, self.last, self._sampling = (output, slot, output.prompt[-1], sampling)
        self._followers: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        self._banned = self._followers[()]  # The tokens that would repeat an n-gram.

    @cached_property
    def rng(self) -> np.random.Generator:
        """Seeded by the prompt itself, so that neither its place in a list nor its batch mates matter."""
        digest = hashlib.sha256(self.output.prompt.astype("<i4").tobytes()).digest()
        seed = self._sampling.seed if self.output.seed is None else self.output.seed
        return np.random.default_rng([seed, int.from_bytes(digest[:16])])

    def process_logits(self, logits_V: np.ndarray, ban_V: np.ndarray) -> None:
        """Decide at the first step whether to abstain, and at later ones ban what would repeat."""
        output = self.output
        if not output.ids:
            output.lead = float(logits_V[UNKNOWN] - (logits_V + ban_V).max())
            output.abstained = output.margin is not None and output.lead > output.margin
        elif self._banned:
            logits_V[self._banned] = -np.inf
        if output.allowed:
            logits_V[~np.isin(np.arange(len(logits_V)), output.allowed(output.ids))] = -np.inf

    def append(self, token: int) -> None:
        output, self.last = self.output, token
        output.stopped = output.abstained or token == END
        if not output.stopped:
            output.ids.append(token)
            if run := self._sampling.no_repeat:
                self._banned.append(token)
                self._banned = self._followers[tuple(output.ids[max(0, len(output.ids) + 1 - run) :])]
        output.finished = output.stopped or len(output.ids) == self._sampling.max_tokens


def _filters(sampling: Sampling, V: int) -> Filters:
    temperature, top_k = sampling.effective_temperature, min(sampling.top_k or V, V)
    if temperature <= _GREEDY:
        return Filters(_GREEDY, 1, 1.0, 0.0)
    top_p = 1 if sampling.top_p is None else sampling.top_p
    return Filters(temperature, top_k, float(top_p), float(sampling.min_p or 0))
