"""An encoder as `eval` and `info` see it. It is scored as a classifier that has only the labels' names."""

from typing import Any

from amxsmall.model.folder import Location, Stored
from amxsmall.tasks.classification.task import Classification
from amxsmall.tasks.embedding.embedder import Embedder
from amxsmall.tasks.embedding.predictor import VectorPredictor


class Embedding(Classification):
    model: Any = Embedder

    def restore(self, stored: Stored, name_or_folder: Location) -> Embedder:
        """It starts from its own folder, so that a clone of it is the same model."""
        model = Embedder(**stored.details.get("settings", {}), start=name_or_folder)
        model.text_field = stored.details.get("text_field")
        model._predictor, model._opened = VectorPredictor(stored), name_or_folder
        return model
