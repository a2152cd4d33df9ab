"""Run a model over a corpus.

This process cuts the input into blocks and appends the results in order. The workers do all that costs
time for each row: parsing, the model, encoding and compression.
"""

import errno
import logging
import os
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from amxsmall.corpus.cluster import DaskPool
from amxsmall.corpus.cores import usable_cores
from amxsmall.corpus.job import Job, Totals
from amxsmall.corpus.plan import Plan
from amxsmall.corpus.settings import Model, RunSettings
from amxsmall.corpus.sinks import FileSink, StreamSink
from amxsmall.corpus.workers import LocalPool, Workers
from amxsmall.errors import AmxsmallError, DataError, UsageError
from amxsmall.rows.options import check_kind
from amxsmall.rows.paths import Inputs, Name, input_names, path_name

log = logging.getLogger(__name__)


@dataclass
class Summary:
    """Of the whole run, earlier attempts included."""

    totals: Totals
    backend: str | None  # None for a shard that had nothing to do.
    seconds: float
    resumed_rows: int  # Written by earlier attempts.
    rejects: Path | None  # Where the rejected rows are listed, if any are.


def run_corpus(
    model: Model | Name, inputs: Inputs, output: Name, settings: RunSettings | None = None
) -> Summary:
    """What `amxsmall run` does. After any failure, the same call goes on from the last checkpoint."""
    check_kind("settings", settings, RunSettings, optional=True)
    settings, names, output = settings or RunSettings(), input_names(inputs), path_name(output, "The output")
    if isinstance(model, str | os.PathLike):
        model = Model.load(os.fspath(model))
    elif not isinstance(model, Model):
        raise UsageError(f"A run takes a model's folder, not a {type(model).__name__}. Save the model first.")
    started = time.monotonic()
    plan = Plan(model, names, output, settings)
    state = plan.destination.state
    sink = FileSink(plan, state, output, settings.restart) if state else StreamSink(plan)
    with closing(sink):
        done = sink.done
        resumed_rows, started = done.totals.rows, started - done.seconds
        if resumed_rows:
            log.info("An earlier run wrote %s rows; going on from there.", f"{resumed_rows:,}")
        try:
            if not sink.is_finished:
                _work(plan, sink, settings, started)
            sink.finish()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            advice = "Make room, and the same command resumes the run."
            raise AmxsmallError(f"{output}: {os.strerror(error.errno)}. {advice}") from error
    rejects = plan.destination.rejects if done.totals.rejected else None
    return Summary(done.totals, done.backend, time.monotonic() - started, resumed_rows, rejects)


def _work(plan: Plan, sink: FileSink | StreamSink, settings: RunSettings, started: float) -> None:
    done = sink.done
    total_bytes = sum(input.bytes_before(input.size) for input in plan.inputs)
    with (
        closing(_start_workers(plan.job, settings)) as workers,
        tqdm(total=total_bytes or None, unit="B", unit_scale=True, smoothing=0.05, disable=None) as bar,
    ):
        plan.settle_headers(workers)
        sink.begin()
        for result in workers.map(Job.run, plan.tasks(done.position, workers.task_size)):
            if done.backend not in (None, result.backend):
                raise AmxsmallError(
                    f"This run began on the {done.backend} backend, and a worker has {result.backend}, whose "
                    "results differ slightly. Use one kind of machine, or start again with --restart."
                )
            if first := next(iter(result.rejects), None):
                if settings.strict:
                    raise DataError(f"{first.place}: {first.reason}.")
                if plan.destination.rejects and not done.totals.rejected:
                    bar.clear()
                    log.warning("First rejected row: %s: %s.", first.place, first.reason)
            if done.totals.rows and not bar.n:
                bar.n = bar.last_print_n = result.bytes_read  # Earlier attempts are no part of the rate.
            done.backend, done.seconds = result.backend, time.monotonic() - started
            sink.write(result)
            bar.set_postfix_str(f"{done.totals.rows / done.seconds:,.0f} rows/s", refresh=False)
            bar.update(result.bytes_read - bar.n)


def _start_workers(job: Job, settings: RunSettings) -> Workers:
    if settings.scheduler:
        return DaskPool(job, settings.scheduler)
    count = settings.workers or usable_cores()
    return LocalPool(job, count) if count > 1 else Workers(job)
