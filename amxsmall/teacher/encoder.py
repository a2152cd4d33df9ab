"""A sentence encoder from the hub, whose states a student learns to match."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from amxsmall.errors import ModelError
from amxsmall.teacher.hub.bert import Bert, unsupported
from amxsmall.teacher.hub.graph import OnnxGraph
from amxsmall.teacher.hub.pooling import SentencePooling
from amxsmall.teacher.hub.repository import Repository
from amxsmall.teacher.hub.tokenizer import HubTokenizer
from amxsmall.text.tokenizer_file import tokenizer_from_json
from amxsmall.text.tokens import Tokenizer

MAX_TOKENS = 254  # With its two markers, the longest text that sentence encoders are commonly trained on.
USUAL_GRAPH = "onnx/model.onnx"


@dataclass(frozen=True)
class TeacherStates:
    """What the teacher made of N texts. Text i owns tokens bounds[i]:bounds[i + 1]."""

    states_TE: np.ndarray
    ends_T: np.ndarray  # The character offset at which each token ends.
    bounds: np.ndarray
    sentences_NE: np.ndarray  # Pooled as sentence-transformers would, but not brought to unit length.
    middle_TE: np.ndarray | None = None  # The states of an earlier layer, if one was asked for.


class Encoder:
    def __init__(
        self,
        model: str,
        file: str = "",
        threads: int = 1,
        *,
        prefix: str | None = None,
        precision: str = "int8",
    ) -> None:
        """`model` is a folder or a Hugging Face name. `file` names an ONNX graph to run in its place.

        `prefix` goes before every text. None takes the model's own default prompt, if it has one.
        """
        self._repository = repository = Repository(model)
        file = file or _graph_if_needed(repository)
        self.body = (
            OnnxGraph(repository.require(file), threads) if file else Bert(repository, precision, threads)
        )
        self.pieces = HubTokenizer(repository)
        self.pooling = SentencePooling(repository)
        self._prefix = self.pooling.prefix if prefix is None else prefix
        self._prefix_ids = self.pieces.split([self._prefix.rstrip()])[0].ids
        longest = min(self.body.max_tokens, self.pooling.max_tokens or self.body.max_tokens)
        self.max_tokens = min(MAX_TOKENS, longest - self.pieces.markers - len(self._prefix_ids))

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for path in self.body.files:
            digest.update(path.read_bytes())
        stored = self._repository.find("tokenizer.json")
        digest.update((stored.read_text(encoding="utf-8") if stored else self.pieces.to_json()).encode())
        digest.update((self._prefix + self.pooling.difference_from_mean).encode())
        return digest.hexdigest()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """Our own tokenizer for the teacher's vocabulary, which a student can run without the library."""
        try:
            return tokenizer_from_json(self.pieces.to_json())
        except ModelError as error:
            raise ModelError(
                f"{self._repository.name}: a student cannot take over this teacher's vocabulary "
                f'({error.__cause__}). Set student.vocabulary to "bpe" or "cased-bpe".'
            ) from error

    def embedding_table(self) -> np.ndarray:
        """The input embeddings, (V, E)."""
        return self.body.embedding_table(self.pieces.vocabulary_size)

    def read(self, texts: Sequence[str], middle_layer: int = 0) -> TeacherStates:
        """The caller has left out texts of more than `max_tokens`. Layers are counted from 1."""
        split = self.pieces.split([text.lower() for text in texts] if self.pooling.lower_case else texts)
        sentences_NE, (final, *middle) = self._run([pieces.ids for pieces in split], middle_layer)
        # XLM-R's word marker can be a token by itself, which ends where the next one does.
        kept = [np.append(np.diff(pieces.ends) != 0, True)[: len(pieces.ids)] for pieces in split]
        kept_T = np.concatenate(kept)
        return TeacherStates(
            states_TE=np.concatenate(final, dtype=np.float16)[kept_T],
            ends_T=np.concatenate([pieces.ends for pieces in split])[kept_T],
            bounds=np.cumsum([0, *map(np.count_nonzero, kept)]),
            sentences_NE=sentences_NE.astype(np.float16),
            middle_TE=np.concatenate(middle[0])[kept_T] if middle else None,
        )

    def embed(self, documents: Sequence[np.ndarray]) -> np.ndarray:
        """The sentence vector of each array of the teacher's ids, which hold no markers."""
        return self._run(documents)[0]

    def _run(
        self, documents: Sequence[np.ndarray], middle_layer: int = 0
    ) -> tuple[np.ndarray, list[list[np.ndarray]]]:
        """The sentence vectors, and for each layer the states of each document's own tokens."""
        marked = [self.pieces.marked(np.append(self._prefix_ids, ids)) for ids in documents]
        layers = self.body.states(marked, middle_layer)
        first = len(self.pieces.opening) + len(self._prefix_ids)
        sentences_NE = self.pooling(layers[0], first if len(self._prefix_ids) else 0)
        return sentences_NE, [
            [states_TE[first : first + len(ids)] for states_TE, ids in zip(layer, documents, strict=True)]
            for layer in layers
        ]


def _graph_if_needed(repository: Repository) -> str:
    """A model that our kernels cannot run may still have been exported."""
    is_ours = not unsupported(repository.settings("config.json")) and repository.has_weights()
    return "" if is_ours or not repository.find(USUAL_GRAPH) else USUAL_GRAPH
