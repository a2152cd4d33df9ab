"""A fitted language identifier: from the evidence in a text to the chance of each language."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any, Self

import numpy as np

from amxsmall.model.folder import Stored
from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.classification.predictor import label_annotations, label_fields
from amxsmall.tasks.classification.scores import label_scores
from amxsmall.tasks.language.evidence import Evidence, gather_evidence
from amxsmall.tasks.language.table import LANES, ProfileTable, ProfileWeights
from amxsmall.tasks.shared.annotation import (
    Annotations,
    FieldKind,
    PredictionOptions,
    chosen_labels,
    names_own_labels,
    rounded,
)
from amxsmall.tasks.shared.details import read_detail
from amxsmall.tasks.shared.predictor import Predictor

TASK = "language"
UNDETERMINED = "und"  # ISO 639-2's code.
BLOCK_ROWS = 512
NEVER = np.float32(-1e9)  # The logit of a language that is ruled out.


@dataclass(frozen=True)
class Temperature:
    """Temperature scaling that grows with the text: words are not independent, so each one adds less."""

    base: float = 0.4
    power: float = 0.5

    def __post_init__(self) -> None:
        if not (np.isfinite(astuple(self)).all() and self.base > 0):
            raise ValueError("the temperature must be finite and above zero")

    def logits(self, evidence: Evidence, log_prior_C: np.ndarray) -> np.ndarray:
        """The prior is scaled too, so the temperature changes no answer."""
        temperature_N = self.base * np.maximum(evidence.width_N, 1) ** self.power
        return (evidence.nats_NC + log_prior_C) / temperature_N.astype(np.float32)[:, None]


class LanguagePredictor(Predictor):
    """The table has a profile for each language, and after those one for each second script."""

    takes = ("min_confidence", "top_k", "labels")

    @classmethod
    def of(cls, weights: ProfileWeights, profiles: Sequence[str], priors: dict[str, float]) -> Self:
        details = {"profiles": list(profiles), "priors": priors, "temperature": asdict(Temperature())}
        return cls(Stored.without_network(TASK, weights._asdict(), details))

    def _unpack(self, stored: Stored) -> None:
        self._profiles, priors = stored.details["profiles"], stored.details["priors"]
        self.languages = sorted(priors)
        if not isinstance(priors, dict) or self._profiles[: len(priors)] != self.languages:
            raise ValueError("the profiles do not fit the priors")
        if len(self._profiles) >= LANES:
            raise ValueError("there are too many profiles")
        if not all(0 < prior < np.inf for prior in priors.values()):
            raise ValueError("a prior must be a number above zero")
        self.labels = Labels([*self.languages, UNDETERMINED], multi_label=False)
        self._log_prior_C = np.log([float(priors[name]) for name in self.languages]).astype(np.float32)
        self._second_scripts = [self.languages.index(name) for name in self._profiles[len(priors) :]]
        self.temperature = read_detail(stored, "temperature", Temperature)
        self._table = ProfileTable.of(ProfileWeights(**stored.extras))

    def option_names(self, given: Collection[str]) -> Collection[str]:
        return self.takes if names_own_labels(given, self.languages) else self.takes[:-1]

    def possible_labels(self, options: PredictionOptions) -> set[str]:
        return chosen_labels(options, self.languages) | {UNDETERMINED}

    def figures(self) -> dict[str, Any]:
        return {"labels": self.labels.names}

    def output_fields(self, options: PredictionOptions) -> dict[str, FieldKind]:
        chosen_labels(options, self.languages)
        return label_fields(False, options)

    def annotate(self, texts: Sequence[str], options: PredictionOptions) -> Annotations:
        return label_annotations(self.labels, self.chances(texts, options), options, tokens=0)

    def evaluate(
        self,
        texts: Sequence[str],
        true: Sequence[frozenset[Any]],
        options: PredictionOptions,
        weight_N: np.ndarray | None = None,
    ) -> dict[str, Any]:
        p_NC = self.chances(texts, options)
        predicted = [frozenset([name]) for name in self.labels.array[p_NC.argmax(axis=1)]]
        return label_scores(texts, true, predicted, rounded(self.labels.confidence(p_NC)), weight_N)

    def chances(self, texts: Sequence[str], options: PredictionOptions) -> np.ndarray:
        """A column for each language, and the last for none."""
        chosen = chosen_labels(options, self.languages)
        log_prior_C = np.where([name in chosen for name in self.languages], self._log_prior_C, NEVER)
        p_NC = np.empty((len(texts), len(self.labels.names)), np.float32)
        for first in range(0, len(texts), BLOCK_ROWS):
            evidence, block_NC = (
                self.evidence(texts[first : first + BLOCK_ROWS]),
                p_NC[first : first + BLOCK_ROWS],
            )
            block_NC[:, :-1] = self.temperature.logits(evidence, log_prior_C)
            block_NC[:, -1] = np.where(evidence.width_N > 0, NEVER, -NEVER)
            block_NC[:] = self.labels.probabilities(block_NC)
        return p_NC

    def evidence(self, texts: Sequence[str]) -> Evidence:
        """For each language, in the script that suits the text."""
        nats_NC, width_N = gather_evidence(self._table, len(self._profiles), texts)
        for column, language in enumerate(self._second_scripts, len(self.languages)):
            np.maximum(nats_NC[:, language], nats_NC[:, column], out=nats_NC[:, language])
        return Evidence(nats_NC[:, : len(self.languages)], width_N)

    def fit_temperature(self, texts: Sequence[str], languages: Sequence[str]) -> Temperature:
        """The one that makes the true languages likeliest."""
        from scipy.optimize import minimize  # Slow to import, and workers never need it.

        evidence, true_N = self.evidence(texts), np.searchsorted(self.languages, languages)

        usual = np.array([np.log(Temperature.base), Temperature.power])

        def loss(guess: np.ndarray) -> float:
            logits_NC = Temperature(np.exp(guess[0]), guess[1]).logits(evidence, self._log_prior_C)
            true_p_N = self.labels.probabilities(logits_NC)[np.arange(len(true_N)), true_N]
            # The floor keeps a few mislabelled rows from deciding, and the penalty keeps the optimum finite.
            penalty = np.sum((guess - usual) ** 2) / len(true_N)
            return float(penalty - np.log(true_p_N + 1e-4).mean(dtype=float))

        log_base, power = minimize(loss, usual, method="Nelder-Mead", options={"xatol": 0.01}).x
        return Temperature(round(float(np.exp(log_base)), 3), round(float(power), 3))

    def at(self, temperature: Temperature) -> Self:
        return type(self)(
            replace(self.stored, details=self.stored.details | {"temperature": asdict(temperature)})
        )
