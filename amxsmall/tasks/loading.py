"""Opening a model folder as the class that made it."""

from amxsmall.errors import ModelError, UsageError
from amxsmall.model import folder
from amxsmall.model.language import LanguageModel
from amxsmall.tasks.answering.answerer import Answerer
from amxsmall.tasks.classification.classifier import Classifier
from amxsmall.tasks.embedding.predictor import VectorPredictor
from amxsmall.tasks.extraction.extractor import Extractor
from amxsmall.tasks.generation.generator import Generator
from amxsmall.tasks.shared.estimator import predictor_of, restored
from amxsmall.tasks.shared.predictor import Predictor

TaskModel = Classifier | Extractor | Answerer
TASKS: dict[str, type[TaskModel]] = {kind.task: kind for kind in (Classifier, Extractor, Answerer)}


def load(name_or_folder: folder.Location) -> TaskModel | Generator:
    """A trained model. It can be pickled, to go to other processes."""
    return from_stored(folder.load(name_or_folder), name_or_folder)


def open_predictor(name_or_folder: folder.Location) -> Predictor:
    """Any model that adds fields to rows."""
    stored = folder.load(name_or_folder)
    if stored.task == folder.ENCODER:
        return VectorPredictor(stored)
    model = from_stored(stored, name_or_folder)
    if isinstance(model, Generator):
        raise UsageError(
            f"{name_or_folder} is a language model, which writes text and labels no rows. To ask a "
            "question of a corpus, name the model qa. For one prompt use `amxsmall generate`, and for "
            "many, Generator.generate in Python."
        )
    return predictor_of(model)


def from_stored(stored: folder.Stored, name_or_folder: folder.Location) -> TaskModel | Generator:
    if stored.task == folder.ENCODER:
        raise ModelError(
            f"{name_or_folder} is a starting point with no task yet. "
            f"Train it first: amxsmall train FILE --from {name_or_folder} -o MODEL"
        )
    try:
        if stored.task == Generator.task:
            return Generator(LanguageModel.from_stored(stored))
        return restored(TASKS[stored.task], stored)
    except (ValueError, LookupError, TypeError) as error:
        raise folder.damaged(folder.locate(name_or_folder) / folder.CONFIG, error) from error
