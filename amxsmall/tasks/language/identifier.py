"""Fitting a language identifier, calling it from Python, and how the commands see it."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from statistics import geometric_mean
from typing import Any, Self

import numpy as np

from amxsmall.errors import DataError, UsageError
from amxsmall.tasks.classification.task import Classification
from amxsmall.tasks.language.fitting import fit_profile
from amxsmall.tasks.language.predictor import TASK, UNDETERMINED, LanguagePredictor
from amxsmall.tasks.language.table import LANES, ProfileWeights
from amxsmall.tasks.language.words import without_markup
from amxsmall.tasks.shared.arguments import as_answers, as_texts, check_validation
from amxsmall.tasks.shared.estimator import Estimator
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.objective import warn_of_overlap
from amxsmall.tasks.shared.row_weights import drawn_by_weight, weighted_rows

LEAST_GAIN = 2.5e-4  # Nats a word, which an n-gram or a word must add to stay. It sets the model's size.
LEAST_SCRIPT_SHARE = 0.15  # Of a language's characters. Rows in a rarer script are most likely strays.
SCRIPT_SAMPLE = 8  # The characters of a row that say what its script is.


@dataclass(kw_only=True, eq=False, repr=False)
class LanguageIdentifier(Estimator[LanguagePredictor]):
    """Says which language a text is in. `amxsmall.load("language")` gives one. See docs/language.md."""

    task = TASK
    _predictor_type = LanguagePredictor

    labels: Sequence[str] | None = None  # The languages to choose among, if not all.

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        validation: tuple[Any, ...] | None = None,
        priors: Mapping[str, float] | None = None,
        sample_weight: Any = None,
    ) -> Self:
        """`validation` calibrates the confidence. `priors` are relative, and 1 for a language left out."""
        check_validation(validation)
        texts_of, rows = defaultdict(list), _rows(X, y, sample_weight)
        for text, language in rows:
            texts_of[language].append(text)
        texts_of.pop(UNDETERMINED, None)
        if len(texts_of) < 2:
            raise DataError("A language identifier needs rows of at least two languages.")
        chances = {language: (priors or {}).get(language, 1) for language in sorted(texts_of)}
        if not all(isinstance(chance, Real) and 0 < chance < np.inf for chance in chances.values()):
            raise UsageError("priors must be numbers above 0.")

        scripts = {language: _by_script(language, texts_of[language]) for language in chances}
        groups = [(language, texts[0]) for language, texts in scripts.items()]
        groups += [(language, second) for language, texts in scripts.items() for second in texts[1:]]
        if len(groups) >= LANES:
            raise DataError(
                f"There is room for {LANES - 1} languages, each script counted, not {len(groups)}."
            )
        # A likelier language gets more of the room.
        usual = geometric_mean(chances.values())
        gains = {language: LEAST_GAIN * (usual / chance) ** 0.25 for language, chance in chances.items()}
        weights = ProfileWeights.of([fit_profile(texts, gains[language]) for language, texts in groups])
        predictor = LanguagePredictor.of(
            weights, [language for language, _ in groups], {name: float(x) for name, x in chances.items()}
        )
        if validation is not None:
            known = [row for row in _rows(*validation) if row[1] in chances]
            if not known:
                raise DataError("No validation row is in a language of the training rows.")
            warn_of_overlap([text for text, _ in rows], [text for text, _ in known])
            predictor = predictor.at(predictor.fit_temperature(*zip(*known, strict=True)))
        self._predictor = predictor
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The languages, sorted, and then `und`."""
        return self._fitted().labels.array

    def predict(self, X: Any) -> np.ndarray:
        """Each text's language, or `und` if it has no word in a known script."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A row for each text, and a column for each of `classes_`."""
        return self._fitted().chances(as_texts(X), self._options())

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> Scores:
        """What `amxsmall eval --json` prints."""
        predictor = self._fitted()
        weight_N, X, y = weighted_rows(sample_weight, X, y)
        texts, languages = _labelled(X, y)
        return predictor.evaluate(texts, predictor.labels.sets(languages, False), self._options(), weight_N)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose language is right."""
        return self.evaluate(X, y, sample_weight)["accuracy"]


class Identification(Classification):
    model: Any = LanguageIdentifier
    answer_fields = (*Classification.answer_fields, "language", "lang")


def _rows(X: Any, y: Any, sample_weight: Any = None) -> list[tuple[str, str]]:
    """Drawn by weight within each language, since its share of the rows says nothing: `priors` does that."""
    weight_N, X, y = weighted_rows(sample_weight, X, y)
    rows = list(zip(*_labelled(X, y), strict=True))
    if weight_N is None:
        return rows
    rows_of, rng = defaultdict(list), np.random.default_rng(0)
    for row, (_, language) in enumerate(rows):
        rows_of[language].append(row)
    return [rows[own[at]] for own in rows_of.values() for at in drawn_by_weight(weight_N[own], rng)]


def _labelled(X: Any, y: Any) -> tuple[list[str], list[str]]:
    texts = as_texts(X)
    languages = as_answers(y, "labels", texts)
    for row, language in enumerate(languages):
        if not (isinstance(language, str) and language.strip()):
            raise DataError(f"labels[{row}] is {language!r:.40}, not the name of one language.")
    return texts, list(map(str, languages))


def _by_script(language: str, texts: Sequence[str]) -> list[list[str]]:
    """The commonest script first. One profile for two would pay for the choice again at every word."""
    texts_in = defaultdict(list)
    for text in map(without_markup, texts):
        sample = text[:: len(text) // SCRIPT_SAMPLE + 1]
        if scripts := Counter(filter(None, map(_script, sample))) or Counter(
            filter(None, map(_script, text))
        ):
            texts_in[max(scripts, key=scripts.__getitem__)].append(text)
    if not texts_in:
        raise DataError(f"The rows of {language!r} have no letters.")
    sizes = Counter({script: sum(map(len, rows)) for script, rows in texts_in.items()})
    least = min(LEAST_SCRIPT_SHARE * sizes.total(), max(sizes.values()))
    return [texts_in[script] for script, size in sizes.most_common() if size >= least]


@cache
def _script(character: str) -> str | None:
    if not character.isalpha():
        return None
    name = unicodedata.name(character, "?").split()[0]
    return "CJK" if name.startswith(("HIRAGANA", "KATAKANA")) else name
