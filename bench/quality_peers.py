"""Tune, train and score the peers, and keep each in WORK for bench/quality_speed.py to time.

    python bench/quality_peers.py DATA WORK [--sets banking77] [--peers tfidf fasttext] [--tuning-seconds 600]

A peer that is finished is passed over: delete its folder, WORK/SET/PEER, to make it again.
"""

import timing  # isort: split

import argparse
import json
import logging
from copy import deepcopy
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from peers import PEERS
from peers.peer import Peer, tune
from sets import CLASSIFICATION, SETS, LabelledSet, add_set_arguments, read_set, score, set_folder

from amxsmall.tasks.classification.labels import names_to_learn

DOCUMENTS_BUDGET = 2  # Times the tuning budget of short rows.


def with_names(labelled: LabelledSet) -> LabelledSet:
    """Where amxsmall would learn the labels' names as rows, so does a peer."""
    texts, answers = labelled.train
    named = names_to_learn(sorted(set(answers)), len(texts)) if labelled.name in CLASSIFICATION else {}
    return replace(labelled, train=([*texts, *named.values()], [*answers, *named]))


def figures_of(peer: Peer, tuning_seconds: float | None) -> dict[str, Any]:
    """The test rows are read only once the settings are chosen, and the model has learnt all the others."""
    labelled, shared_seconds = peer.labelled, peer.set_up()
    if tuning_seconds is None:
        tuning_seconds = peer.tuning_seconds * (DOCUMENTS_BUDGET if labelled.has_documents else 1)
    settings, trials, untried = tune(peer, tuning_seconds)
    train = deepcopy(labelled.train)  # Given the very rows of a trial, the CRF would not train again.
    seconds = timing.timed(partial(peer.fit, train, settings))[1]
    return {
        "score": score(labelled.name, *labelled.test, peer.predict(labelled.test[0])),
        **peer.other_scores(),
        "training_seconds": shared_seconds + seconds,
        "settings": settings,
        "trials": trials,
        "untried": untried,
        "versions": {package: version(package) for package in peer.packages},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    add_set_arguments(parser, tuple(SETS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--tuning-seconds", type=float, help="for a peer on a set (default: the peer's own)")
    args = parser.parse_args()
    logging.getLogger("amxsmall").setLevel(logging.ERROR)
    for name in args.sets:
        labelled, shared = (
            with_names(read_set(args.data, name, args.per_label)),
            set_folder(args.work, name, args.per_label),
        )
        for key in args.peers:
            folder = shared / key
            if name not in PEERS[key].sets or (folder / "figures.json").exists():
                continue
            folder.mkdir(parents=True, exist_ok=True)
            peer = PEERS[key].kind()(labelled, shared)
            figures, seconds = timing.timed(partial(figures_of, peer, args.tuning_seconds))
            peer.save(folder)
            (folder / "figures.json").write_text(json.dumps(figures, indent=1))
            print(
                f"{name}, {key}: {figures['score']:.3f} with {figures['settings']}, in {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
