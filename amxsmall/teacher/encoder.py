"""A BERT-like sentence encoder, run by ONNX Runtime, whose states a student learns to match."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from amxsmall.errors import ModelError, import_extra
from amxsmall.text.tokenizer_file import tokenizer_from_json

MAX_TOKENS = 254  # With its two markers, the longest text that sentence encoders are commonly trained on.
TOKENS_PER_CALL = 256


@dataclass(frozen=True)
class Reading:
    """What the teacher made of N texts. Text i owns tokens bounds[i]:bounds[i + 1]."""

    states_TE: np.ndarray
    ends_T: np.ndarray  # The character offset at which each token ends.
    bounds: np.ndarray
    sentences_NE: np.ndarray  # The mean state, markers included, as sentence-transformers pools it.


class Encoder:
    def __init__(self, model: str, file: str, threads: int = 1) -> None:
        """`model` is a folder or a Hugging Face name that holds `file` and tokenizer.json."""
        runtime = import_extra("onnxruntime", "teacher")
        self._graph_path = _fetch(model, file)
        tokenizer_json = _fetch(model, "tokenizer.json").read_text(encoding="utf-8")
        self.tokenizer = tokenizer_from_json(tokenizer_json)
        self._end_id = json.loads(tokenizer_json)["model"]["vocab"].get("[SEP]")
        if self._end_id is None:
            raise ModelError(f"{model}: the teacher must use BERT's word pieces, but it has no [SEP]")
        self.fingerprint = hashlib.sha256(self._graph_path.read_bytes() + tokenizer_json.encode()).hexdigest()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = runtime.InferenceSession(str(self._graph_path), options)

    def embedding_table(self) -> np.ndarray:
        """The input embeddings, (V, E). Those of a quantised graph are right up to one scale and offset."""
        onnx = import_extra("onnx", "teacher")
        size = self.tokenizer.vocabulary_size
        for tensor in onnx.load(str(self._graph_path)).graph.initializer:
            if len(tensor.dims) == 2 and tensor.dims[0] >= size:
                return np.array(onnx.numpy_helper.to_array(tensor)[:size], np.float32)
        raise ModelError(f"{self._graph_path}: found no embedding table of {size} rows")

    def read(self, texts: Sequence[str]) -> Reading:
        """The caller has left out texts of more than MAX_TOKENS."""
        tokens = self.tokenizer.encode(texts)
        pieces = np.split(tokens.ids, tokens.bounds[1:-1])
        states = self._states([[self.tokenizer.start_id, *ids, self._end_id] for ids in pieces])
        return Reading(
            states_TE=np.concatenate([states_TE[1:-1] for states_TE in states]).astype(np.float16),
            ends_T=tokens.ends,
            bounds=tokens.bounds,
            sentences_NE=np.array([states_TE.mean(axis=0) for states_TE in states], np.float16),
        )

    def _states(self, ids: Sequence[list[int]]) -> list[np.ndarray]:
        """Texts of one length go through together, so that nothing is spent on padding."""
        states: dict[int, np.ndarray] = {}
        by_length = sorted(range(len(ids)), key=lambda text: len(ids[text]))
        for length, group in groupby(by_length, key=lambda text: len(ids[text])):
            texts, step = list(group), TOKENS_PER_CALL // length
            for first in range(0, len(texts), step):
                batch = texts[first : first + step]
                ids_BT = np.array([ids[text] for text in batch], np.int64)
                offered = {"input_ids": ids_BT, "attention_mask": np.ones_like(ids_BT)}
                feed = {
                    wanted.name: offered.get(wanted.name, np.zeros_like(ids_BT))
                    for wanted in self._session.get_inputs()
                }
                states.update(zip(batch, self._session.run(None, feed)[0], strict=True))
        return [states[text] for text in range(len(ids))]


def _fetch(model: str, file: str) -> Path:
    if Path(model).is_dir():
        path = Path(model, file)
        if not path.is_file():
            raise ModelError(f"{model}: the teacher's folder has no {file}")
        return path
    hub = import_extra("huggingface_hub", "teacher")
    try:
        return Path(hub.hf_hub_download(model, file))
    except (OSError, ValueError) as error:
        raise ModelError(f"{model}: not a folder, and Hugging Face did not give {file}: {error}") from error
