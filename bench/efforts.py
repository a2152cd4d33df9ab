"""A classifier at each effort: test accuracy, speed beside fastText's, and whether its explanations hold.

    python bench/efforts.py DATA MODEL [--set newsgroups20] [--only efforts fasttext explain]

MODEL was trained on the set's training rows. Every turn starts with an empty cache, and reads its text once.
A scorer takes `--only explain`.
"""

import timing  # isort: split

import argparse
import json
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from sets import CLASSIFICATION, SCORING, read_set, read_split

import amxsmall
from amxsmall import PredictionOptions, RunSettings, run_corpus
from amxsmall.rows.reader import strict_rows
from amxsmall.stages.models import Model
from amxsmall.tasks.lexical.cascade import Cascade
from amxsmall.tasks.lexical.word_model import WordModel
from amxsmall.tasks.shared.annotation import EFFORTS
from amxsmall.tasks.shared.estimator import predictor_of
from amxsmall.text.words import word_spans

ROUNDS = 3
HIGH_ONE_IN = 10  # The network is slow, so it is timed on a part of the rows.
ARTICLES, EXPLAINED_ROWS = 1500, 300


def count_words(texts: list[str]) -> int:
    return sum(len(text.split()) for text in texts)


def cold(model: amxsmall.Classifier, work: Callable[[], object]) -> None:
    predictor = predictor_of(model)
    assert isinstance(predictor, Cascade) and isinstance(predictor.first_tier, WordModel)
    predictor.first_tier.forget()
    work()


def efforts(args: argparse.Namespace) -> None:
    model, (texts, labels) = amxsmall.load(args.model), read_split(args.data, args.set, "test")
    print("| Effort | Accuracy | Rows that skip the network | Words/s |\n| --- | --- | --- | --- |")
    for effort in args.efforts:
        scores = model.set_params(effort=effort).evaluate(texts, labels)
        timed = texts[:: HIGH_ONE_IN if effort == "high" else 1]
        seconds = timing.fastest({"": partial(cold, model, partial(model.predict, timed))}, args.rounds)[""]
        speed = count_words(timed) / seconds
        print(
            f"| {effort} | {scores['accuracy']:.3f} | {scores['skipped_network']:.0%} | {speed:,.0f} |",
            flush=True,
        )


def beside_fasttext(args: argparse.Namespace) -> None:
    """fastText at its fastest, with no pairs. The number of epochs has no bearing on its speed."""
    from peers.fast_text import FastTextOfWords

    rows = strict_rows([str(args.data / "pretrain" / "wikipedia")])
    texts, model = [row.fields["text"] for row in islice(rows, ARTICLES)], amxsmall.load(args.model)
    with tempfile.TemporaryDirectory() as scratch:
        peer = FastTextOfWords(read_set(args.data, args.set, None), Path(scratch))
        peer.fit(peer.labelled.train, peer.recipe() | {"epoch": 1})
        corpus, out = Path(scratch, "in.jsonl"), Path(scratch, "out.jsonl")
        corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        settings = RunSettings("text", workers=1, restart=True, prediction=PredictionOptions(effort="low"))
        run = partial(run_corpus, Model(predictor_of(model), "timed"), [str(corpus)], str(out), settings)
        ways: dict[str, timing.Work] = {
            "fastText's predict alone": min(peer.bare_calls(texts), key=lambda call: timing.timed(call)[1]),
            "--effort low, strings to labels": partial(
                cold, model, partial(model.set_params(effort="low").predict, texts)
            ),
            "--effort low, file to file": partial(cold, model, run),
        }
        seconds = timing.race(ways, args.rounds)[0]
    words, theirs = count_words(texts), seconds["fastText's predict alone"]
    print(f"| {words:,} words of Wikipedia | Words/s | Times fastText |\n| --- | --- | --- |")
    for name, taken in seconds.items():
        print(f"| {name} | {words / taken:,.0f} | {theirs / taken:.2f} |", flush=True)


def explain(args: argparse.Namespace) -> None:
    """Delete each text's two strongest words wherever they occur, or as many others at random."""
    model, rng = amxsmall.load(args.model), np.random.default_rng(0)
    texts = read_split(args.data, args.set, "test")[0]
    texts = [texts[row] for row in rng.permutation(len(texts))[:EXPLAINED_ROWS]]
    explanations = [words[:2] for words in model.explain(texts)]
    versions: dict[str, list[str]] = {"without the named words": [], "without random words": []}
    for text, explanation in zip(texts, explanations, strict=True):
        words, strongest = [text[a:b] for a, b in word_spans(text)], {x["text"] for x in explanation}
        gone_T = np.array([word in strongest for word in words], bool)
        for shortened, mask in zip(versions.values(), (gone_T, rng.permutation(gone_T)), strict=True):
            shortened.append(" ".join(word for word, gone in zip(words, mask, strict=True) if not gone))
    if isinstance(model, amxsmall.Scorer):
        push_N = np.sign([sum(word["weight"] for word in words) for words in explanations])
        for name, rows in versions.items():
            moved_N = model.predict(texts) - model.predict(rows)
            print(f"{name}: moves {np.abs(moved_N).mean():.3f}, {np.mean(push_N * moved_N):.3f} as foretold")
        return
    label_N = model.predict_proba(texts).argmax(axis=1)
    for name, rows in ({"whole": texts} | versions).items():
        print(f"{name}: probability {model.predict_proba(rows)[np.arange(len(rows)), label_N].mean():.3f}")


def main() -> None:
    parts = {"efforts": efforts, "fasttext": beside_fasttext, "explain": explain}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("--set", choices=CLASSIFICATION + SCORING, default="newsgroups20")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--efforts", nargs="+", choices=EFFORTS, default=EFFORTS)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    args = parser.parse_args()
    logging.getLogger("amxsmall").setLevel(logging.ERROR)
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
