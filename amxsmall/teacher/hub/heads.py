"""A classifier, regressor or token tagger from the hub, answering in the fields that `train` reads."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from amxsmall.errors import ModelError
from amxsmall.files import file_digest
from amxsmall.rows.tags import UNSPACED_RANGES, tagged_spans
from amxsmall.teacher.hub.bert import Bert
from amxsmall.teacher.hub.repository import Repository
from amxsmall.teacher.hub.tokenizer import HubTokenizer, Pieces
from amxsmall.teacher.journal import journal_digest

DECIMALS = 4
# Each family's dense layer over the first marker, its activation, and its output layer.
_SEQUENCE_HEADS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray], str]] = {
    "bert": ("pooler.dense", np.tanh, "classifier"),
    "distilbert": ("pre_classifier", lambda x: np.maximum(x, 0), "classifier"),
}
_ROBERTA_HEAD = ("classifier.dense", np.tanh, "classifier.out_proj")
# A span may end between any two of these. Korean has blanks, but its particles are joined to names.
_TAGGED_BY_CHARACTER = re.compile(f"[{UNSPACED_RANGES}\u1100-\u11ff\u3130-\u318f\uac00-\ud7ff]")


class TaskTeacher:
    def __init__(self, name: str, *, multi_label: bool = False, precision: str = "int8") -> None:
        repository = Repository(name)
        self.body, self.pieces = Bert(repository, precision), HubTokenizer(repository)
        config, weights = self.body.config, self.body.head_weights
        architecture = (config.get("architectures") or ["model with no head"])[0]
        self.is_tagger = architecture.endswith("ForTokenClassification")
        if not self.is_tagger and not architecture.endswith("ForSequenceClassification"):
            raise ModelError(
                f"{name} is a {architecture}, which gives no labels. Name a model for text classification or "
                "token classification. To learn from a sentence encoder, use `amxsmall distil`."
            )
        dense, self._activation, out = _SEQUENCE_HEADS.get(config["model_type"], _ROBERTA_HEAD)
        try:
            parts = ["classifier"] if self.is_tagger else [dense, out]
            self._layers = [(weights[f"{part}.weight"].T, weights[f"{part}.bias"]) for part in parts]
        except KeyError as error:
            raise ModelError(f"{name}: its weights lack {error}, which a {architecture} has.") from None
        named = config.get("id2label", {})
        self.labels = [str(named.get(str(n), f"LABEL_{n}")) for n in range(len(self._layers[-1][1]))]
        problem = config.get("problem_type")
        self.is_multi_label = multi_label or problem == "multi_label_classification"
        if problem == "regression" and len(self.labels) > 1:
            raise ModelError(f"{name} predicts {len(self.labels)} numbers, and a scorer learns one.")
        self._window = self.body.max_tokens - self.pieces.markers

    def fingerprint(self) -> str:
        weights = [file_digest(path) for path in self.body.files]
        return journal_digest([self.labels, self.is_multi_label, self.pieces.to_json(), weights])

    def answer(self, texts: Sequence[str]) -> list[dict[str, Any]]:
        """A text that is longer than the model's limit is read in windows, all of it."""
        split = self.pieces.split(texts)
        # A tag depends on the words around it, so a tagger's windows overlap.
        margin = self._window // 8 if self.is_tagger else 0
        windows = [_windows(len(pieces.ids), self._window, margin) for pieces in split]
        documents = [
            self.pieces.marked(pieces.ids[max(start - margin, 0) : end + margin])
            for pieces, owned in zip(split, windows, strict=True)
            for start, end in owned
        ]
        states, answers = iter(self.body.states(documents)[0]), []
        for text, pieces, owned in zip(texts, split, windows, strict=True):
            if self.is_tagger:
                firsts = (len(self.pieces.opening) + min(start, margin) for start, _ in owned)
                parts = [
                    next(states)[first : first + b - a] for first, (a, b) in zip(firsts, owned, strict=True)
                ]
                tags_TL = softmax(self._logits(np.concatenate(parts)), axis=1)
                answers.append({"spans": spans_of(text, pieces, tags_TL, self.labels)})
            else:
                answers.append(self._verdict(self._logits(np.array([next(states)[0] for _ in owned]))))
        return answers

    def _logits(self, states_ND: np.ndarray) -> np.ndarray:
        *hidden, (matrix_DL, bias_L) = self._layers
        for matrix_DD, bias_D in hidden:
            states_ND = self._activation(states_ND @ matrix_DD + bias_D)
        return (states_ND @ matrix_DL + bias_L).astype(np.float64)

    def _verdict(self, logits_WL: np.ndarray) -> dict[str, Any]:
        """Windows are of one length, so their mean is fair. With several labels a row, any window counts."""
        if len(self.labels) == 1 and not self.is_multi_label:
            return {"score": round(float(logits_WL.mean()), DECIMALS)}
        chance_L = (
            expit(logits_WL).max(axis=0) if self.is_multi_label else softmax(logits_WL, axis=1).mean(axis=0)
        )
        likely = [label for label, chance in zip(self.labels, chance_L, strict=True) if chance >= 0.5]
        return {
            "label": likely if self.is_multi_label else self.labels[chance_L.argmax()],
            "probabilities": dict(zip(self.labels, chance_L.round(DECIMALS).tolist(), strict=True)),
        }


def _windows(tokens: int, room: int, margin: int) -> list[tuple[int, int]]:
    """The tokens that each window answers for, in equal parts that leave room for the margins."""
    count = 1 if tokens <= room else -(-tokens // (room - 2 * margin))
    return list(pairwise(np.arange(count + 1) * tokens // count))


def spans_of(text: str, pieces: Pieces, tags_TL: np.ndarray, tags: Sequence[str]) -> list[dict[str, Any]]:
    """A word takes the tag of its first token, the only one that most taggers were taught."""
    words = _words(text, pieces)
    tags_WL = tags_TL[[token for token, _, _ in words]]
    word_edges = [(number, number + 1) for number in range(len(words))]
    return [
        {
            "start": words[first][1],
            "end": words[end - 1][2],
            "label": label,
            "confidence": round(float(tags_WL[first:end].max(axis=1).min()), DECIMALS),
        }
        for first, end, label in tagged_spans(word_edges, [tags[best] for best in tags_WL.argmax(axis=1)])
    ]


def _words(text: str, pieces: Pieces) -> list[tuple[int, int, int]]:
    """The first token, start and end of each word. XLM-R's own words run from blank to blank."""
    words: list[tuple[int, int, int]] = []
    for token, (start, end) in enumerate(zip(pieces.starts.tolist(), pieces.ends.tolist(), strict=True)):
        start = end - len(text[start:end].lstrip())
        if start == end:
            continue
        if words and (
            start < words[-1][2] or (start == words[-1][2] and _joins(text[start - 1], text[start]))
        ):
            words[-1] = (*words[-1][:2], max(end, words[-1][2]))
        else:
            words.append((token, start, end))
    return words


def _joins(before: str, after: str) -> bool:
    kinds = [unicodedata.category(character)[0] for character in (before, after)]
    is_spaced = not _TAGGED_BY_CHARACTER.search(before + after)
    return kinds[1] == "M" or (is_spaced and set(kinds) <= set("LMN"))
