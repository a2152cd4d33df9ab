"""Text classification: a network and an n-gram model, whose scores are joined."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import compress
from typing import Any, Self

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.autograd.layers import pool
from amxsmall.autograd.losses import binary_cross_entropy, cross_entropy
from amxsmall.errors import DataError
from amxsmall.model.chunks import Chunks, Reading
from amxsmall.model.folder import Location, Stored
from amxsmall.model.network import Network
from amxsmall.model.weights import Arrays, new_head
from amxsmall.tasks.annotation import Annotations, FieldKind, PredictionOptions, rounded
from amxsmall.tasks.columns import as_pairs, as_texts, check_validation
from amxsmall.tasks.estimator import HEAD, Estimator, read_all
from amxsmall.tasks.fine_tuning import FineTuning, Habits, TaskLoss
from amxsmall.tasks.holding_out import hold_out
from amxsmall.tasks.joining import Joining
from amxsmall.tasks.labels import Labels, is_matrix
from amxsmall.tasks.metrics import label_scores
from amxsmall.tasks.ngram_model import NgramModel
from amxsmall.tasks.starting import choose_start

PRETRAINED = Habits(rate=3e-3, embedding_rate=3, token_dropout=0.1, channel_dropout=0.1, effort=3000)
NEW = Habits(rate=2e-3, embedding_rate=10, token_dropout=0.1, channel_dropout=0.15, effort=3600)
SMOOTHING = 0.1
MOST_EMPHASIS = 4  # On the rows of a rare label.
BLOCK_ROWS = 4096


class Classifier(Estimator):
    """Gives each text one label, or any number if it was trained on lists of them. See docs/python.md."""

    task = "classification"
    _estimator_type = "classifier"  # What scikit-learn read before it had tags.

    def __init__(
        self,
        *,
        start: Location | None = None,
        preset: str | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        seed: int = 0,
        threads: int = 1,
        training_precision: str | None = None,
        precision: str = "int8",
        cascade: bool = True,
    ) -> None:
        super().__init__(
            start=start,
            preset=preset,
            epochs=epochs,
            learning_rate=learning_rate,
            seed=seed,
            threads=threads,
            training_precision=training_precision,
            precision=precision,
        )
        self.cascade = cascade

    def fit(self, texts: Any, labels: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Without `validation`, (texts, labels), a tenth of the rows stand in for it and are learnt last."""
        began, plan = time.perf_counter(), self._plan()
        check_validation(validation)
        as_matrix = is_matrix(labels)
        texts, labels = as_pairs(texts, labels, "labels")
        known = Labels.of(labels, as_matrix)
        sets = known.sets(labels, as_matrix)
        if len(set(sets)) < 2:
            raise DataError("Every row has the same labels. A classifier needs rows of at least two kinds.")
        if len({text.strip() for text in texts}) < 2:
            raise DataError(f"Every row has the text {texts[0]!r:.40}, so there is nothing to learn.")
        if validation is None:
            held_N = hold_out(texts, _rarest_labels(sets), plan.seed)
            check_texts, check_sets = list(compress(texts, held_N)), list(compress(sets, held_N))
        else:
            held_N = np.zeros(len(texts), bool)
            check_texts, check_labels = as_pairs(*validation, "validation labels")
            check_sets = known.sets(check_labels, is_matrix(validation[1]))
        targets_NC, check_NC = known.targets(sets), known.targets(check_sets)
        if any(check_sets) and not check_NC.any():
            raise DataError("The validation rows have none of the labels of the training rows.")

        start = choose_start(self.start, self.preset, texts, plan.seed)
        rng = np.random.default_rng(plan.seed)
        start.weights.update(new_head(HEAD, start.config.width, len(known.names), rng))
        if known.multi_label:  # Most labels are absent from most rows, which need not be learnt slowly.
            share_C = (targets_NC.sum(axis=0) + 1) / (len(texts) + 2)
            start.weights[f"{HEAD}.bias"][:] = np.log(share_C / (1 - share_C))
        check_chunks = Chunks(start.tokenizer.encode(check_texts), start.tokenizer.start_id)

        def judge(network: Network) -> tuple[float, int]:
            chosen_NC = known.chosen(known.probabilities(network_scores(network, check_chunks)))
            return 2 * (chosen_NC & check_NC).sum() / max(chosen_NC.sum() + check_NC.sum(), 1), len(check_NC)

        habits = PRETRAINED if start.pretrained else NEW
        tuning = FineTuning(start, start.chunks(texts), _loss(known, targets_NC), habits, plan)
        tuning.learn(~held_N, judge if check_texts else None)
        ngrams = NgramModel.fit(list(compress(texts, ~held_N)), targets_NC[~held_N], seed=plan.seed)
        joining = Joining()
        if check_texts:
            network_NC = network_scores(tuning.frozen(), check_chunks)
            joining = Joining.fit(known, network_NC, ngrams.scores(check_texts), check_NC)
        return self._finish(
            tuning,
            held_N,
            began,
            {"labels": asdict(known), "joining": asdict(joining)},
            (lambda: self._evaluate(check_texts, check_sets)) if check_texts else None,
            _extras(ngrams),
            _extras(NgramModel.fit(texts, targets_NC, seed=plan.seed)) if held_N.any() else None,
        )

    @property
    def classes_(self) -> np.ndarray:
        self._fitted()
        return self._labels.array

    def predict_proba(self, texts: Any) -> np.ndarray:
        """(N, C), in the order of `classes_`."""
        return self._probabilities(as_texts(texts), self.precision, self.cascade)[0]

    def predict(self, texts: Any) -> Any:
        """An array of labels, or for many labels a row, the form that `fit` was given."""
        p_NC = self.predict_proba(texts)
        if self._labels.as_matrix:
            return self._labels.chosen(p_NC).astype(int)
        return self._labels.named(p_NC) if self._labels.multi_label else self.classes_[p_NC.argmax(axis=1)]

    def certainty(self, texts: Any) -> np.ndarray:
        """From 0, where two answers tie, to 1. The lowest rows are the most useful to label next."""
        p_NC = self.predict_proba(texts)
        return self._labels.margin(2 * p_NC - 1 if self._labels.multi_label else p_NC)

    def evaluate(self, texts: Any, labels: Any) -> dict[str, Any]:
        """What `amxsmall eval --json` prints."""
        self._fitted()
        texts, rows = as_pairs(texts, labels, "labels")
        return self._evaluate(texts, self._labels.sets(rows, is_matrix(labels)))

    def score(self, texts: Any, labels: Any) -> float:
        """The share of rows whose whole answer is right."""
        return self.evaluate(texts, labels)["accuracy"]

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        self._fitted()
        fields: dict[str, FieldKind] = {
            "predicted_label": "labels" if self._labels.multi_label else "label",
            "confidence": "number",
        }
        return fields | {"top_labels": "ranking"} if options.top_k else fields

    def annotate(self, texts: Sequence[str], options: PredictionOptions) -> Annotations:
        p_NC, skipped, tokens = self._probabilities(texts, options.precision, options.cascade)
        names_C = np.array([str(name) for name in self._labels.names], object)
        confidence_N = rounded(self._labels.confidence(p_NC))
        if self._labels.multi_label:
            answers = [names_C[row_C].tolist() for row_C in self._labels.chosen(p_NC)]
        else:
            answers = names_C[p_NC.argmax(axis=1)].tolist()
        for row in np.flatnonzero(confidence_N < (options.min_confidence or 0)):
            answers[row] = None
        columns = {"predicted_label": answers, "confidence": confidence_N.tolist()}
        if options.top_k:
            top_NK = np.argsort(-p_NC, axis=1, kind="stable")[:, : options.top_k]
            chances = rounded(np.take_along_axis(p_NC, top_NK, axis=1)).tolist()
            columns["top_labels"] = [
                [{"label": name, "confidence": p} for name, p in zip(*row, strict=True)]
                for row in zip(names_C[top_NK].tolist(), chances, strict=True)
            ]
        given = [answer for answer in answers if answer is not None]
        counts = Counter((name for row in given for name in row) if self._labels.multi_label else given)
        return Annotations(columns, tokens, skipped, counts)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_label=True)
        return tags

    def _unpack(self, stored: Stored) -> int:
        self._labels, self._joining = Labels(**stored.details["labels"]), Joining(**stored.details["joining"])
        self._ngrams = NgramModel.from_arrays(
            {k.removeprefix("ngrams."): v for k, v in stored.extras.items()}
        )
        return len(self._labels.names)

    def _evaluate(self, texts: Sequence[str], sets: Sequence[frozenset[Any]]) -> dict[str, Any]:
        p_NC, skipped, _ = self._probabilities(texts, self.precision, self.cascade)
        predicted = [frozenset(names) for names in self._labels.named(p_NC)]
        scores = label_scores(texts, sets, predicted, rounded(self._labels.confidence(p_NC)))
        return scores | {"skipped_network": skipped / len(texts)}

    def _probabilities(
        self, texts: Sequence[str], precision: str, cascade: bool
    ) -> tuple[np.ndarray, int, int]:
        """Also returns the rows that skipped the network, and the tokens that went through it."""
        network, tokenizer = self._network(precision), self._stored.tokenizer
        p_NC, skipped, tokens = np.empty((len(texts), len(self._labels.names)), np.float32), 0, 0
        for first in range(0, len(texts), BLOCK_ROWS):
            block = texts[first : first + BLOCK_ROWS]
            ngrams_NC = self._ngrams.scores(block)
            hard = np.flatnonzero(~(bool(cascade) & self._joining.skips(self._labels, ngrams_NC)))
            chunks = Chunks(tokenizer.encode([block[row] for row in hard.tolist()]), tokenizer.start_id)
            logits_NC = self._joining.alone(ngrams_NC)
            logits_NC[hard] = self._joining.together(network_scores(network, chunks), ngrams_NC[hard])
            p_NC[first : first + BLOCK_ROWS] = self._labels.probabilities(logits_NC)
            skipped, tokens = skipped + len(block) - len(hard), tokens + len(chunks.tokens.ids)
        return p_NC, skipped, tokens


