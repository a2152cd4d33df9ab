"""A source as a language model's recipe states it, and which of its rows are held out."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from amxsmall.lab.probe_tasks import PROBES, Probe
from amxsmall.recipes.mix.conversations import Turn, conversations_in
from amxsmall.recipes.sources import Source
from amxsmall.text.chat import with_passage

HELD_OUT_ONE_IN = 64


@dataclass(frozen=True, kw_only=True)
class WeightedSource(Source):
    """Either files or a probe task."""

    path: str = ""
    probe: Probe | None = None
    use: Literal["text", "cloze", "chat", "loops"] = "text"
    weight: float = 1.0  # Its share of the tokens, against the weights of the others.
    answer_weight: float = 1.0  # In the loss, an answer's token counts as so many tokens of text.
    # These two apply to chat rows.
    unanswerable: bool = True  # False leaves out the questions that have no answer.
    answer_characters: int | None = None  # Longer answers end after the last whole sentence that fits.

    def __post_init__(self) -> None:
        if bool(self.path) == bool(self.probe):
            raise ValueError("a source needs either path or probe")
        if not self.is_chat and (self.answer_characters or not self.unanswerable):
            raise ValueError('unanswerable and answer_characters apply only with use = "chat"')
        if self.probe and (self.text or self.use in ("cloze", "loops")):
            raise ValueError("text and use describe a path, and a probe has none")
        if self.is_chat and self.text:
            raise ValueError('text applies only with use = "text" or "cloze"')

    @property
    def is_chat(self) -> bool:
        return bool(self.path) and self.use in ("chat", "loops")

    @property
    def name(self) -> str:
        """Its key in logs and histories. Two ways to read one path have different names."""
        ways = {
            self.use: self.use in ("cloze", "loops") or self.path in PROBES,
            f"field {self.text}": self.text,
            "answerable": not self.unanswerable,
            f"{self.answer_characters} characters": self.answer_characters,
        }
        shown = ", ".join(way for way, applies in ways.items() if applies)
        return self.probe or (f"{self.path} ({shown})" if shown else self.path)

    def texts(self, data: Path) -> Iterator[str]:
        """What a vocabulary is learnt from."""
        if not self.is_chat:
            return self.documents(data)
        turns = (turn for _, conversation in self.conversations(data) for turn in conversation)
        return (" ".join([with_passage(turn.prompt, turn.passage), *turn.answers[:1]]) for turn in turns)

    def conversations(self, data: Path) -> Iterator[tuple[bool, list[Turn]]]:
        """Each with whether it is held out, which goes by its passage, since many questions share one."""
        for turns in conversations_in(self.rows(data)):
            if self.unanswerable or turns[0].answers:
                yield is_held_out(turns[0].passage or turns[0].prompt), turns

    def held_out_turns(self, data: Path) -> Iterator[Turn]:
        return (turns[0] for held_out, turns in self.conversations(data) if held_out)


def is_held_out(text: str) -> bool:
    """By its content, so that a text which occurs twice, or in two sources, is on one side."""
    return zlib.crc32(text.encode()) % HELD_OUT_ONE_IN == 0
