"""fastText's supervised classifier."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import fasttext
import numpy as np
import timing
from sets import Split

from peers.peer import Diverged, Peer, Settings
from peers.words import WORD

# Each thread initialises a tenth of the weights, so with fewer, some would keep what the memory held.
THREADS = 11
BUCKETS = 1_000_000


class FastText(Peer):
    """Its widths are 32 and 64, since fastText has a faster sum for a few powers of two."""

    packages = ("fasttext",)
    tuning_seconds = 40
    needs_preparing = True

    def recipe(self) -> Settings:
        # Subwords help short rows. On documents they cost minutes and accuracy.
        ngrams = {"wordNgrams": 1, "maxn": 0} if self.labelled.has_documents else {"wordNgrams": 2, "maxn": 5}
        return {"lr": 1.0, "epoch": 50, "dim": 32, "loss": "softmax", "punctuation": False} | ngrams

    def choices(self) -> Mapping[str, Sequence[Any]]:
        if self.labelled.has_documents:
            return {"loss": ("ova",), "lr": (2.0, 0.5), "wordNgrams": (2,), "epoch": (100,)}
        return {
            "loss": ("ova",),
            "lr": (0.3, 0.1),
            "maxn": (0,),
            "epoch": (15, 100),
            "wordNgrams": (1, 3),
            "dim": (64,),
            "punctuation": (True,),
        }

    def fit(self, train: Split, settings: Settings) -> None:
        (texts, labels), settings = train, dict(settings)
        self._names, self._punctuation = sorted(set(labels)), settings.pop("punctuation")
        numbers = {name: number for number, name in enumerate(self._names)}
        settings |= {"minn": 2 if settings["maxn"] else 0, "bucket": BUCKETS, "thread": THREADS, "verbose": 0}
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file, _one_core():
            for row in np.random.default_rng(0).permutation(len(texts)):
                file.write(f"__label__{numbers[labels[row]]} {self._line(texts[row])}")
            file.flush()
            try:
                self._model = fasttext.train_supervised(file.name, **settings)
            except RuntimeError as error:  # "Encountered NaN."
                raise Diverged from error

    def _line(self, text: str) -> str:
        words = WORD.findall(text.lower())
        return " ".join(words if self._punctuation else (x for x in words if x[0].isalnum())) + "\n"

    def predict(self, texts: list[str]) -> list[Any]:
        found = self._predict_each(list(map(self._line, texts)))
        return [self._names[int(best[0][1].removeprefix("__label__"))] for best in found]

    def _predict_each(self, lines: list[str]) -> list[Any]:
        """Straight to the compiled function, past the Python wrapper."""
        predict = self._model.f.predict
        return [predict(line, 1, 0.0, "strict") for line in lines]

    def save(self, folder: Path) -> None:
        self._model.save_model(str(folder / "model.bin"))
        np.savez(folder / "text.npz", names=self._names, punctuation=self._punctuation)

    def load(self, folder: Path) -> None:
        self._model, text = fasttext.load_model(str(folder / "model.bin")), np.load(folder / "text.npz")
        self._names, self._punctuation = text["names"].tolist(), bool(text["punctuation"])

    def bare_calls(self, texts: list[str]) -> list[timing.Work]:
        lines = list(map(self._line, texts))
        return [
            partial(self._predict_each, lines),
            partial(self._model.f.multilinePredict, lines, 1, 0.0, "strict"),
        ]


class FastTextOfWords(FastText):
    """At its fastest: no pairs of words and no subwords."""

    tuning_seconds = 10

    def recipe(self) -> Settings:
        return super().recipe() | {"wordNgrams": 1, "maxn": 0}

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {"loss": ("ova",), "lr": (0.3, 0.1), "epoch": (15,)}


@contextmanager
def _one_core() -> Iterator[None]:
    """Threads that share weights across cores stall each other, which would count as training time."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
