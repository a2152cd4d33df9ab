"""Time all the systems that WORK holds, taking turns, in CPU time on one core.

    python bench/quality_speed.py DATA WORK compared.jsonl [--sets banking77] [--rounds 5]

bench/quality.py and bench/quality_peers.py fill WORK. This writes a row for each set and system, with its
score and training time too, in place of that set's earlier rows. A peer's speed is that of its best turn.
Ours is from each seed's median turn, averaged over the seeds, and every turn starts with an empty cache.
"""

import timing  # isort: split

import argparse
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from peers import PEERS
from quality import other_settings
from quality_tables import OURS, OURS_WITH, Row, read_results
from sets import EXTRACTION, SETS, LabelledSet, add_set_arguments, count_words, read_set, set_folder

import amxsmall
from amxsmall.tasks.shared.estimator import predictor_of

TURN_SECONDS, LEAST_ROWS, PILOT_ROWS = 1.0, 150, 30


@dataclass
class Runner:
    """Something to time. A slow one reads a sample of the test rows, which takes about TURN_SECONDS."""

    calls_on: Callable[[list[str]], list[timing.Work]]
    reset: timing.Work = lambda: None
    seconds: list[float] = field(default_factory=list)

    def warm_up(self, texts: list[str]) -> None:
        pilot = self.calls_on(sample(texts, PILOT_ROWS))[0]
        seconds = min(self._time(pilot), self._time(pilot))
        texts = sample(texts, max(int(PILOT_ROWS * TURN_SECONDS / seconds), LEAST_ROWS))
        self.words, self._call = count_words(texts), min(self.calls_on(texts), key=self._time)

    def take_turn(self) -> None:
        self.seconds.append(self._time(self._call))

    def _time(self, call: timing.Work) -> float:
        self.reset()
        return max(timing.timed(call)[1], 1e-9)


def sample(texts: list[str], count: int) -> list[str]:
    """Spread evenly over the lengths, so that a few long texts cannot sway it, and in random order."""
    by_length, count = sorted(texts, key=len), min(count, len(texts))
    return [
        by_length[int((n + 0.5) * len(texts) / count)] for n in np.random.default_rng(0).permutation(count)
    ]


def from_strings(predict: Callable[[list[str]], object], texts: list[str]) -> list[timing.Work]:
    return [partial(predict, texts)]


def our_runner(path: Path, settings: dict[str, Any], has_cache: bool) -> Runner:
    model: Any = amxsmall.load(path).set_params(**settings)
    runner = Runner(partial(from_strings, model.predict))
    if has_cache:
        cascade: Any = predictor_of(model)
        runner.reset = cascade.first_tier.forget
    return runner


def figures_in(folder: Path) -> Row | None:
    return json.loads((folder / "figures.json").read_text()) if (folder / "figures.json").exists() else None


def compare(labelled: LabelledSet, shared: Path, rounds: int) -> dict[str, Row]:
    """Each system's figures."""
    name, rows = labelled.name, {}
    ours: dict[str, list[Runner]] = {}  # For each seed.
    theirs: dict[tuple[str, str], Runner] = {}  # For each system and figure.
    if figures := figures_in(shared / "amxsmall"):
        models = [shared / "amxsmall" / f"seed-{seed}" for seed in range(len(figures["seeds"]))]
        rows[OURS], ours[OURS] = figures, [our_runner(path, {}, name not in EXTRACTION) for path in models]
        for key, settings in other_settings(name).items():
            rows[OURS_WITH[key]] = {"score": figures[key]}
            ours[OURS_WITH[key]] = [our_runner(path, settings, True) for path in models]
    for key, entry in PEERS.items():
        if figures := figures_in(shared / key):
            rows[entry.title], peer = figures, entry.kind()(labelled, shared)
            peer.load(shared / key)
            theirs[entry.title, "words_per_second"] = Runner(peer.bare_calls)
            if peer.needs_preparing:
                theirs[entry.title, "words_per_second_from_strings"] = Runner(
                    partial(from_strings, peer.predict)
                )
        elif name in entry.sets:
            logging.warning("%s has no finished %s, which is left out.", shared, key)

    runners = [*(runner for seeds in ours.values() for runner in seeds), *theirs.values()]
    for runner in runners:
        runner.warm_up(labelled.test[0])
    for runner in runners * rounds:
        runner.take_turn()
    for system, seeds in ours.items():
        seconds_a_word = [median(runner.seconds) / runner.words for runner in seeds]
        rows[system]["words_per_second"] = 1 / mean(seconds_a_word)
        rows[system]["speed_of_seeds"] = [1 / seconds for seconds in seconds_a_word]
    for (system, figure), runner in theirs.items():
        rows[system][figure] = runner.words / min(runner.seconds)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("compared", type=Path)
    add_set_arguments(parser, tuple(SETS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    logging.getLogger("amxsmall").setLevel(logging.ERROR)
    results = read_results(args.compared) if args.compared.exists() else {}
    for name in args.sets:
        shared = set_folder(args.work, name, args.per_label)
        rows = compare(read_set(args.data, name, args.per_label), shared, args.rounds)
        if OURS not in rows:
            raise SystemExit(f"{shared} has no models of ours. Make them with bench/quality.py --work.")
        results[shared.name] = {x: {"set": shared.name, "system": x, **row} for x, row in rows.items()}
        lines = [json.dumps(row) + "\n" for systems in results.values() for row in systems.values()]
        args.compared.write_text("".join(lines))
        for system, row in rows.items():
            print(
                f"{shared.name}, {system}: {row['score']:.3f} at {row['words_per_second']:,.0f} words/s",
                flush=True,
            )


if __name__ == "__main__":
    main()
