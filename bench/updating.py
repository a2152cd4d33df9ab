"""What an update with a few rows costs the other labels, and what it teaches.

    python bench/updating.py DATA MODELS [--sets banking77] [--draws 3] [--dev] [--from MODEL]

A first model is trained on some of a set's training rows, without one label, and kept in the folder MODELS.
Updates take their rows from the rest. With --dev, what remains of that rest stands in for the test split.
"""

import argparse
import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import timing  # isort: skip
import numpy as np
from sets import Split, pick, read_field, read_split

import amxsmall
from amxsmall.errors import DataError

ROWS, MANY_ROWS, IN_A_ROW, MOST_SCORED = 24, 200, 4, 2000


class Case(NamedTuple):
    kind: Any
    set: str
    rows: int  # That the first model learns.
    epochs: int
    unseen: str | None = None  # The label that it does not have.
    labels: int | None = None  # If not all, the first so many.


CASES = {
    "sib200_topic": Case(amxsmall.Classifier, "sib200_topic", 480, 12),
    "sib200_topic_less_one": Case(amxsmall.Classifier, "sib200_topic", 480, 12, "travel"),
    "banking77": Case(amxsmall.Classifier, "banking77", 6000, 4, "card_not_working"),
    "newsgroups20": Case(amxsmall.Classifier, "newsgroups20", 800, 3, "comp.windows.x", labels=8),
    "sst2": Case(amxsmall.Classifier, "sst2", 2500, 3),
    "goemotions": Case(amxsmall.Classifier, "goemotions", 5000, 3, "love"),
    "restaurant8k": Case(amxsmall.Extractor, "restaurant8k", 4000, 4, "date"),
    "cebab_stars": Case(amxsmall.Scorer, "cebab_stars", 2500, 3),
}


def labels_of(answer: Any) -> set[str]:
    """A score's label is its nearest whole number."""
    if isinstance(answer, list):
        return {item if isinstance(item, str) else item[2] for item in answer}
    return {answer if isinstance(answer, str) else str(round(answer))}


def having(split: Split, labels: set[str]) -> np.ndarray:
    return np.array([bool(labels_of(answer) & labels) for answer in split[1]])


def where(split: Split, wanted_N: np.ndarray) -> Split:
    return pick(split, np.flatnonzero(wanted_N))


def read(data: Path, case: Case, name: str) -> Split:
    """In a fixed random order. Of several languages, only English."""
    split = read_split(data, case.set, name)
    if case.set == "sib200_topic":
        split = where(split, np.array(read_field(data, case.set, name, "language")) == "en")
    if case.labels:
        split = where(split, having(split, set(sorted(set(split[1]))[: case.labels])))
    return pick(split, np.random.default_rng(0).permutation(len(split[0])))


def first_model(case: Case, train: Split, folder: Path, start: str | None) -> Any:
    if not folder.exists():
        rows = where(train, ~having(train, {case.unseen or ""}))
        case.kind(start=start, epochs=case.epochs).fit(*rows).save(folder)
    return amxsmall.load(folder)


