"""Training documents, tokenised once into files that are mapped into memory and never loaded whole."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amxsmall.files import replacing
from amxsmall.recipes.work import damaged

# A token's role, which is the loss mask: only read, learnt as text, learnt as an answer, or unlearnt.
GIVEN, TEXT, ANSWER, AVOIDED = range(4)


class Document(NamedTuple):
    ids_T: np.ndarray
    role_T: np.ndarray


class TokenFile:
    """A folder of three flat arrays: the ids, their roles, and each document's length."""

    def __init__(self, folder: Path, vocabulary_size: int) -> None:
        self.lengths = np.fromfile(folder / "lengths", np.int32)
        self._bounds = np.append(0, np.cumsum(self.lengths, dtype=np.int64))
        self.ids_T = _mapped(folder / "ids", _id_type(vocabulary_size))
        self._role_T = _mapped(folder / "roles", np.dtype(np.uint8))
        self.tokens = int(self._bounds[-1])
        if not self.tokens == len(self.ids_T) == len(self._role_T):
            raise damaged(folder)

    def __iter__(self) -> Iterator[Document]:
        return (self[number] for number in range(len(self)))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, number: int) -> Document:
        span = slice(self._bounds[number], self._bounds[number + 1])
        return Document(self.ids_T[span], self._role_T[span])


def write_token_file(folder: Path, documents: Iterable[Document], vocabulary_size: int) -> None:
    with replacing(folder) as draft:
        draft.mkdir()
        with (
            (draft / "ids").open("wb") as ids,
            (draft / "roles").open("wb") as roles,
            (draft / "lengths").open("wb") as lengths,
        ):
            for document in documents:
                ids.write(document.ids_T.astype(_id_type(vocabulary_size)).tobytes())
                roles.write(document.role_T.astype(np.uint8).tobytes())
                lengths.write(np.int32(len(document.ids_T)).tobytes())


def _id_type(vocabulary_size: int) -> np.dtype:
    return np.min_scalar_type(vocabulary_size - 1)


def _mapped(path: Path, dtype: np.dtype) -> np.ndarray:
    """An empty file cannot be mapped."""
    count = path.stat().st_size // dtype.itemsize
    return np.asarray(np.memmap(path, dtype, "r", shape=count)) if count else np.empty(0, dtype)
