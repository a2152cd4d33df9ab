"""A whole text classifier from the public engine: a linear model, a fine-tuned network, and their cascade.

    python examples/cascade_classifier.py [TRAIN TEST]

Each file has the fields `text` and `label`; the default is the sample tickets. docs/guide/10-tasks.md
explains it. Shapes: N texts, C labels, T tokens, D width, F n-grams of a batch.
"""

import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from scipy.special import softmax

from amxsmall import Row, read_rows
from amxsmall.autograd import Tensor, cross_entropy, no_grad, pool
from amxsmall.model import Batch, Dropout, Network, load
from amxsmall.training import AdamW, Schedule, train

SAMPLES = files("amxsmall") / "samples"
BUCKETS, BATCH_TEXTS, EPOCHS = 1 << 16, 16, 10
VALIDATION_SHARE = 0.25
MOST_COST = 0.01  # The accuracy that the cascade may give up, as expected on the validation rows.

BASE = load("base")
Weights = dict[str, Tensor]


def ngram_buckets(text: str) -> np.ndarray:
    """Each word and its character 4-grams, hashed, so that "charged" shares weights with "charges"."""
    words = [f"<{word.strip('.,?!')}>" for word in text.lower().split()] or ["<>"]
    ngrams = words + [word[at : at + 4] for word in words for at in range(len(word) - 3)]
    return np.unique([zlib.crc32(ngram.encode()) % BUCKETS for ngram in ngrams])


def linear_logits(table: Tensor, texts: np.ndarray) -> Tensor:
    """The first tier: the sum of a text's rows of the table, as for a feature vector of length 1."""
    buckets = [ngram_buckets(text) for text in texts]
    count_N = np.array([len(one) for one in buckets])
    sums_NC = pool(table[np.concatenate(buckets)], np.repeat(np.arange(len(texts)), count_N), len(texts))
    return sums_NC / np.sqrt(count_N[:, None], dtype=np.float32)


def network_logits(network: Network, texts: np.ndarray, noise: Dropout | None = None) -> Tensor:
    """The second tier: a linear head on the mean of a text's final states."""
    batch = Batch.from_texts(list(texts), BASE.tokenizer)
    length_N = np.diff(batch.bounds)
    sums_ND = pool(network.states(batch, noise), np.repeat(np.arange(len(texts)), length_N), len(texts))
    return sums_ND / length_N[:, None].astype(np.float32) @ network.weights["head"]


