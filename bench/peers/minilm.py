"""MiniLM, frozen or fine-tuned. Both run in int8 on ONNX Runtime, in unpadded batches of one length."""

import json
import math
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import timing
from huggingface_hub import hf_hub_download
from sets import EXTRACTION, SCORING, Split, score
from sklearn.linear_model import LogisticRegression, Ridge
from tokenizers import Encoding, Tokenizer

from peers.peer import Peer, Settings, teacher_of
from peers.words import WORD, Offsets, to_spans, to_tags

BATCH_TOKENS = (256, 1024)
SLOWER_FUSIONS = ("SkipLayerNormFusion", "BiasGeluFusion")  # On a CPU, than the operators that they replace.
# A text is cut at the length that all-MiniLM-L6-v2 was made for. A tagger reads all that it can.
READ_TOKENS, TAGGED_TOKENS = 256, 512
# Fine-tuning's cost is in these two. Each sentence of sib200_topic comes 22 times an epoch, in translation.
TRAINED_TOKENS = 128
EPOCHS = {
    "banking77": 3,
    "clinc150": 2,
    "newsgroups20": 1,
    "sst2": 2,
    "sib200_topic": 0.5,
    "cebab_stars": 2,
    "restaurant8k": 4,
    "wnut17": 4,
    "uner_en": 2,
    "uner_zh": 3,
}
LEAST_STEPS = 200  # For a training on few rows.
MOST_FP32_CHARACTERS = 250_000
NO_TAG = -100  # PyTorch's cross-entropy passes over it.


class Head(NamedTuple):
    weights_DC: np.ndarray
    bias_C: np.ndarray
    names_C: np.ndarray  # Labels or tags. A scorer has none.


class Encoder:
    """Runs a folder that `minilm_training.export` wrote."""

    def __init__(self, folder: Path, precision: str = "int8") -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.folder = folder
        self._session = onnxruntime.InferenceSession(
            folder / f"{precision}.onnx", options, disabled_optimizers=SLOWER_FUSIONS
        )
        self._words_VD = np.asarray(np.load(folder / "words.npy", mmap_mode="r"))
        self._positions_TD = np.load(folder / "positions.npy")

    def run(self, ids_BT: np.ndarray) -> np.ndarray:
        """A vector for each text or, in a tagger, for each token."""
        x_BTD = self._words_VD[ids_BT] + self._positions_TD[: ids_BT.shape[1]]
        return self._session.run(None, {"embeddings": x_BTD})[0]

    def read(self, encodings: Sequence[Encoding]) -> list[np.ndarray]:
        found: dict[int, np.ndarray] = {}
        for rows, ids_BT in _batches(encodings, BATCH_TOKENS[0]):
            found.update(zip(rows, self.run(ids_BT), strict=True))
        return [found[row] for row in range(len(encodings))]


