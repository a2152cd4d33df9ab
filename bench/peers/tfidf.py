"""scikit-learn's TF-IDF under a linear SVM, or under ridge regression for scores."""

import pickle
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import timing
from sets import NOT_ENGLISH, SCORING, Split
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from peers.peer import Peer, Settings
from peers.words import WORD


class Tfidf(Peer):
    packages = ("scikit-learn",)
    tuning_seconds = 30
    _features_of: tuple[Split, Settings] | None = None

    def recipe(self) -> Settings:
        # In documents most n-grams occur once, and they would take most of the time.
        least_rows = 2 if self.labelled.has_documents else 1
        return {"C": 1.0, "word_ngrams": 2, "character_ngrams": 5, "min_df": least_rows}

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {"C": (0.3, 3.0), "word_ngrams": (1, 3), "character_ngrams": (4, 6), "min_df": (1, 2)}

    def fit(self, train: Split, settings: Settings) -> None:
        features_of = train, settings | {"C": None}
        if features_of != self._features_of:  # Trials of C share their features.
            self._vectorizer = self._new_vectorizer(settings)
            self._features, self._features_of = self._vectorizer.fit_transform(train[0]), features_of
        strength = settings["C"]
        head = Ridge(1 / strength) if self.labelled.name in SCORING else LinearSVC(C=strength, random_state=0)
        self._model = make_pipeline(self._vectorizer, head.fit(self._features, train[1]))

    def _new_vectorizer(self, settings: Settings) -> Any:
        vectorizer = partial(TfidfVectorizer, sublinear_tf=True, min_df=settings["min_df"])
        # The default pattern drops words of one letter, such as "I".
        pattern = WORD.pattern if self.labelled.name in NOT_ENGLISH else r"\w+"
        words = vectorizer(ngram_range=(1, settings["word_ngrams"]), token_pattern=pattern)
        if not settings["character_ngrams"]:
            return words
        characters = vectorizer(analyzer="char_wb", ngram_range=(2, settings["character_ngrams"]))
        return make_union(words, characters)

    def predict(self, texts: list[str]) -> list[Any]:
        return self._model.predict(texts).tolist()

    def save(self, folder: Path) -> None:
        (folder / "model.pickle").write_bytes(pickle.dumps(self._model))

    def load(self, folder: Path) -> None:
        self._model = pickle.loads((folder / "model.pickle").read_bytes())

    def bare_calls(self, texts: list[str]) -> list[timing.Work]:
        return [partial(self._model.predict, texts)]


class TfidfOfWords(Tfidf):
    """At its fastest: no pairs of words and no character n-grams."""

    def recipe(self) -> Settings:
        return {"C": 1.0, "word_ngrams": 1, "character_ngrams": 0, "min_df": 1}

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {"C": (0.3, 3.0)}
