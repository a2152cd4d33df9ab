"""Opening a model folder as the class that made it."""

from pkgutil import resolve_name
from typing import Any

from amxsmall.errors import ModelError, UsageError
from amxsmall.model import folder
from amxsmall.tasks import TASKS
from amxsmall.tasks.shared.estimator import Estimator, predictor_of
from amxsmall.tasks.shared.predictor import Predictor
from amxsmall.tasks.shared.task import Task


def task_named(name: str) -> Task:
    return resolve_name(TASKS[name].home)()


def load(name_or_folder: folder.Location) -> Any:
    """A trained model, such as a Classifier. It can be pickled, to go to other processes."""
    return from_stored(folder.load(name_or_folder), name_or_folder)


def open_predictor(name_or_folder: folder.Location) -> Predictor:
    """Any model that adds fields to rows."""
    model = load(name_or_folder)
    if not isinstance(model, Estimator):
        raise UsageError(
            f"{name_or_folder} is a language model, which writes text and labels no rows. To ask a "
            "question of a corpus, name the model qa. For one prompt use `amxsmall generate`, and for "
            "many, Generator.generate in Python."
        )
    return predictor_of(model)


def from_stored(stored: folder.Stored, name_or_folder: folder.Location) -> Any:
    try:
        return task_named(stored.task).restore(stored, name_or_folder)
    except ModelError as error:  # From a part that does not know its folder.
        raise ModelError(f"{folder.locate(name_or_folder)}: {error}") from error
    except (ValueError, LookupError, TypeError) as error:
        raise folder.damaged(folder.locate(name_or_folder) / folder.CONFIG, error) from error
