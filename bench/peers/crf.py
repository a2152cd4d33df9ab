"""CRFsuite's linear-chain CRF, on words, affixes, shapes and the neighbours to two places."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import pycrfsuite
import timing
from sets import Split

from peers.peer import Peer, Settings
from peers.words import WORD, Offsets, to_spans, to_tags

REACH = 2


class Crf(Peer):
    packages = ("python-crfsuite",)
    tuning_seconds = 30
    needs_preparing = True

    def recipe(self) -> Settings:
        return {"c1": 0.05, "c2": 0.01, "max_iterations": 80, "feature.possible_transitions": True}

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {"c1": (0.3, 0.01), "c2": (0.1, 0.001), "max_iterations": (200,)}

    def fit(self, train: Split, settings: Settings) -> None:
        trainer = pycrfsuite.Trainer(params=settings, verbose=False)
        for text, spans in zip(*train, strict=True):
            offsets, features = _describe(text)
            trainer.append(features, to_tags(offsets, spans))
        with tempfile.TemporaryDirectory() as scratch:
            trainer.train(str(Path(scratch, "model.crf")))
            self.load(Path(scratch))

    def predict(self, texts: list[str]) -> list[Any]:
        return [to_spans(offsets, self._tagger.tag(features)) for offsets, features in map(_describe, texts)]

    def save(self, folder: Path) -> None:
        (folder / "model.crf").write_bytes(self._model)

    def load(self, folder: Path) -> None:
        self._model, self._tagger = (folder / "model.crf").read_bytes(), pycrfsuite.Tagger()
        self._tagger.open_inmemory(self._model)

    def bare_calls(self, texts: list[str]) -> list[timing.Work]:
        sequences = [pycrfsuite.ItemSequence(_describe(text)[1]) for text in texts]
        return [lambda: list(map(self._tagger.tag, sequences))]


def _describe(text: str) -> tuple[Offsets, list[list[str]]]:
    """Each word's place and features."""
    matches, edge = list(WORD.finditer(text)), [""] * REACH
    words = [*edge, *(match[0].lower() for match in matches), *edge]
    shapes = [*edge, *(_shape(match[0]) for match in matches), *edge]
    features = []
    for at, match in enumerate(matches, REACH):
        word, is_joined = words[at], match.start() > 0 and not text[match.start() - 1].isspace()
        features.append(
            [f"w{step}={words[at + step]}" for step in range(-REACH, REACH + 1)]
            + [f"s{step}={shapes[at + step]}" for step in range(-REACH, REACH + 1)]
            + [f"begins={word[:size]}" for size in range(1, min(len(word), 5))]
            + [f"ends={word[-size:]}" for size in range(1, min(len(word), 5))]
            + [f"left={words[at - 1]} {word}", f"right={word} {words[at + 1]}", f"joined={is_joined}"]
        )
    return [match.span() for match in matches], features


@lru_cache(maxsize=1 << 16)
def _shape(word: str) -> str:
    """The shape of McCoy is AaAaa, and that of 1850 is 00: a run keeps two of its kind."""
    kinds = "".join("A" if x.isupper() else "a" if x.isalpha() else "0" if x.isdigit() else x for x in word)
    return re.sub(r"(.)\1+", r"\1\1", kinds)
