"""Test scores, training time and words a second beside the peers, in CPU time on one core.

    python bench/quality.py DATA results.jsonl [--sets banking77] [--seeds 3] [--from MODEL] [--scores-only]

Appends a row for each system and set. bench/quality_plot.py draws them. A set in several languages is also
scored by language. The sets of similarity, and any set with --label-names, score an encoder with no training.
"""

import timing  # isort: split

import argparse
import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sets import (
    ALL_SETS,
    CLASSIFICATION,
    EXTRACTION,
    SCORING,
    SETS,
    SIMILARITY,
    Split,
    few_per_label,
    pick,
    read_field,
    read_split,
)

import amxsmall
from amxsmall.tasks.extraction.scores import span_scores
from amxsmall.tasks.extraction.spans import trimmed_spans
from amxsmall.tasks.scoring.scores import pearson, spearman
from amxsmall.tasks.shared.estimator import predictor_of

ROUNDS = 3
TIMED_WORDS = 30_000
KEPT_SHARES = (0.1, 0.5)  # By the filters that a scorer's cascade is tried on.


def score(name: str, texts: list[str], answers: list, predicted: list) -> float:
    """Accuracy, span F1, Pearson's r or, for the cosines of pairs, Spearman's rho."""
    if name in SCORING + SIMILARITY:
        return (pearson if name in SCORING else spearman)(np.array(answers), np.array(predicted))
    if name in CLASSIFICATION:
        return float(np.mean(np.array(predicted) == np.array(answers)))
    found = [dict.fromkeys(spans, 1.0) for spans in trimmed_spans(texts, predicted)]
    return span_scores(texts, trimmed_spans(texts, answers), found)["f1"]


def scores(name: str, test: Split, predicted: list, languages: list) -> dict[str, float]:
    """The `score` of all the rows, and of each language's if there are several."""
    figures = {"score": score(name, *test, predicted)}
    for language in sorted(set(languages)) if len(set(languages)) > 1 else ():
        rows = np.flatnonzero(np.array(languages) == language)
        figures[f"score_{language}"] = score(name, *pick(test, rows), [predicted[row] for row in rows])
    return figures


def peers_for(name: str) -> dict[str, Callable[[], Any]]:
    if name in SCORING:
        return {}
    import peers  # So that --no-peers needs none of them.

    if name in EXTRACTION:
        return {"CRF": peers.Crf, "MiniLM int8": peers.MiniLmTagger}
    cheap = {"TF-IDF + LinearSVC": peers.tfidf_svm, "fastText": peers.FastText}
    # MiniLM would cut the long posts, and take a quarter of an hour over what was left.
    return cheap if name == "newsgroups20" else cheap | {"MiniLM int8": peers.MiniLmClassifier}


def ours(
    name: str, train: Split, dev: Split | None, test: Split, args: argparse.Namespace
) -> tuple[Any, dict]:
    """The last seed's model, and the figures of every seed."""
    kind = getattr(
        amxsmall, "Classifier" if name in CLASSIFICATION else "Scorer" if name in SCORING else "Extractor"
    )
    if not args.scores_only:
        kind(start=args.start, epochs=1).fit(train[0][::20], train[1][::20])  # Compiling is not training.
    languages, runs = read_field(args.data, name, "test", "language"), []
    for seed in range(args.seeds):
        model, seconds = timing.timed(partial(kind(start=args.start, seed=seed).fit, *train, validation=dev))
        run = scores(name, test, model.predict(test[0]), languages) | {"training_seconds": seconds}
        if not args.scores_only:
            run |= cascade_of_scorer(model, test[0]) if name in SCORING else details(name, model, test)
        logging.warning("%s, seed %d: %s", name, seed, run)
        runs.append(run)
    means = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
    return model, means | {"seeds": [run["score"] for run in runs]}


def details(name: str, model: Any, test: Split) -> dict[str, float]:
    evaluated = model.evaluate(*test)
    run = {key: evaluated[key] for key in ("calibration_error", "skipped_network") if key in evaluated}
    run["fp32"] = model.set_params(precision="fp32").score(*test)
    model.set_params(precision="int8")
    if name in CLASSIFICATION:
        run["no_cascade"] = model.set_params(cascade=False).score(*test)
        model.set_params(cascade=True)
    return run


