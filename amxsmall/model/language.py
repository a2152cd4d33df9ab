"""A causal language model as a folder holds it. Its embeddings are tied: the table is also the readout."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.errors import ModelError
from amxsmall.model import folder
from amxsmall.model.config import LARGEST_SETTING, Config
from amxsmall.model.network import Network
from amxsmall.model.weights import Arrays
from amxsmall.text.bpe import BytePairTokenizer

TASK = "generation"
MIN_TOKEN_COUNT = 32


@dataclass
class LanguageModel:
    config: Config
    tokenizer: BytePairTokenizer
    weights: Arrays
    token_counts: np.ndarray  # How often training asked for each token, (V,).
    chat: bool = False  # Prompts go into the chat template. Otherwise they are text to continue.
    min_token_count: int = MIN_TOKEN_COUNT  # Decoding bans rarer tokens, whose rows are barely trained.
    # It abstains where that token's logit beats all others by more than this. None never abstains.
    abstention_margin: float | None = None
    history: dict[str, Any] = field(default_factory=dict)  # How it was trained, as JSON.

    def network(self, precision: str = "fp32") -> Network:
        return Network.for_inference(self.config, self.weights, precision)

    def allowed_tokens(self, least_count: int) -> np.ndarray:
        """Which tokens decoding may write, (V,). It may always stop, and never writes the other markers."""
        allowed_V = self.token_counts >= least_count
        allowed_V[[self.tokenizer.start_id, self.tokenizer.unknown_id]] = False
        allowed_V[self.tokenizer.end_id] = True
        return allowed_V

    def stored(self) -> folder.Stored:
        details = {name: getattr(self, name) for name in _DETAIL_KINDS}
        extras = {"token_counts": self.token_counts}
        return folder.Stored(TASK, self.config, self.tokenizer, self.weights, extras, details)

    @classmethod
    def from_stored(cls, stored: folder.Stored) -> Self:
        if not isinstance(stored.tokenizer, BytePairTokenizer):
            raise ValueError("a language model needs a byte-level tokenizer")
        details = {name: stored.details[name] for name in _DETAIL_KINDS}
        for name, kinds in _DETAIL_KINDS.items():
            if not isinstance(details[name], kinds) or details[name] != details[name]:  # NaN
                raise ValueError(f"{name} cannot be {details[name]!r:.40}")
        if abs(details["min_token_count"]) > LARGEST_SETTING:
            raise ValueError(f"min_token_count must be at most {LARGEST_SETTING:,}")
        if stored.extras["token_counts"].shape != (stored.config.vocabulary_size,):
            raise ValueError("token_counts needs a count for each token")
        return cls(stored.config, stored.tokenizer, stored.weights, stored.extras["token_counts"], **details)

    @classmethod
    def load(cls, name_or_folder: folder.Location) -> Self:
        stored = folder.load(name_or_folder)
        if stored.task != TASK:
            raise ModelError(
                f"{name_or_folder} is not a language model: its task is {stored.task}. "
                "Name `instruct`, or a model from `amxsmall pretrain`."
            )
        try:
            return cls.from_stored(stored)
        except (ValueError, LookupError) as error:
            raise folder.damaged(folder.locate(name_or_folder) / folder.CONFIG, error) from error


# People tune some of these by editing config.json.
_DETAIL_KINDS: dict[str, Any] = {
    "chat": bool,
    "min_token_count": int,
    "abstention_margin": int | float | None,
    "history": dict,
}


def readout_input(states_TD: Tensor) -> Tensor:
    """Scaled so that the size of a logit does not grow with the width."""
    return states_TD * states_TD.shape[1] ** -0.5


def readout(network: Network, states_TD: Tensor) -> Tensor:
    """The logits of the next token, (T, V), from the embedding table that read the last."""
    return readout_input(states_TD) @ network.weights["embedding"].transpose()
