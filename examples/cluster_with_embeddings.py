"""See what a corpus is about, with no labels: embed it, run k-means, and show the texts nearest each centre.

    pip install ".[parquet]" scikit-learn
    python examples/cluster_with_embeddings.py corpus/ clustered/ --clusters 20

This writes clustered/vectors.parquet, and clustered/clusters.parquet, which has each row's `cluster` in the
place of its vector. It holds one batch in memory at a time, so the corpus may be of any size.
"""

import argparse
import heapq
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.cluster import KMeans

from amxsmall import RunSettings, run_corpus

SAMPLE_ROWS = 100_000
SHOWN = 3


def batches(file: pq.ParquetFile) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    for batch in file.iter_batches(8192):
        yield batch.drop_columns("embedding"), batch["embedding"].flatten().to_numpy().reshape(len(batch), -1)


def cluster(corpus: str, out: Path, clusters: int, text: str) -> None:
    run_corpus("base", corpus, out / "vectors.parquet", RunSettings(text=text))
    file, rng = pq.ParquetFile(out / "vectors.parquet"), np.random.default_rng(0)
    share = SAMPLE_ROWS / file.metadata.num_rows
    sample = np.concatenate([vectors[rng.random(len(vectors)) < share] for _, vectors in batches(file)])
    kmeans = KMeans(clusters, random_state=0).fit(sample)

    sizes, nearest = np.zeros(clusters, int), [[] for _ in range(clusters)]
    schema = pa.schema([*(x for x in file.schema_arrow if x.name != "embedding"), ("cluster", pa.int64())])
    with pq.ParquetWriter(out / "clusters.parquet", schema) as writer:
        for rows, vectors in batches(file):
            distances = kmeans.transform(vectors)
            chosen = distances.argmin(axis=1)
            writer.write(rows.append_column("cluster", pa.array(chosen, pa.int64())))
            sizes += np.bincount(chosen, minlength=clusters)
            for number, distance, words in zip(
                chosen, distances.min(axis=1), rows[text].to_pylist(), strict=True
            ):
                nearest[number] = heapq.nsmallest(SHOWN, [*nearest[number], (distance, words[:100])])

    for number in np.argsort(-sizes):
        print(f"cluster {number}: {sizes[number]:,} rows")
        for _, words in nearest[number]:
            print(f"    {words!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("out", type=Path)
    parser.add_argument("--clusters", type=int, default=20)
    parser.add_argument("--text", default="text", help="the column to read")
    cluster(**vars(parser.parse_args()))
