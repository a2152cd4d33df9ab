"""What people would use instead. Each has `fit(texts, answers)` and `predict(texts)`, on one thread."""

import re
import tempfile
from functools import cache, partial

import fasttext
import numpy as np
import pycrfsuite
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from amxsmall.teacher.encoder import MAX_TOKENS, Encoder

WORD = re.compile(r"[^\W\d]+|\d+|\S")


def tfidf_svm():
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_pipeline(make_union(words, characters), LinearSVC())


class FastText:
    def __init__(self, **changes):
        self.changes = changes

    def fit(self, texts, labels):
        self.names = sorted(set(labels))
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            for row in np.random.default_rng(0).permutation(len(texts)):
                print(f"__label__{self.names.index(labels[row])}", self.line(texts[row]), file=file)
            file.flush()
            # Subwords help short rows. On long ones they cost minutes and accuracy.
            subwords = {"minn": 2, "maxn": 5} if np.mean(list(map(len, texts))) < 200 else {}
            settings = {"dim": 50, "epoch": 50, "lr": 1.0, "wordNgrams": 2, "thread": 1, "verbose": 0}
            self.model = fasttext.train_supervised(file.name, **settings | subwords | self.changes)
        return self

    def predict(self, texts):
        found = self.model.predict([self.line(text) for text in texts])[0]
        return [self.names[int(labels[0].removeprefix("__label__"))] for labels in found]

    def bare_predict(self, texts):
        """What to time: cleaning the text is our regular expression, and no part of fastText."""
        return partial(self.model.predict, [self.line(text) for text in texts])

    @staticmethod
    def line(text):
        return " ".join(WORD.findall(text.lower()))


@cache
def minilm():
    return Encoder("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")


class MiniLmClassifier:
    """Frozen, under a logistic regression. Texts of one length share a call, so nothing is padded."""

    def fit(self, texts, labels):
        self.head = LogisticRegression(C=30, max_iter=300).fit(self.embed(texts), labels)
        return self

    def predict(self, texts):
        return self.head.predict(self.embed(texts))

    @staticmethod
    def embed(texts):
        means = minilm().read(texts).sentences_NE.astype(np.float32)
        return means / np.linalg.norm(means, axis=1, keepdims=True)


class MiniLmTagger:
    """For speed only. It runs as fast as a fine-tuned MiniLM, but frozen, its score would be unfairly low."""

    speed_only = True

    def fit(self, texts, spans):
        assert np.diff(minilm().tokenizer.encode(texts).bounds).max() <= MAX_TOKENS
        tags = [tag for row in zip(self.offsets(texts), spans, strict=True) for tag in to_tags(*row)]
        self.head = LogisticRegression(max_iter=60).fit(
            minilm().read(texts).states_TE.astype(np.float32), tags
        )
        return self

    def predict(self, texts):
        reading = minilm().read(texts)
        tags = np.split(self.head.predict(reading.states_TE.astype(np.float32)), reading.bounds[1:-1])
        return list(map(to_spans, self.offsets(texts), tags))

    @staticmethod
    def offsets(texts):
        tokens = minilm().tokenizer.encode(texts)
        return [part.tolist() for part in np.split(np.c_[tokens.starts, tokens.ends], tokens.bounds[1:-1])]


class Crf:
    def fit(self, texts, spans):
        trainer = pycrfsuite.Trainer(params={"c1": 0.1, "c2": 0.1, "max_iterations": 100}, verbose=False)
        for text, row in zip(texts, spans, strict=True):
            offsets, features = self.describe(text)
            trainer.append(features, to_tags(offsets, row))
        self.tagger = pycrfsuite.Tagger()
        with tempfile.NamedTemporaryFile() as file:
            trainer.train(file.name)
            self.tagger.open(file.name)
        return self

    def predict(self, texts):
        return [
            to_spans(offsets, self.tagger.tag(features)) for offsets, features in map(self.describe, texts)
        ]

    @staticmethod
    def describe(text):
        matches = list(WORD.finditer(text))
        words = ["", "", *(match[0] for match in matches), "", ""]
        lower = [word.lower() for word in words]
        shapes = [f"{word.istitle():d}{word.isupper():d}{word.isdigit():d}" for word in words]
        features = [
            [f"w{step}={lower[at + step]}" for step in range(-2, 3)]
            + [f"s{step}={shapes[at + step]}" for step in range(-1, 2)]
            + [f"begins={lower[at][:3]}", f"ends={lower[at][-3:]}", f"ends={lower[at][-2:]}"]
            for at in range(2, len(words) - 2)
        ]
        return [match.span() for match in matches], features


def to_tags(offsets, spans):
    tags = ["O"] * len(offsets)
    for start, end, label in spans:
        inside = [n for n, (left, right) in enumerate(offsets) if left < end and start < right]
        for n in inside:
            tags[n] = ("B" if n == inside[0] else "I") + label
    return tags


def to_spans(offsets, tags):
    spans, before = [], "O"
    for (start, end), tag in zip(offsets, tags, strict=True):
        if tag[0] == "I" and tag[1:] == before[1:]:
            spans[-1]["end"] = end
        elif tag != "O":
            spans.append({"start": start, "end": end, "label": tag[1:]})
        before = tag
    return spans
