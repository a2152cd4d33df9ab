"""Failures that a user can mend. Each message is one line: where, what was found, what to do."""

from importlib import import_module
from types import ModuleType


class AmxsmallError(Exception):
    """The command line prints these without a traceback and exits 1."""


class UsageError(AmxsmallError, ValueError):
    """A wrong argument or setting. The command line exits 2."""


class DataError(AmxsmallError, ValueError):
    """Rows or files that cannot be used as they are."""


class ModelError(AmxsmallError):
    """A model that is missing, damaged or of a newer format."""


class NotFittedError(ModelError, ValueError, AttributeError):
    """A model that is used before `fit`. Its other bases are those that scikit-learn expects."""


class TrainingError(AmxsmallError):
    """A training that cannot go on."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise AmxsmallError(
            f'{module} is not installed. In a clone of amxsmall, run: pip install ".[{extra}]"'
        ) from error
