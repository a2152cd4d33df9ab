"""Finding label errors: rows whose labels or scores are probably wrong, by cross-validation.

Fine-tuning a network for each fold would cost several trainings. So a fold gets the word tier, and a linear
model of a frozen encoder's states, which has a closed form.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import erf, expit, logit, logsumexp
from tqdm import tqdm

from amxsmall.model import folder
from amxsmall.model.chunks import Chunks
from amxsmall.model.network import Network
from amxsmall.tasks.lexical.training import WordTraining
from amxsmall.tasks.shared.budgets import characters, check_room
from amxsmall.tasks.shared.calibration import fit_weights
from amxsmall.tasks.shared.languages import BASE, LEAST_FOREIGN_SHARE, MULTILINGUAL, foreign_share
from amxsmall.tasks.shared.objective import text_keys
from amxsmall.tasks.shared.predictor import blocks, mean_states
from amxsmall.tasks.shared.starting import SCRATCH

Kind = Literal["one label", "many labels", "score"]

FOLDS = {1 << 22: 5, 1 << 25: 3, math.inf: 2}  # By the most characters. A large set needs fewer folds.
PREFIX_CHARACTERS = 1024  # The encoder reads so much of a text, and the word tier all of it.
BLOCK_ROWS, BLOCK_SCORES = 4096, 1 << 20
SHRINKAGE = 0.05  # A share of the states' mean variance, added in every direction.
USUAL_WEIGHTS = 3.0, 0.1  # Of the word tier's scores and the encoder's, before calibration.
LEAST_LOG_ODDS = math.log(3)  # How much likelier a suggestion must be than the label given.
LEAST_DEVIATIONS, LEAST_DEVIATION = 2, 0.05  # Of the errors in scores. The second is in standard units.


class Suspect(NamedTuple):
    row: int
    suggested: Any  # A score, or the columns of some labels.
    suspicion: float


class HeldOutScores(NamedTuple):
    """Some rows' scores, by models that did not see them."""

    row_B: np.ndarray
    words_BC: np.ndarray
    encoder_BC: np.ndarray
    share_C: np.ndarray  # Of the rows that those models saw, that have each label.


def label_suspects(
    texts: Sequence[str], given_NC: csr_array, multi_label: bool, start: folder.Location | None, seed: int
) -> list[Suspect]:
    """The most suspect first. The suspicion is the models' probability that the label is wrong."""
    found: list[tuple[float, int, list[int]]] = []
    weights: list[float] = []
    kind: Kind = "many labels" if multi_label else "one label"
    for row_B, words_BC, encoder_BC, share_C in held_out_scores(texts, given_NC, kind, start, seed):
        given_BC = given_NC[row_B].toarray()
        weights = weights or fit_weights(
            [words_BC, encoder_BC], given_BC & (share_C > 0), USUAL_WEIGHTS, independent=multi_label
        )
        logits_BC = weights[0] * words_BC + weights[1] * encoder_BC + weights[2]
        doubts = _doubts_of_many if multi_label else _doubts_of_one
        log_odds_B, suggested_BC = doubts(logits_BC, given_BC, share_C)
        for at in np.flatnonzero((suggested_BC != given_BC).any(axis=1)):
            found.append((-log_odds_B[at], int(row_B[at]), np.flatnonzero(suggested_BC[at]).tolist()))
    return [Suspect(row, columns, round(float(expit(-key)), 4)) for key, row, columns in sorted(found)]


