"""The student's first embeddings, made from what the teacher knows of each token.

Most of a large vocabulary is rare, so a row that learns by itself learns little. A factorised table is
`knowledge @ map + own row`: the map learns from every token, and so serves those that were never seen.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from amxsmall.files import replacing
from amxsmall.tasks.embedding.sif import unit_rows
from amxsmall.teacher.encoder import Encoder

EMBEDDING_SPREAD = 0.5
_TOKENS_AT_ONCE = 4096

Spellings = Sequence[np.ndarray]  # For each of the student's tokens, the teacher's ids that spell it.


def input_vectors(teacher: Encoder, spellings: Spellings) -> np.ndarray:
    """The sum of the teacher's embeddings for each token, (V, E)."""
    table_VE = teacher.embedding_table()
    table_VE = table_VE - table_VE.mean(axis=0)
    # The teacher normalises what it looks up, so a row's length tells it little.
    return unit_rows(np.array([table_VE[ids].sum(axis=0) for ids in spellings]))


def meaning_vectors(teacher: Encoder, spellings: Spellings, file: Path) -> np.ndarray:
    """The teacher's vector for each token read as a whole text. It is kept in `file`."""
    if not file.exists():
        firsts = tqdm(range(0, len(spellings), _TOKENS_AT_ONCE), desc="vocabulary", disable=None)
        parts = [teacher.embed(spellings[first : first + _TOKENS_AT_ONCE]) for first in firsts]
        with replacing(file) as draft, draft.open("wb") as stream:
            np.save(stream, np.concatenate(parts, dtype=np.float16))
    vectors_VE = np.load(file).astype(np.float32)
    return unit_rows(vectors_VE - vectors_VE.mean(axis=0))


def principal_map(knowledge_VK: np.ndarray, width: int) -> np.ndarray:
    """The (K, D) map onto the principal directions, scaled to give embeddings of the usual spread."""
    directions_KD = np.linalg.eigh(knowledge_VK.T @ knowledge_VK)[1][:, ::-1][:, :width]
    directions_KD = np.pad(directions_KD, [(0, 0), (0, width - directions_KD.shape[1])])
    return np.ascontiguousarray(
        directions_KD * (EMBEDDING_SPREAD / (knowledge_VK @ directions_KD).std()), np.float32
    )
