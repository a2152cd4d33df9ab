"""Training a classifier, and calling it from Python."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import vstack

from amxsmall.autograd import Tensor
from amxsmall.autograd.losses import binary_cross_entropy, cross_entropy, soft_cross_entropy
from amxsmall.errors import DataError
from amxsmall.model.chunks import ChunkBatch, Chunks
from amxsmall.model.folder import Location, Stored
from amxsmall.model.network import Network
from amxsmall.model.weights import Arrays, new_head
from amxsmall.tasks.classification.labels import SMOOTHING, Labels, is_matrix, label_rows, names_to_learn
from amxsmall.tasks.classification.large_head import LEAST_LABELS, with_large_head
from amxsmall.tasks.classification.predictor import LabelPredictor
from amxsmall.tasks.classification.soft_labels import soft_targets
from amxsmall.tasks.classification.stacking import LabelStacking, ValidationScores, row_blocks
from amxsmall.tasks.classification.update import LabelUpdate
from amxsmall.tasks.lexical.training import WordTraining
from amxsmall.tasks.shared.annotation import Effort
from amxsmall.tasks.shared.arguments import as_texts, check_varied
from amxsmall.tasks.shared.estimator import FineTuned
from amxsmall.tasks.shared.fine_tuning import Hyperparameters, TaskLoss
from amxsmall.tasks.shared.metrics import f1_scores
from amxsmall.tasks.shared.objective import Labelled, Objective, Setup, hold_out
from amxsmall.tasks.shared.predictor import HEAD, example_means, mean_states
from amxsmall.tasks.shared.row_weights import or_ones
from amxsmall.tasks.shared.starting import Start, choose_start
from amxsmall.tasks.suspects import label_suspects

PRETRAINED = Hyperparameters(
    rate=3e-3, embedding_rate=3, token_dropout=0.1, channel_dropout=0.1, budget=3000, int8=True, crops=True
)
NEW = replace(PRETRAINED, rate=2e-3, embedding_rate=10, channel_dropout=0.15, budget=3600)
# With many rows, and many for each label, fewer and larger steps score as well.
PLENTIFUL = replace(PRETRAINED, rate=4e-3, budget=2100, batch_examples=64)
PLENTIFUL_ROWS, PLENTIFUL_ROWS_A_LABEL = 6000, 50
SCARCE, SCARCE_CHARACTERS = replace(PRETRAINED, synonym_share=0.3), 1_000_000  # With fewer rows than that.
# Large steps, or a tuned table, would part the languages that distillation aligned. Many rows make up for it.
MULTILINGUAL_RATE, MULTILINGUAL_ROWS = 1e-3, 30_000
MOST_EMPHASIS = 4  # On the rows of a rare label.


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(FineTuned[LabelPredictor]):
    """Gives each text one label, or any number if it was trained on lists of them. See docs/python.md.

    X holds texts. y holds a label or a list of labels for each, or is a matrix of 0 and 1.
    """

    task = "classification"
    _predictor_type = LabelPredictor
    _estimator_type = "classifier"  # What scikit-learn read before it had tags.

    cascade: bool = True
    effort: Effort = "default"
    update: bool | None = None  # Whether `start` is a model to update. None lets the rows decide.

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        validation: tuple[Any, ...] | None = None,
        probabilities: Any = None,
        sample_weight: Any = None,
        checkpoint: Location | None = None,
    ) -> Self:
        """Without `validation`, another (X, y), a tenth of the rows stand in for it and are learnt last.

        `probabilities` are a teacher's: {label: p} or None for each row, or a matrix like `predict_proba`'s.
        `checkpoint` is a folder for a long training's state, from which the same call resumes.
        """
        return self._fit(
            X, y, validation, checkpoint, probabilities=probabilities, sample_weight=sample_weight
        )

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        return self._fitted().labels.array

    def predict(self, X: Any) -> Any:
        """An array of labels, or for many labels a row, the form that `fit` was given."""
        labels, blocks = self._fitted().labels, self._probabilities(X)
        if labels.as_matrix:
            return np.concatenate([labels.chosen(p_BC).astype(int) for p_BC in blocks])
        if labels.multi_label:
            return [names for p_BC in blocks for names in labels.named(p_BC)]
        return labels.array[np.concatenate([p_BC.argmax(axis=1) for p_BC in blocks])]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A row for each text, and a column for each of `classes_`."""
        return self._fitted().chances(as_texts(X), self._options()).p_NC

    def certainty(self, X: Any) -> np.ndarray:
        """From 0, where two answers tie, to 1. The lowest rows are the most useful to label next."""
        labels, blocks = self._fitted().labels, self._probabilities(X)
        return np.concatenate(
            [labels.margin(2 * p_BC - 1 if labels.multi_label else p_BC) for p_BC in blocks]
        )

    def novelty(self, X: Any) -> np.ndarray:
        """How unlike the training rows each text is, from 0 to 1. Of texts like them, 5% are above 0.95."""
        return self._fitted().novelties(as_texts(X), self._options())[0]

    def explain(self, X: Any) -> list[list[dict[str, Any]]]:
        """For each text, the words that spoke most for its answer: `start`, `end`, `text` and `weight`."""
        return (
            self._fitted()
            .annotate(as_texts(X), replace(self._options(), explain=True))
            .columns["explanation"]
        )

    def suspects(self, X: Any, y: Any) -> list[dict[str, Any]]:
        """The rows whose labels are probably wrong, the most suspect first. It needs no `fit`."""
        self._check_settings()
        return self._objective(X, y).suspects(self.start, int(self.seed))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose whole answer is right."""
        return self.evaluate(X, y, sample_weight)["accuracy"]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_label=True)
        return tags

    def _probabilities(self, X: Any) -> Iterator[np.ndarray]:
        return (block.p_NC for _, block in self._fitted().in_blocks(as_texts(X), self._options()))

    def _objective(
        self, X: Any, y: Any, probabilities: Any = None, update: LabelUpdate | None = None
    ) -> "LabelObjective":
        return LabelObjective(X, y, probabilities, update)

    def _update(self, earlier: LabelPredictor, name: str, X: Any, y: Any) -> LabelUpdate:
        return LabelUpdate(earlier, name, X, y)

    def _labelled(self, X: Any, y: Any) -> Labelled:
        return labelled(X, y, self._fitted().labels)


class LabelObjective(Objective[LabelPredictor]):
    has_first_tier = True

    def __init__(self, X: Any, y: Any, probabilities: Any, update: LabelUpdate | None = None) -> None:
        self._given_texts = texts = as_texts(X)
        answers = label_rows(y, "labels", texts)
        self._labels = labels = update.labels if update else Labels.of(answers, is_matrix(y))
        self.rows = Labelled(texts, labels.sets(answers, is_matrix(y)))
        if len(set(self.rows.answers)) < 2 and not update:
            raise DataError("Every row has the same labels. A classifier needs rows of at least two kinds.")
        if not update:
            check_varied(texts)
        self._given_NC = labels.sparse_targets(self.rows.answers)
        self._targets_NC = self._given_NC  # Of bool, or with a teacher's probabilities, of float32.
        if probabilities is not None:
            self._targets_NC = soft_targets(labels, self._given_NC, probabilities)
        self.update, self._stacking = update, update.earlier.stacking if update else LabelStacking()
        if update:
            update.targets_NC = self._targets_NC
        self._word_training: WordTraining | None = None

    def split(self, *arguments: Any) -> np.ndarray:
        """The names join afterwards, so that none is held out."""
        super().split(*arguments)
        if not self.update and (named := names_to_learn(self._labels.names, len(self.rows.inputs))):
            self._add_names(named)
        return self.held_N

    def held_out(self, seed: int) -> np.ndarray:
        """Splitting by each row's rarest label leaves rows of every label to train on."""
        texts, sets = self.rows
        counts = Counter(name for names in sets for name in names)
        rarest = [min(names, key=lambda name: (counts[name], name), default=None) for names in sets]
        return hold_out(texts, rarest, seed)

    def checked_validation(self, X: Any, y: Any) -> Labelled:
        rows = labelled(X, y, self._labels, "validation labels")
        if any(rows.answers) and not frozenset().union(*rows.answers).intersection(self._labels.names):
            raise DataError("The validation rows have none of the labels of the training rows.")
        return rows

    def set_up(self, start: Location | None, preset: str | None, seed: int) -> Setup:
        body = choose_start(start, preset, self._given_texts, seed)
        body.weights.update(self.update.head() if self.update else self._head(body.config.width, seed))
        self._tokenizer = body.tokenizer
        self._check_chunks = Chunks(body.tokenizer.encode(self.validation.inputs), body.tokenizer.start_id)
        self._check_NC = self._labels.sparse_targets(self.validation.answers)
        setup = Setup(body, body.chunks(self.rows.inputs), self._loss(), self._hyperparameters(body))
        if len(self._labels.names) < LEAST_LABELS:
            return setup
        weight_N = None if self._labels.multi_label else self._emphasis()[1]
        return with_large_head(
            setup, self.rows.inputs, self._targets_NC, weight_N, self.held_N, bool(self.update)
        )

    def validate(self, network: Network) -> tuple[float, int]:
        labels, true_NC = self._labels, self._check_NC
        means_ND, right, chosen = mean_states(network, self._check_chunks).data, 0, 0
        for rows in row_blocks(*true_NC.shape):
            chosen_BC = labels.chosen(labels.probabilities(network.head(Tensor(means_ND[rows]), HEAD).data))
            right, chosen = right + (chosen_BC & true_NC[rows].toarray()).sum(), chosen + chosen_BC.sum()
        return f1_scores(right, chosen, true_NC.nnz)["f1"], len(means_ND)

    def fit_first_tier(self, wanted_N: np.ndarray, seed: int) -> None:
        self._word_training = self._word_training or WordTraining(
            self.rows.inputs,
            self._targets_NC,
            seed=seed,
            weight_N=self.weight_N,
            start=self.update and self.update.first_tier_start(),
            seconds=self.first_tier_seconds,
        )
        self._words = self._word_training.learn(wanted_N)

    def calibrate(self, network: Network) -> None:
        scores = ValidationScores.of(self._labels, self._words, network, self._tokenizer, *self.validation)
        self._stacking = LabelStacking.fit(self._labels, scores)

    def predictor(self, network: Stored) -> LabelPredictor:
        return LabelPredictor.of(network, self._labels, self._stacking, self._words)

    def suspects(self, start: Location | None, seed: int) -> list[dict[str, Any]]:
        (texts, given), labels = self.rows, self._labels

        def answer(names: Iterable[Any]) -> Any:
            return sorted(names) if labels.multi_label else min(names)

        return [
            {
                "row": row,
                "text": texts[row],
                "label": answer(given[row]),
                "suggested_label": answer(labels.names[column] for column in columns),
                "suspicion": suspicion,
            }
            for row, columns, suspicion in label_suspects(
                texts, self._given_NC, labels.multi_label, start, seed
            )
        ]

    def _add_names(self, named: dict[Any, str]) -> None:
        answers, (texts, given) = [frozenset([name]) for name in named], self.rows
        self.rows = Labelled([*texts, *named.values()], given + answers)
        names_RC = self._labels.sparse_targets(answers)
        self._given_NC, self._targets_NC = (
            vstack([x, names_RC], "csr") for x in (self._given_NC, self._targets_NC)
        )
        self.held_N = np.append(self.held_N, np.zeros(len(named), bool))
        if self.weight_N is not None:
            self.weight_N = np.append(self.weight_N, np.ones(len(named)))

    def _hyperparameters(self, body: Start) -> Hyperparameters:
        texts, chosen = self.rows.inputs, PRETRAINED
        if not body.pretrained:
            return NEW
        if len(texts) < PLENTIFUL_ROWS:
            chosen = SCARCE if sum(map(len, texts)) < SCARCE_CHARACTERS else PRETRAINED
        elif len(texts) >= PLENTIFUL_ROWS_A_LABEL * len(self._labels.names) and not self._labels.multi_label:
            chosen = PLENTIFUL
        if body.is_multilingual and len(texts) < MULTILINGUAL_ROWS:
            return replace(chosen, most_body_rate=MULTILINGUAL_RATE, embedding_rate=0)
        return chosen

    def _head(self, width: int, seed: int) -> Arrays:
        head = new_head(HEAD, width, len(self._labels.names), np.random.default_rng(seed))
        if self._labels.multi_label:
            # Most labels are absent from most rows, so each bias starts at its prior log odds.
            share_C = (self._targets_NC.sum(axis=0) + 1) / (len(self.rows.inputs) + 2)
            head[f"{HEAD}.bias"][:] = np.log(share_C / (1 - share_C))
        return head

    def _emphasis(self) -> tuple[np.ndarray, np.ndarray]:
        """With one label a row: that label, and its class weight, which is higher for a rare label."""
        given_NC = self._given_NC
        counts_C = or_ones(self.weight_N, given_NC.shape[0]) @ given_NC
        target_N = np.append(given_NC.indices, 0)[given_NC.indptr[:-1]]
        weight_N = np.sqrt(counts_C.max() / np.maximum(counts_C, 1)).clip(max=MOST_EMPHASIS)[target_N]
        return target_N, weight_N / np.average(weight_N, weights=self.weight_N)

    def _loss(self) -> TaskLoss:
        targets_NC, multi_label = self._targets_NC, self._labels.multi_label
        target_N, weight_N = self._emphasis()

        def loss(
            network: Network,
            states_TD: Tensor,
            chunked: ChunkBatch,
            text_B: np.ndarray,
            example_K: np.ndarray,
        ) -> Tensor:
            logits_BC = network.head(example_means(states_TD, chunked, example_K), HEAD)
            if multi_label:
                return binary_cross_entropy(logits_BC, targets_NC[text_B].toarray().astype(np.float32))
            if targets_NC.dtype == bool:
                return cross_entropy(logits_BC, target_N[text_B], weight_N[text_B], smoothing=SMOOTHING)
            smooth_BC = (1 - SMOOTHING) * targets_NC[text_B].toarray() + SMOOTHING / targets_NC.shape[1]
            return soft_cross_entropy(logits_BC, smooth_BC, weight_N[text_B])

        return loss


def labelled(X: Any, y: Any, labels: Labels, name: str = "labels") -> Labelled:
    texts = as_texts(X)
    return Labelled(texts, labels.sets(label_rows(y, name, texts), is_matrix(y)))