def score_suspects(
    texts: Sequence[str], scores: Sequence[float], start: folder.Location | None, seed: int
) -> list[Suspect]:
    """The most suspect first. The suspicion is the share of normal errors that are smaller."""
    from scipy.optimize import nnls  # Slow to import, and workers never need it.

    given_N = np.array(scores)
    clipped_N = given_N.clip(*np.quantile(given_N, [0.01, 0.99], method="nearest"))  # A typo: 55 for 5.
    clipped_N = clipped_N if clipped_N.std() else given_N
    mean, spread = clipped_N.mean(), clipped_N.std()
    standard_N, both_N2 = (clipped_N - mean) / spread, np.empty((len(texts), 2))
    for held in held_out_scores(texts, standard_N[:, None], "score", start, seed):
        both_N2[held.row_B] = np.hstack([held.words_BC, held.encoder_BC])
    predicted_N = mean + spread * both_N2 @ nnls(both_N2, standard_N)[0]
    error_N = np.abs(predicted_N - given_N)
    error_N /= max(np.median(error_N) / 0.6745, LEAST_DEVIATION * spread)  # A normal error's median size.
    order = np.argsort(-error_N, kind="stable")[: np.sum(error_N > LEAST_DEVIATIONS)]
    decimals = 2 - math.floor(math.log10(spread))
    return [
        Suspect(row, round(float(predicted_N[row]), decimals), round(float(erf(error_N[row] / 2**0.5)), 4))
        for row in order.tolist()
    ]