def updates(model: Any, case: Case, pool: Split, rng: np.random.Generator) -> Iterator[tuple[str, set, list]]:
    """Each kind of update, the labels that it is about, and the rows of each of its steps."""
    counts = Counter(label for answer in pool[1] for label in labels_of(answer) if label != case.unseen)
    common = sorted(label for label, count in counts.items() if count >= min(ROWS, max(counts.values())))
    a, b = rng.choice(common, 2, replace=len(common) < 2).tolist()
    known_N = ~having(pool, {case.unseen or ""})

    def draw(wanted_N: np.ndarray, count: int) -> np.ndarray:
        return rng.permutation(np.flatnonzero(wanted_N))[:count]

    a_N, b_N = having(pool, {a}) & known_N, having(pool, {b}) & known_N
    yield "two labels", {a, b}, [np.union1d(draw(a_N, ROWS // 2), draw(b_N, ROWS // 2))]
    yield "one label", {a}, [draw(a_N, ROWS)]
    yield f"{IN_A_ROW} in a row", {a, b}, np.array_split(draw(a_N | b_N, IN_A_ROW * ROWS), IN_A_ROW)
    if case.kind is amxsmall.Classifier:
        rows = draw(a_N | b_N, 20 * ROWS)
        answers = zip(model.predict(pick(pool, rows)[0]), pick(pool, rows)[1], strict=True)
        if len(wrong := rows[[labels_of(given) != labels_of(true) for given, true in answers]]):
            yield "its mistakes", {a, b}, [wrong[:ROWS]]
    if case.unseen:
        yield "a new label", {case.unseen}, [draw(~known_N, ROWS)]
        yield "new and old", {case.unseen, a}, [np.append(draw(~known_N, ROWS // 2), draw(a_N, ROWS // 2))]
        if np.sum(~known_N) > MANY_ROWS:
            yield f"{MANY_ROWS} of a new label", {case.unseen}, [draw(~known_N, MANY_ROWS)]


def score(model: Any, rows: Split, labels: set[str] | None = None) -> float:
    """Accuracy, a scorer's mean absolute error, or the F1 of an extractor's spans with those labels."""
    if not rows[0]:
        return np.nan
    if not isinstance(model, amxsmall.Extractor):
        scores = model.evaluate(*rows)
        return scores.get("accuracy", scores.get("mae"))
    found = [[x for x in spans if labels is None or x["label"] in labels] for spans in model.predict(rows[0])]
    true = [{x[:3] for x in spans if labels is None or x[2] in labels} for spans in rows[1]]
    right = sum((x["start"], x["end"], x["label"]) in t for f, t in zip(found, true, strict=True) for x in f)
    return 2 * right / max(sum(map(len, found)) + sum(map(len, true)), 1)


def figures(model: Any, case: Case, about: set[str], learnt: Split, test: Split) -> list[float]:
    """On the other labels, on the update's labels and on its own rows, and the first's calibration error."""
    test = where(test, ~having(test, {case.unseen or ""} - about))
    own_N, others = having(test, about), {x for answer in test[1] for x in labels_of(answer)} - about
    other_rows, own_rows = where(test, ~own_N), where(test, own_N)
    if case.kind is amxsmall.Extractor:
        return [score(model, test, others), score(model, test, about), score(model, learnt), np.nan]
    scores = model.evaluate(*other_rows) if other_rows[0] else {}
    main = scores.get("accuracy", scores.get("mae", np.nan))
    return [main, score(model, own_rows), score(model, learnt), scores.get("calibration_error", np.nan)]


def measure(name: str, args: argparse.Namespace) -> None:
    case, train = CASES[name], read(args.data, CASES[name], "train")
    is_first_N = np.arange(len(train[0])) < min(case.rows, 0.7 * len(train[0]))
    first = first_model(case, where(train, is_first_N), args.models / name, args.start)
    pool, test = where(train, ~is_first_N), None if args.dev else read(args.data, case, "test")
    results: dict[str, list] = {}
    for draw in range(args.draws):
        for kind, about, steps in updates(first, case, pool, np.random.default_rng(draw)):
            if args.only and kind not in args.only:
                continue
            used = np.concatenate(steps)
            scored = test or pick(pool, np.setdiff1d(np.arange(len(pool[0])), used))
            scored = scored[0][: args.most_scored], scored[1][: args.most_scored]
            model, folder, seconds = first, args.models / name, 0.0
            try:
                for rows in filter(len, steps):
                    update = partial(case.kind(start=folder, update=True, seed=draw).fit, *pick(pool, rows))
                    model, seconds = timing.timed(update)
                    model.save(folder := args.models / "updated")
            except DataError:
                results.setdefault(kind, []).append(None)
                continue
            both = [figures(x, case, about, pick(pool, used), scored) for x in (first, model)]
            results.setdefault(kind, []).append((both, seconds))
    for kind, draws in results.items():
        done = [x for x in draws if x]
        cells = [""] * 6
        if done:
            figures_D2K = np.array([both for both, _ in done])
            cells = [
                f"{before:.3f} to {after:.3f}".replace("nan to nan", "")
                for before, after in figures_D2K.mean(axis=0).T
            ]
            cost_D = (figures_D2K[:, 0, 0] - figures_D2K[:, 1, 0]) * (
                -1 if case.kind is amxsmall.Scorer else 1
            )
            cells = [
                cells[0],
                f"{cost_D.max():.3f}".replace("nan", ""),
                *cells[1:],
                f"{np.mean([x for _, x in done]):.1f}",
            ]
        print(f"| {name} | {kind} | {' | '.join(cells)} | {len(draws) - len(done)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--sets", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--only", nargs="+", metavar="KIND", help="such as 'two labels'")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--most-scored", type=int, default=MOST_SCORED, metavar="ROWS")
    parser.add_argument("--dev", action="store_true")
    parser.add_argument("--from", dest="start", help="what the first models start from (default: base)")
    args = parser.parse_args()
    logging.getLogger("amxsmall").setLevel(logging.ERROR)
    print(
        "| Set | Update | Other labels | Worst cost | Its labels | Its rows | Calibration error | CPU s "
        "| Refused |"
    )
    print("| --- " * 9 + "|")
    for name in args.sets:
        measure(name, args)


if __name__ == "__main__":
    main()
