"""Model folders: config.json, model.safetensors and tokenizer.json."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from amxsmall.errors import AmxsmallError, ModelError, TrainingError, UsageError
from amxsmall.files import file_digest, replacing
from amxsmall.model.config import Config
from amxsmall.model.int8_table import Int8Table
from amxsmall.model.tensor_file import read_tensors, write_tensors
from amxsmall.model.versions import network_fits_format_1, task_fits_format_1
from amxsmall.model.weights import Arrays, check_weights
from amxsmall.text.tokenizer_file import tokenizer_from_json
from amxsmall.text.tokens import Tokenizer

FORMAT = 2
CONFIG, TENSORS, TOKENIZER = FILES = ("config.json", "model.safetensors", "tokenizer.json")
SHIPPED = Path(__file__).parent.parent / "shipped"
ENCODER = "encoder"  # The task of a body with no head, such as `base`.
MOST_FLOAT_ROWS = 40_000  # A longer embedding table is kept in int8.
_EXTRA = "extra."
_SCALES = "embedding.scales"
_VERSION = "amxsmall_format"
_OWNER = "weights_from"
_DIGESTS = {TENSORS: "weights_sha256", TOKENIZER: "tokenizer_sha256"}

Location = str | os.PathLike[str]


@dataclass
class Stored:
    """All that a folder holds. In a model without a network, `config` and `tokenizer` are None."""

    task: str
    config: Config
    tokenizer: Tokenizer
    # The body and the task's heads: float32 here and float16 on disk. A long embedding is an Int8Table.
    weights: Arrays
    extras: Arrays = field(default_factory=dict)  # Stored exactly as they are.
    details: dict[str, Any] = field(default_factory=dict)  # The task's own settings, as JSON.

    @classmethod
    def without_network(cls, task: str, extras: Arrays, details: dict[str, Any]) -> Self:
        absent: Any = None
        return cls(task, absent, absent, {}, extras, details)

    @property
    def has_network(self) -> bool:
        return self.config is not None


def as_stored(weights: Arrays, config: Config | None = None) -> Arrays:
    """The weights as they will come back from a folder. Only `config` can tell that a table goes to int8."""
    return _widened(_narrowed(weights, config))


def check_destination(folder: Location) -> None:
    """Refuse a place where saving would fail or destroy something. Worth knowing before a long training."""
    if os.fspath(folder) in ("", "-"):
        raise UsageError(f"a model is a folder, and {folder!r} does not name one.")
    path = Path(folder).resolve()
    if path.exists():
        if not path.is_dir() or (any(path.iterdir()) and not _is_ours(path)):
            raise UsageError(f"{folder} exists and is not an amxsmall model. Choose a new or empty folder.")
        if os.path.ismount(path) or path.samefile("."):
            raise UsageError(
                f"{folder}: saving renames a whole folder, which cannot be the current one or a mount point. "
                f"Name one inside it, such as {os.path.join(folder, 'model')}."
            )
    parent = next(place for place in path.parents if place.exists())
    try:  # Only trying shows a read-only disk, or a name too long for the draft's.
        os.rmdir(tempfile.mkdtemp(".previous", f".{path.name}.", parent))
    except OSError as error:
        raise UsageError(
            f"{folder}: cannot write in {parent} ({error.strerror}). Choose another place."
        ) from None


def save(model: Stored, folder: Location) -> None:
    """Write a new model or replace an old one, all at once. The folder depends on no other."""
    arrays = _tensors(model)
    is_old = network_fits_format_1(model.tokenizer, arrays)
    is_old &= task_fits_format_1(model.task, model.details, model.extras)
    check_destination(folder)
    with replacing(Path(folder)) as draft:
        draft.mkdir()
        write_tensors(draft / TENSORS, arrays)
        if model.has_network:
            (draft / TOKENIZER).write_text(model.tokenizer.to_json(), encoding="utf-8")
        _write_config(model, draft, 1 if is_old else FORMAT, {"weights_sha256": file_digest(draft / TENSORS)})
    if not model.has_network:
        Path(folder, TOKENIZER).unlink(missing_ok=True)  # That of the model which it replaced.


def save_sharing(model: Stored, folder: Location, owner: str) -> None:
    """For a model to be shipped: write only config.json, and use the other files of the shipped `owner`."""
    theirs, source = load_network(SHIPPED / owner), SHIPPED / owner
    _require(source, FILES)
    mine, shared = _tensors(model), _tensors(theirs)
    is_same = mine.keys() == shared.keys() and all(np.array_equal(mine[name], shared[name]) for name in mine)
    if not is_same or model.tokenizer.to_json() != theirs.tokenizer.to_json():
        raise UsageError(f"{folder}: the model's weights and tokenizer are not those of `{owner}`.")
    if Path(folder).resolve() == source.resolve():
        raise UsageError(f"{folder}: a model cannot take its weights from itself.")
    check_destination(folder)
    digests = {key: file_digest(source / name) for name, key in _DIGESTS.items()}
    with replacing(Path(folder)) as draft:
        draft.mkdir()
        _write_config(model, draft, FORMAT, {_OWNER: owner, **digests})
    for name in _DIGESTS:
        Path(folder, name).unlink(missing_ok=True)


def load(name_or_folder: Location) -> Stored:
    """A folder's or a shipped model's shape, tokenizer and weights, whatever its task."""
    paths, details = _opened(name_or_folder)
    try:
        task, network = details.pop("task"), details.pop("network")
        if not isinstance(task, str) or not isinstance(network, dict | None):
            raise ValueError("task must be a name, and network a table of settings")
        config = None if network is None and task != ENCODER else Config(**network or {})
        digests = {
            name: details.pop(_DIGESTS[name]) for name in (_DIGESTS if _OWNER in details else [TENSORS])
        }
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(paths[CONFIG], error) from error
    owner = details.pop(_OWNER, None)
    for name, digest in digests.items():
        if digest == file_digest(paths[name]):
            continue
        if owner:
            raise ModelError(
                f"{paths[CONFIG].parent}: it uses the weights of the shipped `{owner}`, and this release has "
                "other ones. Load and save it with the release that it came from, which writes it whole."
            )
        raise damaged(paths[name], f"its SHA-256 is not the one in {CONFIG}")
    weights, extras = _read_arrays(paths[TENSORS])
    try:
        check_weights(config, weights)
    except ValueError as error:
        raise damaged(paths[CONFIG].parent, f"{CONFIG} {error}") from error
    if config is None:
        return Stored.without_network(task, extras, details)
    return Stored(task, config, _read_tokenizer(paths[TOKENIZER], config), weights, extras, details)


def load_network(name_or_folder: Location) -> Stored:
    """As `load`, for work on the network itself."""
    stored = load(name_or_folder)
    if not stored.has_network:
        raise _no_network(name_or_folder)
    return stored


def load_tokenizer(name_or_folder: Location) -> Tokenizer:
    """Quicker than `load`, since it leaves the weights unread."""
    paths, _ = _opened(name_or_folder)
    if TOKENIZER not in paths:
        raise _no_network(name_or_folder)
    return _read_tokenizer(paths[TOKENIZER])


def locate(name_or_folder: Location) -> Path:
    """A model folder of that name comes before a shipped model."""
    if not isinstance(name_or_folder, str | os.PathLike):
        raise UsageError(f"a model is named by its folder, not by a {type(name_or_folder).__name__}")
    path, shipped = Path(name_or_folder), {entry.name: entry for entry in SHIPPED.glob("*/")}
    if not (path / CONFIG).exists() and name_or_folder in shipped:
        return shipped[str(name_or_folder)]
    if path.is_file():
        raise ModelError(f"{name_or_folder} is a file, and a model is a folder.")
    if not path.is_dir():
        raise ModelError(
            f"{name_or_folder}: no such model folder. The shipped models are: {', '.join(shipped)}."
        )
    return path


def files(name_or_folder: Location) -> list[Path]:
    """Those that the model is read from, which may be fewer than FILES, or in a shipped model's folder."""
    return list(_opened(name_or_folder)[0].values())


