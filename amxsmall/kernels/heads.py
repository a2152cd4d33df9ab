"""A token's heads lie side by side in one row: its queries, then its keys, then its values."""

import numpy as np


def split_heads(x_TC: np.ndarray, heads: tuple[int, ...], head_width: int) -> list[np.ndarray]:
    """Cut the first columns into one contiguous (T, count, E) array for each count in `heads`."""
    parts, first = [], 0
    for count in heads:
        columns_TC = x_TC[:, first : first + count * head_width]
        parts.append(np.ascontiguousarray(columns_TC).reshape(len(x_TC), count, head_width))
        first += count * head_width
    return parts


def join_heads(*parts: np.ndarray) -> np.ndarray:
    return np.hstack([part.reshape(len(part), np.prod(part.shape[1:])) for part in parts])