def network_scores(network: Network, chunks: Chunks) -> np.ndarray:
    """The head's logits for the mean state of each text, (N, C)."""
    sums_KD = np.empty((len(chunks.text), network.config.width), np.float32)
    for chosen, read, states_TD in read_all(network, chunks):
        sums_KD[chosen] = pool(states_TD, read.chunk_T, len(chosen)).data
    N = len(chunks.tokens.bounds) - 1
    rows_N1 = np.bincount(chunks.text, chunks.rows, N).astype(np.float32)[:, None]
    return network.head(pool(sums_KD, chunks.text, N) / rows_N1, HEAD).data


def _extras(ngrams: NgramModel) -> Arrays:
    return {f"ngrams.{name}": array for name, array in ngrams.arrays().items()}


def _loss(labels: Labels, targets_NC: np.ndarray) -> TaskLoss:
    target_N, counts_C = targets_NC.argmax(axis=1), targets_NC.sum(axis=0)
    weight_N = np.sqrt(counts_C.max() / np.maximum(counts_C, 1)).clip(max=MOST_EMPHASIS)[target_N]
    weight_N /= weight_N.mean()

    def loss(
        network: Network, states_TD: Tensor, read: Reading, text_B: np.ndarray, example_K: np.ndarray
    ) -> Tensor:
        example_T = example_K[read.chunk_T]
        means_BD = pool(states_TD, example_T, len(text_B)) / np.bincount(example_T)[:, None].astype(
            np.float32
        )
        logits_BC = network.head(means_BD, HEAD)
        if labels.multi_label:
            return binary_cross_entropy(logits_BC, targets_NC[text_B].astype(np.float32))
        return cross_entropy(logits_BC, target_N[text_B], weight_N[text_B], smoothing=SMOOTHING)

    return loss


def _rarest_labels(sets: Sequence[frozenset[Any]]) -> list[Any]:
    """Splitting by these leaves rows of every label to train on."""
    counts = Counter(name for names in sets for name in names)
    return [min(names, key=lambda name: (counts[name], name), default=None) for names in sets]