def fingerprint(name_or_folder: Location) -> str:
    return hashlib.sha256("".join(map(file_digest, files(name_or_folder))).encode()).hexdigest()


def damaged(place: Location, cause: Exception | str) -> ModelError:
    reason = f"{cause} is missing" if isinstance(cause, KeyError) else str(cause).rstrip(".")
    return ModelError(f"{place}: damaged, or not of an amxsmall model ({reason}). Copy or train it again.")


def _no_network(place: Location) -> UsageError:
    return UsageError(f"{place} has no network, only n-grams. Name another model, such as `base`.")


def _narrowed(weights: Arrays, config: Config | None) -> dict[str, Any]:
    """In the types that go to disk. A training can run away and still have a finite loss."""
    narrow: dict[str, Any] = dict(weights)
    with np.errstate(over="ignore", invalid="ignore"):
        if config and _suits_int8(weights["embedding"], config):
            narrow["embedding"] = Int8Table.of(weights["embedding"])
        narrow |= {name: x.astype(np.float16) for name, x in narrow.items() if not isinstance(x, Int8Table)}
        peaks = [
            (127 * x.scale_V).astype(np.float16) if isinstance(x, Int8Table) else x for x in narrow.values()
        ]
    if not all(np.isfinite(array).all() for array in peaks):
        raise TrainingError(
            "the weights became NaN or infinite, so no model was written. Lower the learning rate."
        )
    return narrow


