"""What `amxsmall run` adds to a model's own cost: files, workers, memory and start-up.

    python bench/corpus.py DATA CLASSIFIER EXTRACTOR

CLASSIFIER and EXTRACTOR are model folders trained on banking77 and restaurant8k, whose test texts are
repeated to make the corpora. Times are by the clock, so it needs two idle cores, and 2 GB of temporary disk.
"""

import timing  # isort: split

import argparse
import csv
import filecmp
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from sets import read_split

from amxsmall.corpus.runner import run_corpus
from amxsmall.corpus.settings import RunSettings
from amxsmall.stages.models import Model
from amxsmall.tasks.shared.annotation import PredictionOptions

BATCH_ROWS = 2000
REPEATS = 3


def write_corpus(path: Path, texts: Sequence[str], n_rows: int, **more: str) -> Path:
    rows = ({"id": i, "text": text, **more} for i, text in enumerate(islice(cycle(texts), n_rows)))
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["id", "text", *more])
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def commands(*argument_lists: Sequence[object]) -> tuple[float, float]:
    """Run `amxsmall run` once for each list, all at once. Returns seconds, and the largest process's MB."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "amxsmall", "run", "--text", "text"]
    processes = [
        subprocess.Popen([*command, *map(str, arguments)], stdout=subprocess.DEVNULL)
        for arguments in argument_lists
    ]
    for process in processes:
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {process.args!r}")
        peak = max(peak, usage.ru_maxrss)
    return time.perf_counter() - started, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def annotate_all(model: Model, texts: Sequence[str]) -> None:
    for start in range(0, len(texts), BATCH_ROWS):
        model.annotator.annotate(texts[start : start + BATCH_ROWS], PredictionOptions())


def rows_in(seconds: float, model: Model, texts: Sequence[str]) -> int:
    annotate_all(model, texts)
    _, taken = timing.timed(partial(annotate_all, model, texts), time.perf_counter)
    return int(seconds * len(texts) / taken)


def warm_start(name: str, folder: str, texts: Sequence[str], scratch: Path) -> None:
    corpus = write_corpus(scratch / "few.jsonl", texts, 100)
    times = [commands([folder, corpus, "-o", scratch / "out.jsonl"])[0] for _ in range(1 + REPEATS)]
    print(f"warm start, {name}: {min(times[1:]):.2f} s for a new process to do 100 rows (target: under 2)")


def memory(folder: str, texts: Sequence[str], megabytes: float, scratch: Path) -> None:
    corpus = write_corpus(scratch / "wide.jsonl", texts, int(megabytes * 1000), padding="x" * 900)
    _, peak = commands([folder, corpus, "-o", scratch / "out.jsonl", "--workers", 2])
    size = corpus.stat().st_size / 1e6
    print(f"peak memory at {size:,.0f} MB of input: {peak:.0f} MB in the largest process (target: under 500)")
    corpus.unlink()
    (scratch / "out.jsonl").unlink()


def file_to_file(name: str, folder: str, texts: Sequence[str], seconds: float, scratch: Path) -> None:
    model, target = Model.load(folder), {"classifier": 0.5, "extractor": 0.8}[name]
    n_rows = rows_in(seconds, model, texts)
    ways: dict[str, timing.Work] = {
        "memory": partial(annotate_all, model, list(islice(cycle(texts), n_rows)))
    }
    for format in "jsonl", "csv":
        corpus, out = write_corpus(scratch / f"in.{format}", texts, n_rows), scratch / f"out.{format}"
        ways[format] = partial(run_corpus, model, [str(corpus)], str(out), RunSettings("text", workers=1))
    rates = {way: n_rows / taken for way, taken in timing.fastest(ways, REPEATS, time.perf_counter).items()}
    for format in "jsonl", "csv":
        print(
            f"file to file, {name}, {format}: {rates[format]:,.0f} rows/s against {rates['memory']:,.0f} "
            f"in memory, {rates[format] / rates['memory']:.2f} (target: {target})"
        )


def scaling(folder: str, texts: Sequence[str], seconds: float, scratch: Path) -> None:
    n_rows = rows_in(seconds, Model.load(folder), texts)
    corpus = write_corpus(scratch / "in.jsonl", texts, n_rows)
    one, two = (commands([folder, corpus, "-o", scratch / f"{n}.jsonl", "--workers", n])[0] for n in (1, 2))
    if not filecmp.cmp(scratch / "1.jsonl", scratch / "2.jsonl", shallow=False):
        sys.exit("one worker and two wrote different bytes")
    print(f"two workers: {n_rows:,} rows in {two:.1f} s against {one:.1f}, {one / two:.2f} (target: 1.8)")
    # Cores that share a cache or a clock do not double, whatever the program.
    halves = [
        [folder, corpus, "-o", f"{scratch}/halves/", "--workers", 1, "--shard", f"{i}/2"] for i in (0, 1)
    ]
    print(f"two separate processes, half each: {one / commands(*halves)[0]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("classifier")
    parser.add_argument("extractor")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of every corpus")
    args = parser.parse_args()
    queries, _ = read_split(args.data, "banking77", "test")
    turns, _ = read_split(args.data, "restaurant8k", "test")
    models = [("classifier", args.classifier, queries), ("extractor", args.extractor, turns)]

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for name, folder, texts in models:
            warm_start(name, folder, texts, scratch)
        # Before this process loads a model, since a child's peak starts from its parent's.
        for megabytes in 100, 1000:
            memory(args.classifier, queries, megabytes * args.scale, scratch)
        for name, folder, texts in models:
            file_to_file(name, folder, texts, 3 * args.scale, scratch)
        scaling(args.extractor, turns, 60 * args.scale, scratch)


if __name__ == "__main__":
    main()