def held_out_scores(
    texts: Sequence[str], targets_NC: Any, kind: Kind, start: folder.Location | None, seed: int
) -> Iterator[HeldOutScores]:
    """Every row once, in random blocks that are small enough for any number of labels."""
    check_room(texts, has_first_tier=True)
    rng, targets_NC = np.random.default_rng(seed), csr_array(targets_NC, dtype=np.float32)
    length = characters(texts)
    fold_N = assign_folds(texts, targets_NC, next(FOLDS[most] for most in FOLDS if length <= most), rng)
    if not fold_N.any():  # All the texts are one, but for their punctuation.
        fold_N = np.arange(len(texts)) % 2
    states_ND = _states(texts, _encoder(start, texts))
    word_training = WordTraining(texts, targets_NC, seed=seed, regression=kind == "score")
    step = min(BLOCK_SCORES // targets_NC.shape[1] + 1, BLOCK_ROWS)
    for fold in tqdm(np.unique(fold_N), desc="suspects", unit="fold", disable=None, leave=False):
        learnt_N = fold_N != fold
        words, share_C = word_training.learn(learnt_N), learnt_N @ targets_NC / learnt_N.sum()
        matrix_DC, bias_C = _linear_model(states_ND, targets_NC, np.flatnonzero(learnt_N), kind)
        rows = rng.permutation(np.flatnonzero(~learnt_N))
        for row_B in np.split(rows, range(step, len(rows), step)):
            words_BC = words.scores([texts[row] for row in row_B])
            yield HeldOutScores(row_B, words_BC, states_ND[row_B] @ matrix_DC + bias_C, share_C)


def assign_folds(
    texts: Sequence[str], targets_NC: csr_array, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Each label is spread evenly. Repeats of a text stay together, or they would vouch for each other."""
    _, first_U, text_N = np.unique(text_keys(texts), return_index=True, return_inverse=True)
    label_N = np.append(targets_NC.indices, 0)[targets_NC.indptr[:-1]]
    order = np.lexsort((rng.permutation(len(texts))[first_U], label_N[first_U]))
    return np.argsort(order)[text_N] % count


def _doubts_of_one(
    logits_BC: np.ndarray, given_BC: np.ndarray, share_C: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log odds against each row's label, and a mask of the label that it should have."""
    given_B, best_B = given_BC.argmax(axis=1), logits_BC.argmax(axis=1)
    is_best_BC = best_B[:, None] == np.arange(len(share_C))
    own_B, is_new_B = logits_BC[given_BC], share_C[given_B] == 0
    if is_new_B.any():  # Nothing is known of a label that no other fold has, so it stands for all the rest.
        own_B[is_new_B] = logsumexp(np.where(is_best_BC[is_new_B], -np.inf, logits_BC[is_new_B]), axis=1)
    prior_C = np.log(share_C.clip(1e-9))
    prior_B = np.where(is_new_B, 0, prior_C[best_B] - prior_C[given_B])
    is_beaten_B = _is_beaten(logits_BC[is_best_BC] - own_B, prior_B)
    against_B = logsumexp(np.where(given_BC, -np.inf, logits_BC), axis=1) - own_B
    return against_B, np.where(is_beaten_B[:, None], is_best_BC, given_BC)


def _doubts_of_many(
    logits_BC: np.ndarray, given_BC: np.ndarray, share_C: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same for the most doubtful of a row's labels, be it there or missing."""
    sign_BC = np.where(given_BC, -1, 1) * (share_C > 0)
    is_beaten_BC = _is_beaten(sign_BC * logits_BC, sign_BC * logit(share_C.clip(1e-6, 1 - 1e-6)))
    is_added_BC = is_beaten_BC.any(axis=1, keepdims=True) & (logits_BC > 0) & (share_C > 0)
    return (sign_BC * logits_BC * is_beaten_BC).max(axis=1), (given_BC & ~is_beaten_BC) | is_added_BC


def _is_beaten(log_odds: np.ndarray, prior_log_odds: np.ndarray) -> np.ndarray:
    """The text must speak against a label. That the label is rare is not enough."""
    return log_odds - prior_log_odds.clip(0) > LEAST_LOG_ODDS


def _encoder(start: folder.Location | None, texts: Sequence[str]) -> folder.Stored:
    """A start that has a task may have learnt these very rows, so a shipped encoder takes its place."""
    if start not in (None, SCRATCH) and (stored := folder.load_network(start)).task == folder.ENCODER:
        return stored
    return folder.load(
        folder.SHIPPED / (BASE if foreign_share(texts) < LEAST_FOREIGN_SHARE else MULTILINGUAL)
    )


def _states(texts: Sequence[str], encoder: folder.Stored) -> np.ndarray:
    """Of unit length, in fp16."""
    network, tokenizer = Network.for_inference(encoder.config, encoder.weights, "int8"), encoder.tokenizer
    states_ND = np.empty((len(texts), encoder.config.width), np.float16)
    for block in blocks(min(len(text), PREFIX_CHARACTERS) for text in texts):
        tokens = tokenizer.encode([text[:PREFIX_CHARACTERS] for text in texts[block]])
        means_BD = mean_states(network, Chunks(tokens, tokenizer.start_id)).data
        states_ND[block] = means_BD / np.linalg.norm(means_BD, axis=1, keepdims=True).clip(1e-12)
    return states_ND


def _linear_model(
    states_ND: np.ndarray, targets_NC: csr_array, rows: np.ndarray, kind: Kind
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the bias of a ridge regression on those rows, or for labels, a linear discriminant."""
    R, D, C = len(rows), states_ND.shape[1], targets_NC.shape[1]
    mean_D, moments_DD, sums_CD, totals_C = np.zeros(D), np.zeros((D, D)), np.zeros((C, D)), np.zeros(C)
    for row_B in np.split(rows, range(BLOCK_ROWS, R, BLOCK_ROWS)):
        x_BD, y_BC = states_ND[row_B].astype(float), targets_NC[row_B]
        mean_D += x_BD.sum(axis=0) / R
        moments_DD += x_BD.T @ x_BD / R
        sums_CD += y_BC.T @ x_BD
        totals_C += y_BC.sum(axis=0)
    sums_CD -= np.outer(totals_C, mean_D)
    covariance_DD = moments_DD - np.outer(mean_D, mean_D)
    added = max(SHRINKAGE, D / R) * np.diag(covariance_DD).mean() + 1e-9
    if kind == "score":
        direction_CD, middle_CD, bias_C = sums_CD / R, np.zeros((C, D)), totals_C / R
    else:
        with_C, without_C = totals_C.clip(0.1), (R - totals_C).clip(0.1)
        means_CD, rivals_CD, bias_C = sums_CD / with_C[:, None], np.zeros((C, D)), np.log(with_C)
        if kind == "many labels":
            rivals_CD, bias_C = -sums_CD / without_C[:, None], bias_C - np.log(without_C)
        else:
            covariance_DD -= means_CD.T @ sums_CD / R  # What is left is within the labels.
        direction_CD, middle_CD = means_CD - rivals_CD, (means_CD + rivals_CD) / 2
    matrix_DC = np.linalg.solve(covariance_DD + added * np.eye(D), direction_CD.T)
    bias_C -= np.einsum("cd,dc->c", mean_D + middle_CD, matrix_DC)
    return matrix_DC.astype(np.float32), bias_C.astype(np.float32)