class MiniLm(Peer):
    _encoder: Encoder
    _head: Head

    @property
    def _is_tagger(self) -> bool:
        return self.labelled.name in EXTRACTION

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_file(hf_hub_download(teacher_of(self.labelled), "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.enable_truncation(TAGGED_TOKENS if self._is_tagger else READ_TOKENS)
        return tokenizer

    def _read_training_rows(self) -> float:
        """The frozen model's vectors, which both peers need, and the seconds that they took."""
        folder, texts = self.shared / "frozen-encoder", self.labelled.train[0]
        if not (folder / "seconds.json").exists():
            from peers.minilm_training import export, pretrained

            export(pretrained(teacher_of(self.labelled)), folder, is_tagger=False)
            (folder / "fp32.onnx").unlink()
            encoder, tokenize = Encoder(folder), self._tokenizer.encode_batch_fast
            vectors, seconds = timing.timed(lambda: encoder.read(tokenize(texts)))
            np.save(folder / "vectors.npy", vectors)
            (folder / "seconds.json").write_text(json.dumps(seconds))
        self._encoder = Encoder(folder)
        self._vector_of = dict(zip(texts, np.load(folder / "vectors.npy"), strict=True))
        return json.loads((folder / "seconds.json").read_text())

    def _linear_probe(self, train: Split, strength: float) -> Head:
        vectors_ND = np.array([self._vector_of[text] for text in train[0]])
        if self.labelled.name in SCORING:
            ridge = Ridge(10 / strength).fit(vectors_ND, train[1])
            return Head(ridge.coef_[:, None], np.array([ridge.intercept_], np.float32), np.array([]))
        fitted = LogisticRegression(C=strength, max_iter=500).fit(vectors_ND, train[1])
        weights_DC, bias_C = fitted.coef_.T.astype(np.float32), fitted.intercept_.astype(np.float32)
        if len(bias_C) == 1:  # Two labels share one logit.
            weights_DC, bias_C = np.c_[-weights_DC, weights_DC] / 2, np.r_[-bias_C, bias_C] / 2
        return Head(weights_DC, bias_C, fitted.classes_)

    def predict(self, texts: list[str]) -> list[Any]:
        return self._predict(self._encoder, texts)

    def _predict(self, encoder: Encoder, texts: list[str]) -> list[Any]:
        encodings = self._tokenizer.encode_batch(texts)
        return self._answers(texts, encodings, encoder.read(encodings))

    def _answers(
        self, texts: list[str], encodings: Sequence[Encoding], states: list[np.ndarray]
    ) -> list[Any]:
        weights_DC, bias_C, names_C = self._head
        if not self._is_tagger:
            logits_NC = np.array(states) @ weights_DC + bias_C
            return (names_C[logits_NC.argmax(axis=1)] if len(names_C) else logits_NC[:, 0]).tolist()
        spans = []
        for text, encoding, states_TD in zip(texts, encodings, states, strict=True):
            firsts, offsets = _words(text, encoding)
            tags = names_C[(states_TD[firsts] @ weights_DC + bias_C).argmax(axis=1)]
            spans.append(to_spans(offsets, tags.tolist()))
        return spans

    def save(self, folder: Path) -> None:
        encoder = str(self._encoder.folder.relative_to(self.shared))
        np.savez(folder / "head.npz", *self._head, encoder=encoder)

    def load(self, folder: Path) -> None:
        *head, encoder = (array for _, array in sorted(np.load(folder / "head.npz").items()))
        self._head, self._encoder = Head(*head), Encoder(self.shared / str(encoder))

    def bare_calls(self, texts: list[str]) -> list[timing.Work]:
        """The tokenizer, the encoder and the head. Making the batches and the answers is left out."""
        tokenize = self._tokenizer.encode_batch if self._is_tagger else self._tokenizer.encode_batch_fast

        def call(batches: list[tuple[list[int], np.ndarray]]) -> None:
            tokenize(texts)
            for _, ids_BT in batches:
                (self._encoder.run(ids_BT) @ self._head.weights_DC + self._head.bias_C).argmax(axis=-1)

        return [partial(call, _batches(tokenize(texts), size)) for size in BATCH_TOKENS]


class FrozenMiniLm(MiniLm):
    """Its sentence vectors, under logistic or ridge regression."""

    packages = ("onnxruntime", "scikit-learn")
    tuning_seconds = 15

    def recipe(self) -> Settings:
        return {"C": 30.0}

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {"C": (10.0, 100.0, 3.0, 300.0, 1.0)}

    def set_up(self) -> float:
        return self._read_training_rows()

    def fit(self, train: Split, settings: Settings) -> None:
        self._head = self._linear_probe(train, settings["C"])

    def predict(self, texts: list[str]) -> list[Any]:
        known = getattr(self, "_vector_of", {})
        if all(text in known for text in texts):  # Held-out training rows need not be read for each trial.
            return self._answers(texts, [], [known[text] for text in texts])
        return super().predict(texts)


class FineTunedMiniLm(MiniLm):
    """Every weight is trained. A classifier's or scorer's head starts as the frozen model's.

    So a few epochs go to improving on that model, where a random head would spend them catching up.
    """

    packages = ("onnxruntime", "torch", "transformers")
    tuning_seconds = 0  # One trial costs as much as all the other peers together.

    def recipe(self) -> Settings:
        batch_rows = 16 if self._is_tagger else 32
        steps = math.ceil(len(self.labelled.train[0]) / batch_rows)
        epochs = max(EPOCHS[self.labelled.name], LEAST_STEPS // steps)
        return {"learning_rate": 1e-4, "epochs": epochs, "batch_rows": batch_rows}

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {"learning_rate": (5e-5, 2e-4), "epochs": (2 * self.recipe()["epochs"],)}

    def set_up(self) -> float:
        import peers.minilm_training  # noqa: F401  Importing PyTorch is not training.

        return 0.0 if self._is_tagger else self._read_training_rows()

    def fit(self, train: Split, settings: Settings) -> None:
        from peers.minilm_training import export, fine_tune, pretrained

        model, encodings = pretrained(teacher_of(self.labelled)), self._tokenizer.encode_batch(train[0])
        ids = [encoding.ids for encoding in encodings]
        if self._is_tagger:
            names_C, targets = _tag_targets(train, encodings)
            weights_DC = np.random.default_rng(0).normal(0, 0.02, (model.config.hidden_size, len(names_C)))
            head = Head(weights_DC, np.zeros(len(names_C), np.float32), names_C)
        else:
            head = self._linear_probe(train, strength=10.0)
            ids = [[*row[:-1][: TRAINED_TOKENS - 1], row[-1]] for row in ids]
            targets = np.searchsorted(head.names_C, train[1]).tolist() if len(head.names_C) else train[1]
        self._head = Head(*fine_tune(model, *head[:2], ids, targets, **settings), head.names_C)
        folder = self.shared / "fine-tuned-encoder"
        shutil.rmtree(folder, ignore_errors=True)  # An earlier trial's arrays are still mapped.
        export(model, folder, self._is_tagger)
        self._encoder = Encoder(folder)

    def other_scores(self) -> dict[str, float]:
        """What int8 costs it. On a long test split that would take minutes to learn."""
        if sum(map(len, self.labelled.test[0])) > MOST_FP32_CHARACTERS:
            return {}
        predicted = self._predict(Encoder(self._encoder.folder, "fp32"), self.labelled.test[0])
        return {"fp32": score(self.labelled.name, *self.labelled.test, predicted)}


def _batches(encodings: Sequence[Encoding], most_tokens: int) -> list[tuple[list[int], np.ndarray]]:
    """Each batch's rows and ids."""
    rows_of_length = defaultdict(list)
    for row, encoding in enumerate(encodings):
        rows_of_length[len(encoding)].append(row)
    parts = [
        part.tolist()
        for length, rows in sorted(rows_of_length.items())
        for part in np.array_split(rows, min(math.ceil(length * len(rows) / most_tokens), len(rows)))
    ]
    return [(rows, np.array([encodings[row].ids for row in rows])) for rows in parts]


def _words(text: str, encoding: Encoding) -> tuple[list[int], Offsets]:
    """The first token of each word, which carries its tag, and the word's place."""
    word_starts = {match.start() for match in WORD.finditer(text)}
    firsts: list[int] = []
    offsets: list[tuple[int, int]] = []
    for token, (start, end) in enumerate(encoding.offsets):
        start = end - len(text[start:end].lstrip())
        if start == end:
            continue
        if offsets and start == offsets[-1][0]:  # A lone word marker shares the place of the next piece.
            firsts[-1], offsets[-1] = token, (start, end)
        elif offsets and start not in word_starts:
            offsets[-1] = offsets[-1][0], end
        else:
            firsts.append(token)
            offsets.append((start, end))
    return firsts, offsets


def _tag_targets(train: Split, encodings: Sequence[Encoding]) -> tuple[np.ndarray, list[Any]]:
    """The tags, and for each text the number of each token's."""
    labels = {label for spans in train[1] for *_, label in spans}
    names_C, targets = np.array(sorted(["O", *(edge + label for edge in "BI" for label in labels)])), []
    for text, spans, encoding in zip(*train, encodings, strict=True):
        firsts, offsets = _words(text, encoding)
        tag_T = np.full(len(encoding), NO_TAG)
        tag_T[firsts] = np.searchsorted(names_C, to_tags(offsets, spans))
        targets.append(tag_T)
    return names_C, targets
