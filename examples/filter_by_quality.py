"""Keep the best English rows of a corpus, by a scorer that learns from a few thousand rated ones.

    python examples/filter_by_quality.py rated.csv corpus/ curated/ --share 0.2

Each row of rated.csv has a `text` and a `score`. This writes the folders scorer, kept and dropped in curated.
After an interruption, the same command goes on where it stopped.
"""

import argparse
from pathlib import Path

import numpy as np

from amxsmall import Row, RunSettings, Scorer, read_rows, run_corpus

ENGLISH = 'lang == "en"'
TRIAL_ROWS = 5000


def train(rated: str, folder: Path) -> None:
    rows = [row.fields for row in read_rows(rated) if isinstance(row, Row)]
    Scorer().fit([row["text"] for row in rows], [float(row["score"]) for row in rows]).save(folder)


def curate(rated: str, corpus: str, out: Path, share: float) -> None:
    if not (out / "scorer").exists():
        train(rated, out / "scorer")
    models = {"lang": "language", "quality": out / "scorer"}

    # A trial on the first rows tells what score the best of them reach. Shuffle a corpus that is sorted.
    trial = RunSettings(where=ENGLISH, limit=TRIAL_ROWS, keep=[], workers=1)
    if not run_corpus(models, corpus, out / "trial.jsonl", trial).totals.rows:
        raise SystemExit(f"None of the first {TRIAL_ROWS:,} rows is in English.")
    cutoff = np.quantile([row.fields["quality"] for row in read_rows(out / "trial.jsonl")], 1 - share)

    # The scorer skips other languages, and its network reads only the rows that are near the cutoff.
    settings = RunSettings(where=[ENGLISH, f"quality >= {cutoff:.4f}"], dropped=f"{out}/dropped/")
    for stage in run_corpus(models, corpus, f"{out}/kept/", settings).stages:
        print(f"{stage['stage']}: {stage['rows_out']:,} of {stage['rows_in']:,} rows")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rated")
    parser.add_argument("corpus")
    parser.add_argument("out", type=Path)
    parser.add_argument("--share", type=float, default=0.2, help="of the English rows, to keep")
    curate(**vars(parser.parse_args()))
