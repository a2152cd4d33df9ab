"""Scoring a language model on the probe tasks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from amxsmall.lab.probe_tasks import HELD_OUT_SUMS, OFFSETS, PAIRS, PROBES, Probe, ProbeItem, ProbeTasks
from amxsmall.model.chunks import batch_by_size
from amxsmall.model.language import LanguageModel
from amxsmall.model.network import Batch, Network
from amxsmall.model.scoring import BATCH_TOKENS, predictions
from amxsmall.tasks.shared.uncertainty import clopper_pearson

EXAMPLES = 1000
_FRESH = 1  # A third number in the seed. Training documents have two, so no test repeats one.


def probe(model: LanguageModel, examples: int = EXAMPLES, seed: int = 0) -> dict[str, dict[str, Any]]:
    tasks, network = ProbeTasks(model.tokenizer, model.token_counts), model.network()
    sums_N2 = unseen_sums(model.history.get("sums_seen", ()))
    found: dict[str, dict[str, Any]] = {}
    # What a model scores that knows the form of the task and nothing else.
    chance = {"induct": 1 / PAIRS, "shift": 1 / OFFSETS}
    chance["add"] = np.bincount(sums_N2.sum(axis=1), minlength=1).max() / max(len(sums_N2), 1)
    for number, name in enumerate(PROBES):
        items = _questions(tasks, name, examples, sums_N2, np.random.default_rng([seed, number, _FRESH]))
        right = sum(answered(network, items))
        found[name] = {
            "accuracy": right / len(items) if items else None,
            "chance": float(chance[name]),
            "n": len(items),
            "interval": clopper_pearson(right, len(items)),
            "trained_tokens": model.history.get("source_tokens", {}).get(name, 0),
        }
    return found


def unseen_sums(seen: Iterable[str]) -> np.ndarray:
    """The held-out pairs, less those that the training text happened to spell."""
    unseen = HELD_OUT_SUMS.copy()
    for a, b in (map(int, pair.split("+")) for pair in seen):
        unseen[a, b] = unseen[b, a] = False
    return np.argwhere(unseen)


def answered(network: Network, items: Sequence[ProbeItem]) -> list[bool]:
    """Whether each token of the answer is the likeliest of the whole vocabulary, as greedy decoding needs."""
    right: list[bool] = []
    for run in batch_by_size(np.array([len(item.given) + len(item.answer) for item in items]), BATCH_TOKENS):
        batch = Batch.from_ids([np.append(items[n].given, items[n].answer) for n in run])
        given_T = np.repeat([len(items[n].given) for n in run], np.diff(batch.bounds))
        asked_N = np.flatnonzero(batch.position_T >= given_T)
        wrong_T = np.zeros(len(batch.ids_T), bool)
        wrong_T[asked_N] = predictions(network, batch, asked_N)[1] != batch.ids_T[asked_N]
        right += (~np.logical_or.reduceat(wrong_T, batch.bounds[:-1])).tolist()
    return right


def _questions(
    tasks: ProbeTasks, name: Probe, count: int, sums_N2: np.ndarray, rng: np.random.Generator
) -> list[ProbeItem]:
    if name == "add":  # A pair that was asked twice would not be fresh.
        return [tasks.sum_question(a, b) for a, b in rng.permutation(sums_N2)[:count]]
    return [tasks.question(name, rng) for _ in range(count)]
