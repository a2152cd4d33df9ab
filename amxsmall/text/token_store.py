"""The tokens of a whole training set: made a block at a time, and kept on disk once they outgrow memory."""

import io
import mmap
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np

from amxsmall.files import naming_a_full_disk
from amxsmall.text.tokens import Tokenizer, Tokens

BLOCK_CHARACTERS, BLOCK_TOKENS = 1 << 21, 1 << 19
MOST_CHARACTERS_IN_MEMORY = 1 << 24
_COLUMNS = {"ids": "i4", "features": "u1", "starts": "i4", "ends": "i4", "after_break": "?"}
TOKEN_BYTES = sum(np.dtype(kind).itemsize for kind in _COLUMNS.values())


def stored_tokens(tokenizer: Tokenizer, texts: Sequence[str]) -> Tokens:
    """As `tokenizer.encode`. The files have no names, so that not even a kill leaves them behind."""
    ends_N = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))
    blocks = (tokenizer.encode(texts[rows]) for rows in _slices(ends_N, BLOCK_CHARACTERS))
    on_disk, lengths = ends_N.max(initial=0) > MOST_CHARACTERS_IN_MEMORY, [np.zeros(1, np.int64)]
    with naming_a_full_disk(Path(tempfile.gettempdir())), ExitStack() as stack:
        opened = tempfile.TemporaryFile if on_disk else io.BytesIO
        files = {name: stack.enter_context(opened()) for name in _COLUMNS}
        for block in blocks:
            lengths.append(np.diff(block.bounds))
            for name, file in files.items():
                file.write(getattr(block, name).astype(_COLUMNS[name]))
        columns = {name: np.frombuffer(_contents(file), _COLUMNS[name]) for name, file in files.items()}
    return Tokens(**columns, bounds=np.cumsum(np.concatenate(lengths)))


def token_blocks(tokens: Tokens) -> Iterator[tuple[slice, slice, Tokens]]:
    """Some texts at a time: which they are, which tokens they have, and those as `encode` gives them."""
    for rows in _slices(tokens.bounds[1:], BLOCK_TOKENS):
        bounds = tokens.bounds[rows.start : rows.stop + 1]
        own = slice(bounds[0], bounds[-1])
        columns = {name: getattr(tokens, name)[own].copy() for name in _COLUMNS}
        columns |= {name: columns[name].astype(np.int64) for name in ("starts", "ends")}
        release(tokens)
        yield rows, own, Tokens(**columns, bounds=bounds - bounds[0])


def release(tokens: Tokens) -> None:
    """Give back the pages that have been read from disk, which would else count as this process's memory."""
    for name in _COLUMNS if hasattr(mmap, "MADV_DONTNEED") else ():
        if isinstance(mapped := getattr(getattr(tokens, name).base, "obj", None), mmap.mmap):
            mapped.madvise(mmap.MADV_DONTNEED)


def _contents(file: io.BufferedIOBase) -> bytes | mmap.mmap:
    if isinstance(file, io.BytesIO):
        return file.getvalue()
    file.flush()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""


def _slices(ends_N: np.ndarray, size: int) -> Iterator[slice]:
    """Runs of items, each of about this size, from the running total of theirs."""
    cuts = np.flatnonzero(np.diff(ends_N // size)) + 1
    return (slice(*pair) for pair in pairwise([0, *cuts.tolist(), len(ends_N)]))
