"""`amxsmall run` from file to file, and training, as multiples of G, NumPy's product on the same core.

    python bench/speed.py DATA [--only run|train|threads] [--training-precision int8] [--batch-rows 64]

`run` is with --no-cascade --workers 1, JSON lines in and out, on a loaded classifier whose n-gram branch
is real. Its parts are timed apart, so their shares need not add up.
Times are CPU time, except that `threads` goes by the clock and so needs two idle cores.
"""

import timing  # isort: split

import json
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import speed_setup as setup

from amxsmall.corpus.runner import Summary, run_corpus
from amxsmall.corpus.settings import RunSettings
from amxsmall.model.chunks import batch_by_size
from amxsmall.model.folder import Stored
from amxsmall.model.network import Network
from amxsmall.stages.models import Model
from amxsmall.tasks.classification.classifier import Classifier
from amxsmall.tasks.classification.labels import Labels
from amxsmall.tasks.classification.predictor import LabelPredictor
from amxsmall.tasks.classification.stacking import LabelStacking
from amxsmall.tasks.lexical.early_exit import network_scores
from amxsmall.tasks.lexical.training import WordTraining
from amxsmall.tasks.lexical.word_model import WordModel
from amxsmall.tasks.shared import fine_tuning
from amxsmall.tasks.shared.annotation import PredictionOptions

NGRAM_ROWS = {"short": None, "long": 2000}  # Enough to give the n-gram tables their usual size.
RUN_OPERATIONS, TRAIN_OPERATIONS = 1.2e11, 6e10  # In a round, which makes it about a second.
DROPOUT = 0.1
NO_CASCADE = PredictionOptions(cascade=False)


@cache
def ngram_branch(data: Path, kind: str) -> tuple[Labels, WordModel]:
    texts, names = (column[: NGRAM_ROWS[kind]] for column in setup.shuffled(data, kind, "train"))
    labels = Labels.of(names, False)
    return labels, WordTraining(texts, labels.targets(labels.sets(names, False)), seed=0).learn()


def classifier(data: Path, preset: str, kind: str) -> tuple[setup.Model, LabelPredictor]:
    labels, ngrams = ngram_branch(data, kind)
    model = setup.Model.untrained(preset, len(labels.names))
    network = Stored(Classifier.task, model.config, setup.tokenizer(), model.weights)
    return model, LabelPredictor.of(network, labels, LabelStacking(), ngrams)


def file_to_file(predictor: LabelPredictor, texts: list[str], scratch: Path) -> Callable[[], Summary]:
    corpus = scratch / "in.jsonl"
    corpus.write_text("".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts)))
    settings = RunSettings("text", workers=1, restart=True, prediction=NO_CASCADE)
    return partial(
        run_corpus, Model(predictor, "untrained"), [str(corpus)], str(scratch / "out.jsonl"), settings
    )


def run(args: Namespace, preset: str, kind: str) -> str:
    model, predictor = classifier(args.data, preset, kind)
    texts = setup.sample(args.data, kind, int(RUN_OPERATIONS / model.operations))
    network = Network.for_inference(model.config, model.weights, "int8")
    with tempfile.TemporaryDirectory() as scratch:
        whole, chunks = file_to_file(predictor, texts, Path(scratch)), setup.chunked(texts)
        totals = whole().totals
        if (totals.rows, totals.tokens) != (len(texts), len(chunks.tokens.ids)):
            raise SystemExit("Not every row went through the network")
        ways: dict[str, timing.Work] = {
            "whole": whole,
            "network": partial(network_scores, network, chunks),
            "n-grams": partial(ngram_branch(args.data, kind)[1].scores, texts),
            "tokenising": partial(setup.chunked, texts),
        }
        seconds, G = timing.race(ways, args.rounds)
    total, words = seconds.pop("whole"), sum(len(text.split()) for text in texts)
    parts = ", ".join(f"{name} {part / total:.0%}" for name, part in seconds.items())
    return f"{rate(totals.tokens / total, model.operations, G)}, {words / total:,.0f} words/s ({parts})"


def training(
    args: Namespace,
    preset: str,
    kind: str,
    rows: int = fine_tuning.BATCH_EXAMPLES,
    precision: str | None = None,
) -> tuple[setup.Model, int, partial]:
    """Batches as `amxsmall train` makes them, without the last, which is short."""
    model = setup.Model.untrained(preset)
    two_batches = 2 * fine_tuning.BATCH_TOKENS if kind == "long" else 0
    tokens = max(int(TRAIN_OPERATIONS / model.operations / 3), two_batches)
    chunks = setup.chunked(setup.sample(args.data, kind, tokens))
    batches = list(batch_by_size(chunks.rows, fine_tuning.BATCH_TOKENS, rows))[:-1]
    tokens = int((chunks.end - chunks.first)[np.concatenate(batches)].sum())
    return model, tokens, partial(setup.Trainer(model, chunks, DROPOUT, precision).steps, batches)


def train(args: Namespace, preset: str, kind: str) -> str:
    model, tokens, steps = training(args, preset, kind, args.batch_rows, args.training_precision)
    seconds, G = timing.race({"steps": steps}, args.rounds)
    return rate(tokens / seconds["steps"], 3 * model.operations, G)


def threads(args: Namespace, preset: str, kind: str) -> str:
    _, tokens, steps = training(args, preset, kind, args.batch_rows, args.training_precision)
    seconds, _ = timing.race({"one": steps, "two": partial(steps, threads=2)}, args.rounds, time.perf_counter)
    one, two = tokens / seconds["one"], tokens / seconds["two"]
    return f"{two:,.0f} tokens/s on two threads against {one:,.0f} on one: {two / one:.2f}"


def rate(tokens_per_second: float, operations: int, G: float) -> str:
    return (
        f"{tokens_per_second * operations / G:.2f} G at G = {G / 1e9:.0f}: {tokens_per_second:,.0f} tokens/s"
    )


def main() -> None:
    measures = {"run": run, "train": train, "threads": threads}
    parser = setup.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=measures, default=["run", "train"])
    parser.add_argument("--training-precision", choices=("fp32", "bf16", "int8"))
    parser.add_argument("--batch-rows", type=int, default=fine_tuning.BATCH_EXAMPLES)
    args = parser.parse_args()
    for name in args.only:
        for preset in args.presets:
            for kind in args.rows:
                print(f"{name}, {preset}, {kind} rows: {measures[name](args, preset, kind)}", flush=True)


if __name__ == "__main__":
    main()
