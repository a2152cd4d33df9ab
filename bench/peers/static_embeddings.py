"""model2vec: static embeddings distilled from our teacher, then trained under model2vec's own head."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timing
from model2vec import StaticModel
from model2vec.inference import StaticModelPipeline
from sets import SCORING, Split

from peers.peer import Peer, Settings, teacher_of


class Model2Vec(Peer):
    packages = ("model2vec", "model2vec-rs")
    tuning_seconds = 30

    def recipe(self) -> Settings:
        """Its defaults."""
        return {"learning_rate": 1e-3, "token_dropout": 0.0, "n_layers": 1}

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {"token_dropout": (0.2,), "learning_rate": (3e-3, 3e-4), "n_layers": (0,)}

    def set_up(self) -> float:
        """Distilling serves every set, as the making of our own starting models does, so it is not timed."""
        teacher = teacher_of(self.labelled)
        folder = self.shared.parent / f"model2vec-{Path(teacher).name}"
        if not folder.exists():
            unfinished = folder.with_name(f"{folder.name}-unfinished")
            _distil(teacher).save_pretrained(unfinished)
            unfinished.rename(folder)
        self._static = StaticModel.from_pretrained(folder, max_length=None)
        return 0.0

    def fit(self, train: Split, settings: Settings) -> None:
        """It holds out a tenth of the rows, and stops early by them."""
        from model2vec.train import StaticModelForClassification, StaticModelForRegression

        (texts, answers), settings, static = train, dict(settings), self._static
        kind: Any = StaticModelForClassification
        if self.labelled.name in SCORING:
            kind, answers = StaticModelForRegression, [[x] for x in answers]
        # Adam never moves a token that no row has. Leaving those out saves most of each step.
        used = np.unique(static.rust_tokenizer.tokenize(texts, max_length=None)[0])
        row_of_token = np.zeros(len(static.embedding), np.int64)
        row_of_token[used] = np.arange(len(used))
        trimmed = StaticModel(
            static.embedding[used], static.tokenizer, token_mapping=row_of_token, max_length=None
        )
        trainable = kind.from_static_model(model=trimmed, n_layers=settings.pop("n_layers"))
        trained = trainable.fit(texts, answers, device="cpu", **settings).to_pipeline()
        vectors = static.embedding.copy()
        vectors[used] = trained.model.embedding
        whole = StaticModel(vectors, static.tokenizer, normalize=True, max_length=None)
        self._pipeline = StaticModelPipeline(whole, trained.head)

    def predict(self, texts: list[str]) -> list[Any]:
        return self._pipeline.predict(texts).ravel().tolist()

    def save(self, folder: Path) -> None:
        self._pipeline.save_pretrained(str(folder))

    def load(self, folder: Path) -> None:
        self._pipeline = StaticModelPipeline.from_pretrained(folder)

    def bare_calls(self, texts: list[str]) -> list[timing.Work]:
        return [partial(self._pipeline.predict, texts)]


def _distil(teacher: str) -> StaticModel:
    from model2vec.distill import distill_from_model
    from transformers import AutoTokenizer

    from peers.minilm_training import HAS_BF16, pretrained

    model = pretrained(teacher).bfloat16() if HAS_BF16 else pretrained(teacher)
    return distill_from_model(model, AutoTokenizer.from_pretrained(teacher), device="cpu")
