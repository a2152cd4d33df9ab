"""Writing answers, token by token, for as many prompts as come, in a batch that is kept full."""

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
_COLDEST = 1e-6  # A temperature at which only the best token, or a tie, has any weight.


@dataclass
class Draft:
    """A prompt, and as much of its answer as has been written."""

    number: int
    prompt: np.ndarray
    margin: float | None = None  # It abstains if the lead is greater. None never does.
    ids: list[int] = field(default_factory=list)  # No special token is among them.
    lead: float = 0.0  # Of <|unknown|> over the best token that is allowed, at the first step.
    stopped: bool = False  # By itself: with the end token, or by abstaining.
    abstained: bool = False
    finished: bool = False  # A caller may set it between steps, which frees the slot.
    seed: int | None = None  # In the place of the batch's.
    allowed: Callable[[list[int]], list[int]] | None = None  # The only tokens that may follow these.


def write(
    model: LanguageModel, packed: PackedModel, drafts: Iterable[Draft], sampling: Sampling, slots: int
) -> Iterator[list[Draft]]:
    """Yield, after each step, the drafts that it advanced. Wrong settings are refused at the call."""
    return _steps(Decoder(packed, slots), iter(drafts), _vocabulary_ban(model, sampling), sampling, slots)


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
    decoder: Decoder, waiting: Iterator[Draft], ban_V: np.ndarray, sampling: Sampling, slots: int
) -> Iterator[list[Draft]]:
    writers, filters = list[_Writer](), _filters(sampling, len(ban_V))
    while True:
        # Waiting until an eighth of the slots are free lets short prompts share a forward pass.
        if slots - len(writers) >= slots / 8 and (new := list(islice(waiting, slots - len(writers)))):
            free_N = np.setdiff1d(np.arange(slots), [writer.slot for writer in writers])[: len(new)]
            decoder.begin(free_N, [draft.prompt[:-1] for draft in new])
            writers += [_Writer(draft, slot, sampling) for draft, slot in zip(new, free_N, strict=True)]
        if not writers:
            return
        slot_B, last_B = np.array([(writer.slot, writer.last) for writer in writers]).T
        logits_BV = decoder.step(slot_B, last_B)
        for writer, logits_V in zip(writers, logits_BV, strict=True):
            writer.look(logits_V, ban_V)
        uniform_B = np.array([writer.rng.random() if sampling.heat else 0.0 for writer in writers])
        drawn_B = backend.current().draw(logits_BV, ban_V, uniform_B, filters)
        for writer, token in zip(writers, drawn_B.tolist(), strict=True):
            writer.take(token)
        yield [writer.draft for writer in writers]
        writers = [writer for writer in writers if not writer.draft.finished]


class _Writer:
    """What one draft needs while it holds a slot."""

    def __init__(self, draft: Draft, slot: int, sampling: Sampling) -> None:
        self.draft, self.slot, self.last, self._sampling = draft, slot, draft.prompt[-1], sampling
        self._followers: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        self._banned = self._followers[()]  # What has followed the answer's ending before.

    @cached_property
    def rng(self) -> np.random.Generator:
        """Seeded by the prompt itself, so that neither its place in a list nor its batch mates matter."""
        digest = hashlib.sha256(self.draft.prompt.astype("<i4").tobytes()).digest()
        seed = self._sampling.seed if self.draft.seed is None else self.draft.seed
        return np.random.default_rng([seed, int.from_bytes(digest[:16])])

    def look(self, logits_V: np.ndarray, ban_V: np.ndarray) -> None:
        """Decide at the first step whether to abstain, and at later ones ban what would repeat."""
        draft = self.draft
        if not draft.ids:
            draft.lead = float(logits_V[UNKNOWN] - (logits_V + ban_V).max())
            draft.abstained = draft.margin is not None and draft.lead > draft.margin
        elif self._banned:
            logits_V[self._banned] = -np.inf
        if draft.allowed:
            logits_V[~np.isin(np.arange(len(logits_V)), draft.allowed(draft.ids))] = -np.inf

    def take(self, token: int) -> None:
        draft, self.last = self.draft, token
        draft.stopped = draft.abstained or token == END
        if not draft.stopped:
            draft.ids.append(token)
            if run := self._sampling.no_repeat:
                self._banned.append(token)
                self._banned = self._followers[tuple(draft.ids[max(0, len(draft.ids) + 1 - run) :])]
        draft.finished = draft.stopped or len(draft.ids) == self._sampling.max_tokens


def _filters(sampling: Sampling, V: int) -> Filters:
    if sampling.heat <= _COLDEST:
        return Filters(_COLDEST, 1, 1.0, 0.0)
    top_p = 1 if sampling.top_p is None else sampling.top_p
    return Filters(sampling.heat, int(min(sampling.top_k or V, V)), float(top_p), float(sampling.min_p or 0))
