"""From token states to a sentence's vector, as a sentence-transformers model's own files prescribe."""

from collections.abc import Callable, Sequence

import numpy as np

from amxsmall.errors import ModelError
from amxsmall.teacher.hub.repository import Repository

# In the order in which sentence-transformers joins them, when a model asks for several.
_POOLS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cls": lambda states_TE: states_TE[0],
    "max": lambda states_TE: states_TE.max(axis=0),
    "mean": lambda states_TE: states_TE.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states_TE: states_TE.sum(axis=0) / len(states_TE) ** 0.5,
    "weightedmean": lambda states_TE: np.average(states_TE, axis=0, weights=np.arange(len(states_TE)) + 1),
    "lasttoken": lambda states_TE: states_TE[-1],
}
_OLDER_NAMES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "weightedmean": "weightedmean_tokens",
}
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"Tanh": np.tanh, "Identity": lambda x: x}


class SentencePooling:
    """A model with no modules.json is pooled by the mean."""

    def __init__(self, repository: Repository) -> None:
        self._modes, self._pools_prefix = ["mean"], True
        self._dense: list[tuple[np.ndarray, np.ndarray | float, str]] = []
        for module in repository.settings("modules.json"):
            kind, folder = module["type"].rpartition(".")[2], module["path"] + "/"
            if kind == "Pooling":
                self._read_modes(repository, folder)
            elif kind == "Dense":
                self._read_dense(repository, folder)
            elif kind not in ("Transformer", "Normalize"):  # Only directions matter to a student.
                raise ModelError(f"{repository.name}: its module {module['type']} is not supported.")
        reading = repository.settings("sentence_bert_config.json")
        self.max_tokens: int | None = reading.get("max_seq_length")
        self.lower_case: bool = reading.get("do_lower_case", False)
        prompting = repository.settings("config_sentence_transformers.json")
        self.prefix: str = (prompting.get("prompts") or {}).get(prompting.get("default_prompt_name"), "")

    @property
    def difference_from_mean(self) -> str:
        """Empty if a sentence's vector is the mean of its states, and so lies in their space."""
        is_mean = self._modes == ["mean"] and not self._dense
        return "" if is_mean else f"{'+'.join(self._modes)}, {len(self._dense)} dense"

    def __call__(self, documents: Sequence[np.ndarray], prefix_end: int = 0) -> np.ndarray:
        """Each document is its states, markers and prefix included."""
        first = 0 if self._pools_prefix else prefix_end
        pooled_NE = np.hstack(
            [
                [_POOLS[mode](x_TE if mode == "cls" else x_TE[first:]) for x_TE in documents]
                for mode in self._modes
            ]
        )
        for matrix_EN, bias_N, activation in self._dense:
            pooled_NE = _ACTIVATIONS[activation](pooled_NE @ matrix_EN + bias_N)
        return pooled_NE

    def _read_modes(self, repository: Repository, folder: str) -> None:
        config = repository.settings(f"{folder}config.json")
        flagged = [mode for mode in _POOLS if config.get(f"pooling_mode_{_OLDER_NAMES.get(mode, mode)}")]
        named = config.get("pooling_mode") or flagged or "mean"
        self._modes = [named] if isinstance(named, str) else named
        if not set(self._modes) <= set(_POOLS):
            raise ModelError(f"{repository.name}: its pooling, {named!r}, is not supported.")
        self._pools_prefix = config.get("include_prompt", True)

    def _read_dense(self, repository: Repository, folder: str) -> None:
        activation = repository.settings(f"{folder}config.json").get("activation_function", "Tanh")
        if (name := activation.rpartition(".")[2]) not in _ACTIVATIONS:
            raise ModelError(f"{repository.name}: its dense layer's activation, {name}, is not supported.")
        weights = repository.tensors(folder)
        self._dense.append((weights["linear.weight"].T, weights.get("linear.bias", 0.0), name))
