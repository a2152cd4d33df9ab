"""Large labelled sets, cut from the articles in DATA/pretrain/wikipedia*/. No text occurs twice.

A piece of an article has that article's label: its number, or its topic, which is one of 50 clusters of the
articles' openings as `base` embeds them. Rows about topics are tested on articles that gave no training row.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import softmax

import amxsmall
from amxsmall.rows.reader import strict_rows

TOPICS, OPENING_CHARACTERS = 50, 200
TEST_ROWS, TEST_ONE_IN = 5000, 25
SENTENCE = re.compile(r"[^\n]{40,}?[.!?](?=\s|$)")
DOCUMENT = re.compile(r".{1500,2200}\s", re.DOTALL)
NAME = re.compile(r"(?<=[a-z] )[A-Z][a-z]+(?: [A-Z][a-z]+)*\b")
LONGEST_SENTENCE = 250
SHARPNESS = 30  # Of the teacher's probabilities.

Rows = Iterator[dict[str, Any]]


class Articles:
    def __init__(self, data: Path) -> None:
        folders = [str(data / "pretrain" / name) for name in ("wikipedia", "wikipedia_recent")]
        self._texts = [row.fields["text"] for row in strict_rows(folders)]

    def split(self, kind: str, rows: int, labels: int) -> tuple[Rows, Rows]:
        """Training rows and test rows. A smaller set is the start of a larger one, with the same test."""
        if kind == "labels":
            return self._by_article(rows, labels)
        pieces = self._documents if kind == "documents" else self._sentences
        train = [piece for piece in pieces if piece[0] % TEST_ONE_IN][:rows]
        if len(train) < rows:
            raise SystemExit(f"The articles give only {len(train):,} such rows.")
        test = [piece for piece in pieces if not piece[0] % TEST_ONE_IN][:TEST_ROWS]
        return (self._row(kind, *piece) for piece in train), (self._row(kind, *piece) for piece in test)

    def _row(self, kind: str, article: int, text: str) -> dict[str, Any]:
        if kind == "spans":
            return {"text": text, "spans": [[*name.span(), "name"] for name in NAME.finditer(text)]}
        chance_C = self._topics_NC[article]
        if kind == "scores":
            return {"text": text, "score": round(float(np.log(chance_C[0] / chance_C[1])), 3)}
        row: dict[str, Any] = {"text": text, "label": f"topic {chance_C.argmax()}"}
        if kind == "teacher":
            chances = {f"topic {topic}": p for topic, p in enumerate(chance_C.round(4).tolist())}
            row |= {"probabilities": chances, "origin": "model-labelled", "teacher": "base"}
        return row

    def _by_article(self, rows: int, labels: int) -> tuple[Rows, Rows]:
        each, of_article = -(-rows // labels), dict[int, list[str]]()
        for article, text in self._sentences:
            of_article.setdefault(article, []).append(text)
        chosen = [article for article, texts in sorted(of_article.items()) if len(texts) > each][:labels]

        def turns(numbers: Iterable[int]) -> Rows:
            return ({"text": of_article[a][n], "label": f"article {a}"} for n in numbers for a in chosen)

        return islice(turns(range(each)), rows), islice(turns([each]), TEST_ROWS)

    @cached_property
    def _sentences(self) -> list[tuple[int, str]]:
        return [piece for piece in self._pieces(SENTENCE) if len(piece[1]) <= LONGEST_SENTENCE]

    @cached_property
    def _documents(self) -> list[tuple[int, str]]:
        return self._pieces(DOCUMENT)

    def _pieces(self, pattern: re.Pattern[str]) -> list[tuple[int, str]]:
        """Each with its article's number, shuffled."""
        found = {x.strip(): number for number, text in enumerate(self._texts) for x in pattern.findall(text)}
        pieces = [(number, text) for text, number in found.items()]
        return [pieces[at] for at in np.random.default_rng(0).permutation(len(pieces))]

    @cached_property
    def _topics_NC(self) -> np.ndarray:
        openings = [text[:OPENING_CHARACTERS] for text in self._texts]
        vectors_ND = amxsmall.load("base").transform(openings).astype(float)
        centres_CD, _ = kmeans2(vectors_ND, TOPICS, minit="points", seed=0)
        return softmax(SHARPNESS * (vectors_ND @ centres_CD.T - (centres_CD**2).sum(axis=1) / 2), axis=1)


def write_rows(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
