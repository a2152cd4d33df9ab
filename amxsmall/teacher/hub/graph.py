"""A teacher that was exported to ONNX, run by ONNX Runtime. It may be of any architecture."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from amxsmall.errors import ModelError, import_extra

TOKENS_PER_CALL = 256


class OnnxGraph:
    max_tokens = 512  # A graph does not say. This is BERT's limit.

    def __init__(self, path: Path, threads: int = 1) -> None:
        runtime = import_extra("onnxruntime", "teacher")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        self.files = [path]
        self._session = runtime.InferenceSession(str(path), options)

    def embedding_table(self, size: int) -> np.ndarray:
        """Those of a quantised graph are right up to one scale and offset."""
        onnx = import_extra("onnx", "teacher")
        for tensor in onnx.load(str(self.files[0])).graph.initializer:
            if len(tensor.dims) == 2 and tensor.dims[0] >= size:
                return np.array(onnx.numpy_helper.to_array(tensor)[:size], np.float32)
        raise ModelError(f"{self.files[0]}: found no embedding table of {size} rows")

    def states(self, documents: Sequence[np.ndarray], middle_layer: int = 0) -> list[list[np.ndarray]]:
        """Documents of one length go through together, so that nothing is spent on padding."""
        if middle_layer:
            raise ModelError(f"{self.files[0]}: a graph gives only its last layer. Leave out middle_layer.")
        states: dict[int, np.ndarray] = {}
        by_length = sorted(range(len(documents)), key=lambda number: len(documents[number]))
        for length, group in groupby(by_length, key=lambda number: len(documents[number])):
            numbers, step = list(group), max(TOKENS_PER_CALL // length, 1)
            for first in range(0, len(numbers), step):
                batch = numbers[first : first + step]
                ids_BT = np.array([documents[number] for number in batch], np.int64)
                offered = {"input_ids": ids_BT, "attention_mask": np.ones_like(ids_BT)}
                feed = {
                    wanted.name: offered.get(wanted.name, np.zeros_like(ids_BT))
                    for wanted in self._session.get_inputs()
                }
                states.update(zip(batch, self._session.run(None, feed)[0], strict=True))
        return [[states[number] for number in range(len(documents))]]
