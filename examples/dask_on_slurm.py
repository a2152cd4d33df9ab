"""Borrow 128 cores from SLURM with dask-jobqueue, and run a model over a corpus on them.

    pip install ".[cluster]" dask-jobqueue
    python examples/dask_on_slurm.py MODEL corpus/ predictions/

With few files this process reads and writes them, and then keeps a core busy. Add your site's `queue`,
`account` and `interface` below. PBSCluster, SGECluster and the others take the same place.
"""

import logging
import sys

from dask_jobqueue import SLURMCluster

from amxsmall import RunSettings, run_corpus

if __name__ == "__main__":
    model, *inputs, output = sys.argv[1:]
    logging.basicConfig(format="%(message)s")
    logging.getLogger("amxsmall").setLevel(logging.INFO)
    # As many processes as cores gives each worker one thread.
    with SLURMCluster(cores=16, processes=16, memory="16GB", walltime="04:00:00") as cluster:
        cluster.scale(jobs=8)
        summary = run_corpus(model, inputs, output, RunSettings(scheduler=cluster.scheduler_address))
    print(f"{summary.totals.rows:,} rows, {summary.totals.rejected:,} rejected, {summary.seconds:,.0f} s")
