"""Calling an encoder from Python."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from amxsmall.errors import DataError, UsageError
from amxsmall.model import folder
from amxsmall.tasks.classification.labels import label_sets
from amxsmall.tasks.embedding.predictor import VectorPredictor
from amxsmall.tasks.shared.annotation import described_labels
from amxsmall.tasks.shared.arguments import as_answers, as_texts
from amxsmall.tasks.shared.estimator import Estimator
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.row_weights import weighted_rows

PREVIEWED = 100


@dataclass(kw_only=True, eq=False, repr=False)
class Embedder(Estimator[VectorPredictor]):
    """Gives each text a unit vector, or the nearest of some `labels`. See docs/embeddings.md."""

    task = folder.ENCODER
    _predictor_type = VectorPredictor

    start: folder.Location = "base"
    precision: str = "int8"
    labels: Any = None  # Names, or {name: description}.

    _opened: folder.Location | None = field(default=None, init=False)  # The `start` that `_predictor` is of.

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """It learns nothing. Pipelines call it."""
        self._check_settings()
        self._fitted()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """A row of float32 for each text. The dot product of two rows is their cosine."""
        return self._fitted().vectors(self._previewed(X), self.precision)[0]

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit().transform(X)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        if self.labels is None:
            raise AttributeError("this Embedder has no labels")
        return self._fitted().labels(self._options()).array

    def predict(self, X: Any) -> np.ndarray:
        p_NC = self.predict_proba(X)
        return self.classes_[p_NC.argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A row for each text, and a column for each of `classes_`. They are not calibrated."""
        if self.labels is None:
            raise UsageError('to predict, an Embedder needs labels, as in labels=["sport", "politics"].')
        return self._fitted().chances(self._previewed(X), self._options())[0]

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> Scores:
        """What `amxsmall eval --json` prints. Without `labels`, it chooses among the names in y."""
        weight_N, X, y = weighted_rows(sample_weight, X, y)
        texts, options = as_texts(X), self._options()
        answers = as_answers(y, "labels", texts)
        if not options.labels:
            options = replace(options, labels=_names_in(answers))
        labels = self._fitted().labels(options)
        return self._fitted().evaluate(texts, labels.sets(answers, False), options, weight_N)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is right."""
        return self.evaluate(X, y, sample_weight)["accuracy"]

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.requires_fit = False, False
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    def _fitted(self) -> VectorPredictor:
        """Any model's network will do, whatever it was trained for."""
        if self._predictor is None or self._opened != self.start:
            stored = replace(folder.load_network(self.start), task=self.task, extras={}, details={})
            self._predictor, self._opened = VectorPredictor(stored), self.start
        return self._predictor

    def _previewed(self, X: Any) -> list[str]:
        texts = as_texts(X)
        self._fitted().preview(texts[:PREVIEWED], str(self.start))
        return texts

    def _saved_settings(self) -> dict[str, Any]:
        labels = None if self.labels is None else dict(described_labels(self.labels))
        return {"precision": self.precision, "labels": labels}


def _names_in(answers: list[Any]) -> list[str]:
    names = sorted(frozenset().union(*label_sets(answers)), key=str)
    if len(names) < 2 or not all(isinstance(name, str) and any(map(str.isalpha, name)) for name in names):
        raise DataError(
            "An encoder chooses among two or more labels by what their names mean, but the rows have "
            f"{names!r:.60}. Describe them with --labels, or train a classifier."
        )
    return names
