"""The teacher's states for every passage, kept on disk: they cost several of the student's epochs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from amxsmall.files import replacing
from amxsmall.teacher.encoder import Encoder, TeacherStates

SHARD_PASSAGES = 4096
_SAMPLE_PASSAGES = 512
_STEPS_PER_DEVIATION = 24  # An int8 then reaches five standard deviations.


def read_once(
    encoder: Encoder, passages: Sequence[str], folder: Path, middle_layer: int = 0, *, centre: bool = False
) -> list[TeacherStates]:
    """Memory-mapped states for every SHARD_PASSAGES. Shards already in `folder` are not read again."""
    shards, sample = [], cache(lambda: encoder.read(passages[:_SAMPLE_PASSAGES], middle_layer))
    for first in tqdm(range(0, len(passages), SHARD_PASSAGES), desc="teacher", unit="shard", disable=None):
        shard = folder / f"{first // SHARD_PASSAGES:06d}"
        if not shard.exists():
            states = encoder.read(passages[first : first + SHARD_PASSAGES], middle_layer)
            states = _centred(states, sample()) if centre else states
            states = replace(states, states_TE=_directions(states.states_TE))
            if states.middle_TE is not None:
                sample_TE = sample().middle_TE
                assert sample_TE is not None
                states = replace(states, middle_TE=_standardised(states.middle_TE, sample_TE))
            with replacing(shard) as draft:
                draft.mkdir()
                for name, array in vars(states).items():
                    if array is not None:
                        np.save(draft / f"{name}.npy", array)
        arrays = {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in shard.glob("*.npy")}
        shards.append(TeacherStates(**arrays))
    return shards


def _centred(states: TeacherStates, sample: TeacherStates) -> TeacherStates:
    """Some teachers' vectors all point much the same way, and a student could match them by that alone."""
    sentences_NE = states.sentences_NE - sample.sentences_NE.mean(axis=0, dtype=np.float32)
    states_TE = states.states_TE - sample.states_TE.mean(axis=0, dtype=np.float32)
    return replace(states, states_TE=states_TE, sentences_NE=sentences_NE.astype(np.float16))


def _directions(states_TE: np.ndarray) -> np.ndarray:
    """A cosine ignores length, so each state can fill the range of int8 and needs no scale."""
    states_TE = states_TE.astype(np.float32)
    largest_T1 = np.maximum(np.abs(states_TE).max(axis=1, keepdims=True), 1e-12)
    return (states_TE * (127 / largest_T1)).round().astype(np.int8)


def _standardised(states_TE: np.ndarray, sample_TE: np.ndarray) -> np.ndarray:
    """Inside a BERT a few channels are huge and nearly constant, and a cosine would see only those."""
    scaled_TE = (states_TE - sample_TE.mean(axis=0)) * (_STEPS_PER_DEVIATION / (sample_TE.std(axis=0) + 1e-6))
    return scaled_TE.round().clip(-127, 127).astype(np.int8)
