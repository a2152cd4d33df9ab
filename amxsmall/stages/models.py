"""The models of a run, and the ways in which a user names them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from amxsmall.errors import UsageError
from amxsmall.rows.paths import Name
from amxsmall.tasks.shared.annotation import Annotator


def current_backend() -> str:
    from amxsmall.kernels import backend

    return backend.current().name


@dataclass(frozen=True)
class Model:
    annotator: Annotator
    fingerprint: str  # Tells a resumed run whether this is the model that it began with.
    backend: Callable[[], str] = current_backend  # Workers call it, since theirs may not be this machine's.

    @classmethod
    def load(cls, name_or_folder: str) -> "Model":
        from amxsmall.model.folder import fingerprint
        from amxsmall.tasks.loading import open_predictor

        return cls(open_predictor(name_or_folder), fingerprint(name_or_folder))


NamedModel = tuple[str | None, Model]
Models = Model | Name | Mapping[str, Model | Name] | Sequence[Model | Name | tuple[str | None, Model | Name]]


def load_models(models: Models) -> list[NamedModel]:
    """From one model, a list, a dict by name, or a string such as `lang=language,quality=edu`."""
    entries: Sequence[object]
    if isinstance(models, Mapping):
        entries = list(models.items())
    else:
        entries = models if isinstance(models, list | tuple) else [models]
    named: list[tuple[str | None, object]] = []
    for entry in entries:
        if isinstance(entry, str):
            named += _split(entry)
        else:
            named.append(entry if isinstance(entry, tuple) and len(entry) == 2 else (None, entry))
    if not named:
        raise UsageError("The list of models is empty.")
    for name, _ in named:
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise UsageError(f"A model's name is that of the field for its answer, not {name!r:.40}.")
    return [(name, _loaded(model)) for name, model in named]


def _split(text: str) -> list[tuple[str | None, str]]:
    """A folder's own name may hold commas and equals signs, so the longest that exists is taken."""
    named: list[tuple[str | None, str]] = []
    parts = text.split(",")
    while parts:
        for count in range(len(parts), 0, -1):
            entry = ",".join(parts[:count]).lstrip() if named else ",".join(parts[:count])
            name, equals, folder = entry.partition("=")
            if _is_model(entry) or not equals:
                name, equals, folder = "", "", entry
            if count == 1 or _is_model(folder):
                break
        if not folder:
            raise UsageError(f"{text!r} lacks a model. Write MODEL, or NAME=MODEL,NAME=MODEL.")
        named.append((name.strip() if equals else None, folder))
        parts = parts[count:]
    return named


def _is_model(name: str) -> bool:
    from amxsmall.model.folder import CONFIG

    return os.path.exists(Path(name, CONFIG))


def _loaded(model: object) -> Model:
    if isinstance(model, str | os.PathLike):
        return Model.load(os.fspath(model))
    if not isinstance(model, Model):
        raise UsageError(f"A run takes a model's folder, not a {type(model).__name__}. Save the model first.")
    return model
