"""Failures that a user can mend. Each message is one line: where, what was found, what to do."""

import os
import sys
from functools import cache
from importlib import import_module
from types import ModuleType

# These libraries report on their use unless told not to, before their import. fsspec imports the hub's.
_TELEMETRY_SWITCHES = {
    "onnxruntime": "ORT_DISABLE_TELEMETRY",
    "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY",
    "fsspec": "HF_HUB_DISABLE_TELEMETRY",
}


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


def not_fitted(message: str) -> NotFittedError:
    """If the program has imported scikit-learn, the error is an instance of its NotFittedError too."""
    theirs = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", None)
    return (_joined_with(theirs) if theirs else NotFittedError)(message)


@cache
def _joined_with(theirs: type) -> type[NotFittedError]:
    # A class that no module holds cannot be pickled by name, and joblib's workers pickle their errors.
    return type("NotFittedError", (NotFittedError, theirs), {"__reduce__": lambda x: (not_fitted, x.args)})


class TrainingError(AmxsmallError):
    """A training that cannot go on."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    if module in _TELEMETRY_SWITCHES:
        os.environ[_TELEMETRY_SWITCHES[module]] = "1"
    try:
        return import_module(module)
    except ImportError as error:
        raise AmxsmallError(
            f'{module} is not installed. In a clone of amxsmall, run: pip install ".[{extra}]"'
        ) from error
