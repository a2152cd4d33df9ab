"""The safetensors format: the length of a JSON header, the header, then the arrays' bytes."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from amxsmall.errors import ModelError
from amxsmall.model.weights import Arrays

_DTYPES = {"F64": "<f8", "I64": "<i8", "F32": "<f4", "I32": "<i4", "F16": "<f2", "I8": "|i1"}
_DTYPES |= {"U8": "|u1", "BOOL": "|b1", "U16": "<u2", "I16": "<i2", "U32": "<u4"}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def write_tensors(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # The widest first, so that every array is aligned.
    ordered = sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0]))
    header, offset = {}, 0
    for name, array in ordered:
        span = [offset, offset + array.nbytes]
        header[name] = {"dtype": _CODES[array.dtype.str], "shape": array.shape, "data_offsets": span}
        offset += array.nbytes
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        file.writelines(array.tobytes() for _, array in ordered)


def read_tensors(path: Path) -> Arrays:
    """The arrays are read-only views of the file's bytes, but for bf16, which becomes float32."""
    stored = path.read_bytes()
    start = 8 + int.from_bytes(stored[:8], "little")
    arrays = {}
    try:
        for name, entry in json.loads(stored[8:start]).items():
            if name != "__metadata__":
                shape, offset = entry["shape"], start + entry["data_offsets"][0]
                arrays[name] = _values(stored, entry["dtype"], math.prod(shape), offset).reshape(shape)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ModelError(f"{path}: cut short, or not a safetensors file. Copy the model again.") from error
    return arrays


def _values(stored: bytes, code: str, count: int, offset: int) -> np.ndarray:
    if code == "BF16":  # The upper half of a float32.
        return (np.frombuffer(stored, "<u2", count, offset).astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(stored, _DTYPES[code], count, offset)
