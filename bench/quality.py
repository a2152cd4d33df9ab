"""Our test scores and training time, in CPU time on one core.

    python bench/quality.py DATA results.jsonl [--sets banking77] [--seeds 3] [--from MODEL] [--scores-only]
    python bench/quality.py DATA results.jsonl --work WORK

Appends a row for each set, of means over the seeds. A set in several languages is also scored by language.
The sets of similarity, and any set with --label-names, score an encoder with no training.

--work keeps the models for bench/quality_speed.py, which times them beside the peers. A seed that is there
is trained again only if the package or the starting model has changed.
"""

import timing  # isort: split

import argparse
import hashlib
import json
import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sets import (
    ALL_SETS,
    CLASSIFICATION,
    SCORING,
    SIMILARITY,
    LabelledSet,
    Split,
    add_set_arguments,
    pick,
    read_field,
    read_set,
    read_split,
    score,
    set_folder,
)

import amxsmall
from amxsmall.tasks.shared.estimator import predictor_of

ROUNDS = 3
KEPT_SHARES = (0.1, 0.5)  # By the filters that a scorer's cascade is tried on.


def scores(name: str, test: Split, predicted: list, languages: list) -> dict[str, float]:
    """The `score` of all the rows, and of each language's if there are several."""
    figures = {"score": score(name, *test, predicted)}
    for language in sorted(set(languages)) if len(set(languages)) > 1 else ():
        rows = np.flatnonzero(np.array(languages) == language)
        figures[f"score_{language}"] = score(name, *pick(test, rows), [predicted[row] for row in rows])
    return figures


def other_settings(name: str) -> dict[str, dict[str, Any]]:
    """Those that are scored and timed beside the defaults. A scorer has a cascade only under a filter."""
    if name in CLASSIFICATION:
        return {"no_cascade": {"cascade": False}, "effort_low": {"effort": "low"}}
    return {"effort_low": {"effort": "low"}} if name in SCORING else {}


def trained(name: str, args: argparse.Namespace) -> dict[str, Any]:
    labelled = read_set(args.data, name, args.per_label)
    if args.work:
        return kept(labelled, args)
    return means([one_seed(labelled, seed, args, is_first=seed == 0)[1] for seed in range(args.seeds)])


def kept(labelled: LabelledSet, args: argparse.Namespace) -> dict[str, Any]:
    folder, made_by = (
        set_folder(args.work, labelled.name, args.per_label) / "amxsmall",
        fingerprint(args.start),
    )
    (folder / "figures.json").unlink(missing_ok=True)
    paths = [folder / f"seed-{seed}-{made_by}.json" for seed in range(args.seeds)]
    missing = [seed for seed, path in enumerate(paths) if not path.exists()]
    for seed in missing:
        model, run = one_seed(labelled, seed, args, is_first=seed == missing[0])
        for outdated in folder.glob(f"seed-{seed}-*.json"):
            outdated.unlink()
        model.save(folder / f"seed-{seed}")
        paths[seed].write_text(json.dumps(run))
    figures = means([json.loads(path.read_text()) for path in paths])
    (folder / "figures.json").write_text(json.dumps(figures | {"from": args.start}, indent=1))
    return figures


def fingerprint(start: str | None) -> str:
    """Of the package, with its shipped models, and of the starting model."""
    digest, folders = hashlib.sha256(str(start).encode()), [amxsmall.__path__[0], *filter(None, [start])]
    for path in sorted(path for folder in folders for path in Path(folder).rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def means(runs: list[dict[str, float]]) -> dict[str, Any]:
    figures = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
    return figures | {"seeds": [run["score"] for run in runs]}


def one_seed(
    labelled: LabelledSet, seed: int, args: argparse.Namespace, is_first: bool
) -> tuple[Any, dict[str, float]]:
    name, train, test = labelled.name, labelled.train, labelled.test
    kind = getattr(
        amxsmall, "Classifier" if name in CLASSIFICATION else "Scorer" if name in SCORING else "Extractor"
    )
    if is_first and not args.scores_only:
        kind(start=args.start, epochs=1).fit(train[0][::20], train[1][::20])  # Compiling is not training.
    fit = partial(kind(start=args.start, seed=seed).fit, *train, validation=labelled.dev)
    model, seconds = timing.timed(fit)
    languages = read_field(args.data, name, "test", "language")
    run = scores(name, test, model.predict(test[0]), languages) | {"training_seconds": seconds}
    if not args.scores_only:
        run |= details(name, model, test)
    logging.warning("%s, seed %d: %s", name, seed, run)
    return model, run


def details(name: str, model: Any, test: Split) -> dict[str, float]:
    evaluated, defaults = model.evaluate(*test), model.get_params()
    run = {key: evaluated[key] for key in ("calibration_error", "skipped_network") if key in evaluated}
    for key, settings in ({"fp32": {"precision": "fp32"}} | other_settings(name)).items():
        run[key] = score(name, *test, model.set_params(**settings).predict(test[0]))
        model.set_params(**defaults)
    return run | (cascade_of_scorer(model, test[0]) if name in SCORING else {})


def cascade_of_scorer(model: Any, texts: list[str]) -> dict[str, float]:
    """Under filters that keep the best rows: those that skip the network or change sides, and the speed."""
    exact_N = model.predict(texts)
    figures: dict[str, float] = {}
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    add_set_arguments(parser, ALL_SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--from", dest="start", help="a model, or scratch (default: as train chooses)")
    parser.add_argument("--label-names", action="store_true", help="classify by these, with no training")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--scores-only", action="store_true", help="with the default settings alone")
    either.add_argument("--work", type=Path, help="keep the models in this folder")
    args = parser.parse_args()
    logging.getLogger("amxsmall").setLevel(logging.ERROR)
    for name in args.sets:
        if name in SIMILARITY or (args.label_names and name in CLASSIFICATION):
            system, figures = "amxsmall, untrained", untrained(name, args)
        else:
            system, figures = "amxsmall", trained(name, args)
        row = json.dumps({"set": name, "system": system, "from": args.start, **figures})
        with args.results.open("a") as file:
            print(row, file=file)
        print(row, flush=True)


if __name__ == "__main__":
    main()
