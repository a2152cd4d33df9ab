"""Run a list of stages over a corpus.

Where there are files enough, each worker reads and writes its own. Otherwise this process cuts the input
into blocks and appends the results in order, and the workers do all that costs time for each row: parsing,
the models, encoding and compression.
"""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amxsmall.checks import check, instance_of, optional
from amxsmall.corpus.checkpoints import Manifest, UnitCheckpoint
from amxsmall.corpus.cluster import DaskPool
from amxsmall.corpus.cores import usable_cores
from amxsmall.corpus.job import Job, Totals
from amxsmall.corpus.plan import RunPlan
from amxsmall.corpus.progress import ProgressBar
from amxsmall.corpus.settings import RunSettings
from amxsmall.corpus.sinks import FileSink, StreamSink, write_unit
from amxsmall.corpus.state import RunState
from amxsmall.corpus.units import Unit, settle_header, suits_whole_units
from amxsmall.corpus.workers import LocalPool, Workers
from amxsmall.errors import AmxsmallError
from amxsmall.files import NO_ROOM
from amxsmall.rows.locations import is_url
from amxsmall.rows.paths import Inputs, Name, input_names, path_name
from amxsmall.stages.models import Models, load_models

log = logging.getLogger(__name__)

UNITS_AHEAD = 64  # For each worker. They take no memory, and one large file must not hold up the rest.


@dataclass
class Summary:
    """Of the whole run, earlier attempts included."""

    totals: Totals
    backend: str | None  # None for a shard that had nothing to do.
    seconds: float
    resumed_rows: int  # Written by earlier attempts.
    rejects: Path | str | None  # Where the rejected rows are listed, if any are. A URL is a string.
    stages: list[dict[str, Any]]  # What each did, in order.


def run_corpus(model: Models, inputs: Inputs, output: Name, settings: RunSettings | None = None) -> Summary:
    """What `amxsmall run` does. After any failure, the same call goes on from the last checkpoint."""
    check("settings", settings, optional(instance_of(RunSettings)))
    settings, names, output = settings or RunSettings(), input_names(inputs), path_name(output, "The output")
    models = load_models(model)
    started = time.monotonic()
    plan = RunPlan(models, names, output, settings)
    planning_seconds = time.monotonic() - started
    if (state := plan.destination.state) is None:
        done, resumed_rows = _write_stream(plan, settings), 0
    else:
        earlier = None if settings.restart or not plan.is_resumable else Manifest.load(state)
        if earlier and earlier.began_in_format == 1:
            plan = RunPlan(models, names, output, settings, format_1=True)
        try:
            done, resumed_rows = _write_files(RunState(plan, state, output), settings)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            is_beside = not is_url(output) and str(error.filename or state).startswith(state)
            advice = "Make room, and the same command resumes the run."
            place = output if is_beside else error.filename or state
            raise AmxsmallError(f"{place}: {os.strerror(error.errno)}. {advice}") from error
    listed = plan.destination.rejects if done.totals.rejected else None
    rejects = Path(listed) if listed and not is_url(listed) else listed
    stages = plan.job.chain.summary(done.totals.tallies)
    for stage in stages:
        for text, rows in stage.get("near_misses", {}).items():
            advice = 'Texts are compared exactly, so list each spelling, as in ["en", "EN"]'
            differ = f"differ from {text!r} only in case, blanks, width or a full stop"
            log.warning("%s: %s of the rows %s. %s.", stage["stage"], f"{rows:,}", differ, advice)
    return Summary(done.totals, done.backend, done.seconds + planning_seconds, resumed_rows, rejects, stages)


def _write_stream(plan: RunPlan, settings: RunSettings) -> UnitCheckpoint:
    unit, started = Unit(0, plan.destination.outputs), time.monotonic()
    with (
        closing(StreamSink(plan.job, plan.destination)) as sink,
        closing(_start_workers(plan.job, settings)) as workers,
        closing(_progress(plan, settings, [sink.done])) as progress,
    ):
        unit.settle_headers(workers)
        sink.begin()
        for result in workers.map(Job.run, unit.tasks((0, 0), workers)):
            sink.write(result)
            progress.update(0, sink.done)
        sink.finish()
    sink.done.seconds = time.monotonic() - started
    return sink.done


def _write_files(state: RunState, settings: RunSettings) -> tuple[UnitCheckpoint, int]:
    """The sum of the units, and how many of its rows earlier attempts wrote."""
    with closing(state):
        state.begin(settings.restart)
        if resumed_rows := state.total().totals.rows:
            log.info("An earlier run wrote %s rows; going on from there.", f"{resumed_rows:,}")
        if not state.attempt.manifest.done:
            try:
                _write_units(state, settings)
            except BaseException:
                if settings.scheduler:
                    state.cancel_workers()
                raise
            state.finish()
        return state.total(), resumed_rows


def _write_units(state: RunState, settings: RunSettings) -> None:
    plan = state.plan
    units = [unit for unit in state.units if not state.checkpoints[unit.number].is_finished]
    with (
        closing(_start_workers(plan.job, settings)) as workers,
        closing(_progress(plan, settings, state.checkpoints)) as progress,
    ):
        if dropped := plan.destination.dropped_file:
            settle_header(dropped, plan.inputs, workers)
        if suits_whole_units(units, workers):
            units = _hand_out(units, state, workers, progress)
        _feed_blocks(units, state, workers, progress)


def _hand_out(units: Sequence[Unit], state: RunState, workers: Workers, progress: ProgressBar) -> list[Unit]:
    """Give the workers whole units. Returns those whose files they could not reach."""
    inodes = {}
    for folder in state.destination.folder, state.destination.dropped_folder:
        if folder and not is_url(folder):
            os.makedirs(folder, exist_ok=True)
            inodes[folder] = os.stat(folder).st_ino
    tasks, left = ((unit, state.attempt, inodes) for unit in units), []
    with progress.following(units, state.attempt):
        for unit, done in zip(units, workers.map(write_unit, tasks, UNITS_AHEAD), strict=True):
            if done is None:
                left.append(unit)
            else:
                state.note(unit.number, done)
                progress.update(unit.number, done)
    if left:
        log.info("The workers cannot reach all of the files, so those pass through this process.")
    return left


def _feed_blocks(units: Sequence[Unit], state: RunState, workers: Workers, progress: ProgressBar) -> None:
    for unit in units:
        unit.settle_headers(workers)
    positions = [(unit, state.checkpoints[unit.number].position) for unit in units]
    results = workers.map(Job.run, (task for unit, start in positions for task in unit.tasks(start, workers)))
    result = None
    for unit, start in positions:
        with closing(FileSink(state.plan.job, unit, state.attempt)) as sink:
            if sink.done.position != start:
                raise AmxsmallError("The files of this run changed meanwhile. The same command resumes it.")
            while (result := result or next(results, None)) and result.unit == unit.number:
                sink.write(result)
                state.note(unit.number, sink.done)
                progress.update(unit.number, sink.done)
                result = None
            sink.finish()
            state.note(unit.number, sink.done)


def _progress(plan: RunPlan, settings: RunSettings, earlier: Sequence[UnitCheckpoint]) -> ProgressBar:
    total_bytes = 0 if settings.limit else sum(input.bytes_before() for input in plan.inputs)
    return ProgressBar(total_bytes or None, earlier, tells_rejects=plan.destination.rejects is not None)


def _start_workers(job: Job, settings: RunSettings) -> Workers:
    if settings.scheduler:
        return DaskPool(job, settings.scheduler)
    count = settings.workers or usable_cores()
    return LocalPool(job, count) if count > 1 else Workers(job)