def minimise(weights: Weights, loss: Callable, rows: np.ndarray, rate: float) -> dict[str, np.ndarray]:
    """AdamW on shuffled batches of the rows. Returns the trained arrays."""
    rng, steps = np.random.default_rng(0), -(-len(rows) // BATCH_TEXTS)
    batches = [batch for _ in range(EPOCHS) for batch in np.array_split(rng.permutation(rows), steps)]
    optimiser = AdamW(weights, Schedule(len(batches), rate))
    for _ in train(optimiser, loss, batches, seed=0):
        pass  # Each turn takes one step.
    return optimiser.settled()


def stacking_weights(tiers: list[np.ndarray], label_N: np.ndarray) -> np.ndarray:
    """The weight of each tier's logits that makes the labels likeliest. One tier's is its 1 / temperature."""
    weight = Tensor(np.ones((len(tiers), 1, 1), np.float32), requires_grad=True)

    def loss(rows: np.ndarray, _: np.random.Generator) -> Tensor:
        return cross_entropy((weight * np.stack(tiers)[:, rows]).sum(axis=0), label_N[rows])

    return minimise({"weight": weight}, loss, np.arange(len(label_N)), rate=0.05)["weight"].ravel()


def margins(logits_NC: np.ndarray) -> np.ndarray:
    """How far the best label leads the second."""
    second_N, best_N = np.sort(logits_NC, axis=1)[:, -2:].T
    return best_N - second_N


def cascade_threshold(linear_NC: np.ndarray, both_NC: np.ndarray) -> float:
    """Skip the network for rows from the widest margin down, until the expected loss passes MOST_COST."""
    p_NC, margin_N = softmax(both_NC, axis=1), margins(linear_NC)
    lost_N = p_NC.max(axis=1) - p_NC[np.arange(len(p_NC)), linear_NC.argmax(axis=1)]
    order = np.argsort(-margin_N)
    too_costly = order[np.cumsum(lost_N[order]) > MOST_COST * len(order)]
    return float(margin_N[too_costly[0]]) if len(too_costly) else 0.0


@dataclass
class Cascade:
    table: Tensor
    network: Network
    alone_weight: float
    both_weights: np.ndarray
    threshold: float

    def predict(self, texts: np.ndarray, threshold: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each label's probability, (N, C), and which texts went to the network."""
        linear_NC = linear_logits(self.table, texts).data
        hard_N = margins(linear_NC) <= (self.threshold if threshold is None else threshold)
        logits_NC = self.alone_weight * linear_NC
        if hard_N.any():
            tiers = [linear_NC[hard_N], network_logits(self.network, texts[hard_N]).data]
            logits_NC[hard_N] = np.tensordot(self.both_weights, tiers, 1)
        return softmax(logits_NC, axis=1), hard_N


def fit(texts: np.ndarray, label_N: np.ndarray) -> Cascade:
    labels, order = label_N.max() + 1, np.random.default_rng(0).permutation(len(texts))
    validation, training = np.split(order, [int(VALIDATION_SHARE * len(texts))])

    table = Tensor(np.zeros((BUCKETS, labels), np.float32), requires_grad=True)

    def linear_loss(rows: np.ndarray, _: np.random.Generator) -> Tensor:
        return cross_entropy(linear_logits(table, texts[rows]), label_N[rows])

    trained_table = Tensor(minimise({"table": table}, linear_loss, training, rate=0.1)["table"])

    arrays = {name: array.copy() for name, array in BASE.weights.items()}
    arrays["head"] = np.zeros((BASE.config.width, labels), np.float32)
    learner = Network.for_training(BASE.config, arrays)

    def network_loss(rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        logits_NC = network_logits(learner, texts[rows], Dropout(0.1, rng))
        return cross_entropy(logits_NC, label_N[rows], smoothing=0.1)

    arrays = minimise(learner.weights, network_loss, training, rate=0.002)
    network = Network.for_inference(BASE.config, arrays, "int8")

    # Neither tier has seen these rows, so they show how far each can be trusted.
    with no_grad():
        linear_NC = linear_logits(trained_table, texts[validation]).data
        tiers = [linear_NC, network_logits(network, texts[validation]).data]
    (alone_weight,) = stacking_weights([linear_NC], label_N[validation])
    both_weights = stacking_weights(tiers, label_N[validation])
    threshold = cascade_threshold(linear_NC, np.tensordot(both_weights, tiers, 1))
    return Cascade(trained_table, network, alone_weight, both_weights, threshold)


def texts_and_labels(path: str) -> tuple[np.ndarray, np.ndarray]:
    rows = [row.fields for row in read_rows(path) if isinstance(row, Row)]
    return np.array([row["text"] for row in rows], object), np.array([row["label"] for row in rows])


def main(
    train_path: str = str(SAMPLES / "tickets.jsonl"), test_path: str = str(SAMPLES / "tickets_test.csv")
) -> None:
    texts, labels = texts_and_labels(train_path)
    names, label_N = np.unique(labels, return_inverse=True)
    cascade = fit(texts, label_N)

    texts, labels = texts_and_labels(test_path)
    print(f"{'':18}{'accuracy':>8}{'sent to the network':>22}")
    for way, threshold in {"first tier alone": -np.inf, "cascade": None, "both tiers": np.inf}.items():
        p_NC, hard_N = cascade.predict(texts, threshold)
        print(f"{way:18}{np.mean(names[p_NC.argmax(axis=1)] == labels):8.3f}{hard_N.mean():22.3f}")

    print(f"\nThe network reads a text whose margin is at most {cascade.threshold:.2f}.")
    margin_N = margins(linear_logits(cascade.table, texts).data)
    shown = [margin_N.argmax(), margin_N.argmin()]
    for row, p_C, is_hard in zip(shown, *cascade.predict(texts[shown]), strict=True):
        tier = "both tiers" if is_hard else "first tier"
        print(f"{texts[row]}\n  margin {margin_N[row]:.2f}, {tier}: {names[p_C.argmax()]} ({p_C.max():.2f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
