"""A teacher's files, from a folder or the Hugging Face hub. Only JSON, text and safetensors are read."""

import glob
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from amxsmall.errors import ModelError, import_extra
from amxsmall.model.tensor_file import read_tensors
from amxsmall.model.weights import Arrays

WEIGHTS = "model.safetensors"


class Repository:
    def __init__(self, name: str) -> None:
        self.name = name
        self._paths: dict[str, Path | None] = {}

    def find(self, file: str) -> Path | None:
        if file not in self._paths:
            path = (Path(self.name) if Path(self.name).is_dir() else self._download(file)) / file
            self._paths[file] = path if path.is_file() else None
        return self._paths[file]

    def require(self, file: str) -> Path:
        if not (path := self.find(file)):
            raise ModelError(f"{self.name}: the teacher has no {file}")
        return path

    def settings(self, file: str) -> Any:
        """A JSON file's content, or an empty dictionary if there is no such file."""
        path = self.find(file)
        try:
            return json.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        except ValueError as error:
            raise ModelError(f"{self.name}: {file} is not JSON ({error}).") from None

    def has_weights(self) -> bool:
        return bool(self.find(WEIGHTS) or self.find(f"{WEIGHTS}.index.json"))

    def weight_files(self, folder: str = "") -> list[Path]:
        if path := self.find(folder + WEIGHTS):
            return [path]
        shards = self.settings(f"{folder}{WEIGHTS}.index.json").get("weight_map", {}).values()
        if not shards:
            raise ModelError(
                f"{self.name}: the teacher has no {folder}{WEIGHTS}. Pickled weights can run code, so they "
                "are not loaded. If you trust them, save them as safetensors with transformers."
            )
        return [self.require(folder + shard) for shard in sorted(set(shards))]

    def tensors(self, folder: str = "") -> Arrays:
        stored = (item for path in self.weight_files(folder) for item in read_tensors(path).items())
        return {name: np.asarray(array, np.float32) for name, array in stored}

    def _download(self, file: str) -> Path:
        """The model's folder in the hub's cache, which then has the file if the model does."""
        hub = import_extra("huggingface_hub", "teacher")
        wanted = [glob.escape(file), "config.json"]  # With no match at all, the library would warn.
        quiet = partial(tqdm, disable=None if file.endswith((".safetensors", ".onnx")) else True)
        try:
            return Path(hub.snapshot_download(self.name, allow_patterns=wanted, tqdm_class=quiet))
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise ModelError(
                f"{self.name}: not a folder, and Hugging Face did not give {file}: {cause}"
            ) from error