def _suits_int8(table_VD: np.ndarray | Int8Table, config: Config) -> bool:
    """Not a language model's table, which is its readout too, nor one that came from fp16 unchanged."""
    if isinstance(table_VD, Int8Table) or config.causal or len(table_VD) <= MOST_FLOAT_ROWS:
        return False
    # The first rows nearly always settle it.
    return not all(np.array_equal(rows.astype(np.float16), rows) for rows in (table_VD[:8], table_VD))


def _widened(narrow: dict[str, Any]) -> Arrays:
    widened: dict[str, Any] = {
        name: x if isinstance(x, Int8Table) else x.astype(np.float32) for name, x in narrow.items()
    }
    return widened


def _tensors(model: Stored) -> Arrays:
    """What model.safetensors holds."""
    arrays = _narrowed(model.weights, model.config)
    if isinstance(table := arrays.get("embedding"), Int8Table):
        arrays |= {"embedding": table.codes_VD, _SCALES: table.scale_V}
    return arrays | {_EXTRA + name: array for name, array in model.extras.items()}


def _read_arrays(path: Path) -> tuple[Arrays, Arrays]:
    """The inverse of `_tensors`. Returns the weights and the extras."""
    arrays: dict[str, Any] = read_tensors(path)
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise damaged(path, f"{name!r} holds NaN or infinite values")
    extras = {name.removeprefix(_EXTRA): arrays.pop(name) for name in list(arrays) if name.startswith(_EXTRA)}
    if _SCALES in arrays:
        codes_VD, scale_V = arrays.get("embedding"), arrays.pop(_SCALES)
        if codes_VD is None or codes_VD.dtype != np.int8 or scale_V.shape != codes_VD.shape[:1]:
            raise damaged(path, f"{_SCALES!r} needs an int8 embedding with a row for each scale")
        arrays["embedding"] = Int8Table(codes_VD, scale_V.astype(np.float32))
    for name, array in arrays.items():
        if isinstance(array, np.ndarray) and array.dtype.kind != "f":
            raise damaged(path, f"{name!r} holds {array.dtype}, not floats")
    return _widened(arrays), extras


def _read_tokenizer(path: Path, config: Config | None = None) -> Tokenizer:
    try:
        tokenizer = tokenizer_from_json(path.read_text(encoding="utf-8-sig"))
    except (AmxsmallError, ValueError) as error:
        raise damaged(path, error) from error
    if config and tokenizer.vocabulary_size != config.vocabulary_size:
        raise damaged(path, f"{tokenizer.vocabulary_size} tokens, not {config.vocabulary_size}")
    return tokenizer


def _write_config(model: Stored, folder: Path, version: int, pins: dict[str, str]) -> None:
    network = asdict(model.config) if model.has_network else None
    description = {_VERSION: version, "task": model.task, "network": network, **model.details, **pins}
    text = json.dumps(description, indent=2, ensure_ascii=False)
    (folder / CONFIG).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def _opened(name_or_folder: Location) -> tuple[dict[str, Path], dict[str, Any]]:
    """A whole model's files by name, and its config.json. The version is checked before the files."""
    folder = source = locate(name_or_folder)
    _require(folder, [CONFIG])
    try:
        description = json.loads((folder / CONFIG).read_text(encoding="utf-8-sig"))
        version = description.pop(_VERSION)
        if type(version) is not int or version < 1:
            raise ValueError(f"{_VERSION} cannot be {version!r:.40}")
        if version > FORMAT:
            raise ModelError(
                f"{folder}: the model has format {version}, newer than {FORMAT}. Upgrade amxsmall."
            )
        has_network = description["network"] is not None
        if version == 1 and not has_network:
            raise ValueError("network cannot be null")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(folder / CONFIG, error) from error
    if _OWNER in description:
        if description[_OWNER] not in [entry.name for entry in SHIPPED.glob("*/")]:
            raise damaged(folder / CONFIG, f"{_OWNER} is {description[_OWNER]!r:.40}, which is not shipped")
        source = SHIPPED / description[_OWNER]
    names = [TENSORS, TOKENIZER] if has_network or source != folder else [TENSORS]
    _require(source, names)
    return {CONFIG: folder / CONFIG} | {name: source / name for name in names}, description


def _require(folder: Path, names: Sequence[str]) -> None:
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise ModelError(f"{folder}: not a whole model folder: it has no {' or '.join(missing)}.")


def _is_ours(folder: Path) -> bool:
    """Hugging Face's models have the same three files."""
    return (folder / CONFIG).is_file() and f'"{_VERSION}"'.encode() in (folder / CONFIG).read_bytes()