def cascade_of_scorer(model: Any, texts: list[str]) -> dict[str, float]:
    """Under filters that keep the best rows: those that skip the network or change sides, and the speed."""
    exact_N, figures = model.predict(texts), {}
    for share in KEPT_SHARES:
        cutoff = float(np.quantile(exact_N, 1 - share))
        run = partial(predictor_of(model).annotate, texts, amxsmall.PredictionOptions(cutoffs=[cutoff]))
        found = run()
        kept_N = np.array(found.columns["predicted_score"]) >= cutoff
        seconds = timing.fastest({"all": partial(model.predict, texts), "cascade": run}, ROUNDS)
        figures |= {
            f"keeping_{share}_skipped_network": found.skipped_network / len(texts),
            f"keeping_{share}_changed_sides": float(np.mean(kept_N != (exact_N >= cutoff))),
            f"keeping_{share}_speed_up": seconds["all"] / seconds["cascade"],
        }
    return figures


def untrained(name: str, args: argparse.Namespace) -> dict[str, float]:
    """An encoder's scores: from the cosines of pairs, or from the names of the labels."""
    test, model = read_split(args.data, name, "test"), amxsmall.Embedder(start=args.start or "base")
    if name in SIMILARITY:
        others_ND = model.transform(read_field(args.data, name, "test", "text_pair"))
        predicted = (model.transform(test[0]) * others_ND).sum(axis=1)
    else:
        predicted = model.set_params(labels=sorted(set(test[1]))).predict(test[0])
    return scores(name, test, predicted, read_field(args.data, name, "test", "language"))


def trained(name: str, args: argparse.Namespace) -> dict[str, dict]:
    """The figures of each system."""
    train, test = read_split(args.data, name, "train"), read_split(args.data, name, "test")
    # wnut17's entities repeat within its training file, so a part of that would mislead.
    dev = read_split(args.data, name, "dev") if name == "wnut17" else None
    if args.per_label and name in CLASSIFICATION:
        train = few_per_label(train, args.per_label, seed=0)[0]
    models, rows = {}, {}
    models["amxsmall"], rows["amxsmall"] = ours(name, train, dev, test, args)
    if args.scores_only:
        return rows
    for system, make in {} if args.no_peers else peers_for(name).items():
        models[system], seconds = timing.timed(partial(make().fit, *train))
        if not getattr(models[system], "speed_only", False):
            predicted = models[system].predict(test[0])
            rows[system] = {"score": score(name, *test, predicted), "training_seconds": seconds}
    speeds = words_per_second(models, test[0])
    return {system: rows.get(system, {}) | {"words_per_second": speed} for system, speed in speeds.items()}


def prediction(model: Any, texts: list[str]) -> timing.Work:
    """fastText gets its text cleaned beforehand, and our cache of words starts each turn empty."""
    if hasattr(model, "bare_predict"):
        return model.bare_predict(texts)

    def predict() -> None:
        if isinstance(model, amxsmall.Classifier | amxsmall.Scorer):
            predictor_of(model).first_tier.forget()
        model.predict(texts)

    return predict


def words_per_second(models: dict[str, Any], texts: list[str]) -> dict[str, float]:
    """The best of a few interleaved rounds, on the same random rows."""
    texts = [texts[row] for row in np.random.default_rng(0).permutation(len(texts))]
    words = np.cumsum([len(text.split()) for text in texts])
    rows = min(max(np.searchsorted(words, TIMED_WORDS), 1000), len(texts))
    ways = {system: prediction(model, texts[:rows]) for system, model in models.items()}
    return {system: int(words[rows - 1]) / taken for system, taken in timing.fastest(ways, ROUNDS).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--sets", nargs="+", choices=ALL_SETS, default=SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--from", dest="start", help="a model, or scratch (default: as train chooses)")
    parser.add_argument("--per-label", type=int, help="train a classifier on only this many rows a label")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--scores-only", action="store_true", help="no peers, speeds or other settings")
    parser.add_argument("--label-names", action="store_true", help="classify by these, with no training")
    args = parser.parse_args()
    logging.getLogger("amxsmall").setLevel(logging.ERROR)
    for name in args.sets:
        if name in SIMILARITY or (args.label_names and name in CLASSIFICATION):
            rows = {"amxsmall, untrained": untrained(name, args)}
        else:
            rows = trained(name, args)
        with args.results.open("a") as file:
            for system, figures in rows.items():
                row = json.dumps({"set": name, "system": system, "from": args.start, **figures})
                print(row, file=file)
                print(row, flush=True)


if __name__ == "__main__":
    main()
