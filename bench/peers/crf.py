"""CRFsuite's linear-chain CRF, on words, affixes, shapes and the neighbours to two places."""

import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import pycrfsuite
import timing
from sets import NOT_ENGLISH, Split

from peers.peer import Peer, Settings
from peers.words import WORD, Offsets, to_spans, to_tags

REACH = 2
ENGLISH_WORD = re.compile(r"\w+|\S")  # It keeps 7pm whole, which scored better on held-out rows.

Features = dict[str, float]


class Crf(Peer):
    """Every word has a bias feature, which is 1 in training and learns to favour the tag O.

    Tagging with a lower value trades precision for recall, as our extractor's threshold does.
    """

    packages = ("python-crfsuite",)
    tuning_seconds = 80
    needs_preparing = True
    _trained_on: tuple[Split, Settings] | None = None

    def recipe(self) -> Settings:
        return {"c1": 0.05, "c2": 0.01, "max_iterations": 80, "bias": 1.0}

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {"bias": (0.8, 0.6, 0.4, 0.2), "c1": (0.3, 0.01), "c2": (0.1, 0.001), "max_iterations": (200,)}

    def fit(self, train: Split, settings: Settings) -> None:
        settings = dict(settings)
        self._bias = settings.pop("bias")
        if self._trained_on and self._trained_on[0] is train and self._trained_on[1] == settings:
            return  # Trials of the bias share their model.
        trainer = pycrfsuite.Trainer(params=settings | {"feature.possible_transitions": True}, verbose=False)
        for text, spans in zip(*train, strict=True):
            offsets, features = self._describe(text, bias=1.0)
            trainer.append(features, to_tags(offsets, spans))
        with tempfile.NamedTemporaryFile() as file:
            trainer.train(file.name)
            self._open(Path(file.name))
        self._trained_on = train, settings

    def _open(self, path: Path) -> None:
        self._model, self._tagger = path.read_bytes(), pycrfsuite.Tagger()
        self._tagger.open_inmemory(self._model)

    def predict(self, texts: list[str]) -> list[Any]:
        described = (self._describe(text, self._bias) for text in texts)
        return [to_spans(offsets, self._tagger.tag(features)) for offsets, features in described]

    def save(self, folder: Path) -> None:
        (folder / "model.crf").write_bytes(self._model)
        (folder / "bias.json").write_text(json.dumps(self._bias))

    def load(self, folder: Path) -> None:
        self._open(folder / "model.crf")
        self._bias = json.loads((folder / "bias.json").read_text())

    def bare_calls(self, texts: list[str]) -> list[timing.Work]:
        sequences = [pycrfsuite.ItemSequence(self._describe(text, self._bias)[1]) for text in texts]
        return [lambda: list(map(self._tagger.tag, sequences))]

    def _describe(self, text: str, bias: float) -> tuple[Offsets, list[Features]]:
        """Each word's place and features."""
        matches = list((WORD if self.labelled.name in NOT_ENGLISH else ENGLISH_WORD).finditer(text))
        return [match.span() for match in matches], _features(text, matches, bias)


def _features(text: str, matches: list[re.Match[str]], bias: float) -> list[Features]:
    edge = [""] * REACH
    words = [*edge, *(match[0].lower() for match in matches), *edge]
    shapes = [*edge, *(_shape(match[0]) for match in matches), *edge]
    features = []
    for at, match in enumerate(matches, REACH):
        word, is_joined = words[at], match.start() > 0 and not text[match.start() - 1].isspace()
        names = (
            [f"w{step}={words[at + step]}" for step in range(-REACH, REACH + 1)]
            + [f"s{step}={shapes[at + step]}" for step in range(-REACH, REACH + 1)]
            + [f"begins={word[:size]}" for size in range(1, min(len(word), 5))]
            + [f"ends={word[-size:]}" for size in range(1, min(len(word), 5))]
            + [f"left={words[at - 1]} {word}", f"right={word} {words[at + 1]}", f"joined={is_joined}"]
        )
        features.append(dict.fromkeys(names, 1.0) | {"bias": bias})
    return features


@lru_cache(maxsize=1 << 16)
def _shape(word: str) -> str:
    """The shape of McCoy is AaAa, and that of 1850 is 0: a run keeps one of its kind."""
    kinds = "".join("A" if x.isupper() else "a" if x.isalpha() else "0" if x.isdigit() else x for x in word)
    return re.sub(r"(.)\1+", r"\1", kinds)
