"""Planning a run: all that is settled before the first row is annotated, so that a mistake shows at once."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from amxsmall.corpus.inputs import (
    Input,
    first_rows,
    open_inputs,
    rows_with_new_fields,
    take_first,
    take_shard,
)
from amxsmall.corpus.job import Job
from amxsmall.corpus.outputs import plan_destination, refuse_overwriting, refuse_splitting_over
from amxsmall.corpus.settings import RunSettings
from amxsmall.errors import UsageError
from amxsmall.rows.fields import choose_field, has_field
from amxsmall.rows.locations import is_url, without_query
from amxsmall.rows.options import DEFAULTS
from amxsmall.rows.paths import FileName, find_files
from amxsmall.rows.row import Row
from amxsmall.stages.chain import Chain
from amxsmall.stages.filtering import UnknownField, any_field
from amxsmall.stages.models import NamedModel
from amxsmall.stages.pipeline import Pipeline, changed_options
from amxsmall.stages.redaction import Redaction

log = logging.getLogger(__name__)

SHARD_INDEX, SHARD_COUNT, DROPPED, LIMIT = "--shard", "number of shards", "--dropped", "--limit"


class RunPlan:
    """A run's inputs, stages, outputs and identity.

    `format_1` resumes a run that began in that format, and must end as it began: it takes no columns from
    the names of folders, and ignores the options that a model was saved with.
    """

    def __init__(
        self,
        models: Sequence[NamedModel],
        names: Sequence[str],
        out: str,
        settings: RunSettings,
        format_1: bool = False,
    ) -> None:
        reading, options = settings.reading, changed_options(settings.prediction)
        self.format_1 = format_1
        if format_1:
            reading = replace(reading, partitions=False)
            saved = models[0][1].annotator.defaults
            options = {name: getattr(type(saved)(), name) for name in saved.changed()} | options
        shared = {
            name: getattr(settings, name)
            for name in ("text", "question", "question_field", "keep", "prefix", "where", "redact")
        }
        pipeline = Pipeline(models, **shared, prediction=options, keep_dropped=settings.dropped is not None)

        self.files = find_files(names, reading)
        everything = open_inputs(self.files, reading)
        sample = first_rows(everything)
        self.inputs = take_shard(everything, *settings.shard)
        if settings.limit:
            self.inputs = take_first(self.inputs, settings.limit)
        self.is_resumable = not any(input.is_pipe for input in self.inputs)

        try:
            chain, split_by = _settle(pipeline, settings.split_by, sample)
        except UnknownField:
            if not (rare := list(rows_with_new_fields(everything, sample))):
                raise
            chain, split_by = _settle(pipeline, settings.split_by, sample + rare)
        self.job = Job(chain, split_by, settings.strict)
        self.destination = plan_destination(out, everything, self.inputs, settings, split_by)
        refuse_overwriting(self.destination.files, names, self.files)
        if split_by:
            refuse_splitting_over(self.destination.folder, split_by, self.files)
        optional = [
            name for name in dict.fromkeys([*chain.filtered_on, split_by]) if name and name not in chain.added
        ]
        for input in self.inputs:
            input.columns = _checked_columns(input, chain, optional)
        for output in self.destination.outputs:
            for target in output.targets:
                target.columns = chain.keep
        self.identity = _identity(self.job, everything, settings)
        _warn_of_unread_fields(chain, sample)


def _warn_of_unread_fields(chain: Chain, sample: Sequence[Row]) -> None:
    for stage in chain.stages:
        if isinstance(stage, Redaction) and (unread := stage.unread(map(chain.narrowed, sample))):
            log.warning(
                "--redact does not search %s: only copies of what it finds elsewhere are removed there. "
                "Have fields searched with a --text for each, or leave them out with --keep.",
                ", ".join(map(repr, unread[:10])) + (" and more" if unread[10:] else ""),
            )


def _settle(pipeline: Pipeline, split_by: str | None, sample: Sequence[Row]) -> tuple[Chain, str | None]:
    """The stages, and the real name of the field to split by."""
    chain = pipeline.settle(sample)
    if split_by is None:
        return chain, None
    field = any_field(split_by, sample, chain.added, "--split-by")
    if chain.added.get(field, "label") != "label":
        raise UsageError(f"--split-by needs one label for each row, and {field} is a number or a list.")
    return chain, field


def _checked_columns(input: Input, chain: Chain, optional: list[str]) -> tuple[str, ...] | None:
    """Read one file's header now, not hours into the run. None if each row has fields of its own.

    A field of `optional` that the file lacks is reported, and taken off that list.
    """
    name = FileName.of(input.path)
    is_costly = is_url(input.path) or (name.compression and os.access(input.path, os.R_OK))
    if is_costly and (input.options.format or name.format) in ("jsonl", "json", "wet"):
        return None  # There is no header to check.
    block = next(input.blocks())
    if not (columns := block.layout.columns):
        return columns
    required = [pair for stage in chain.predictions for pair in stage.required]
    is_plain = set(columns).issuperset([*optional, *(field for _, field in required)])
    if not is_plain and (rows := [row for row in block.rows() if isinstance(row, Row)]):
        for flag, field in required:
            choose_field(rows, field, (), flag)  # Raises, unless it is nested or spelt another way.
        for field in [name for name in optional if not any(has_field(row.fields, name) for row in rows)]:
            log.warning(
                "%s has no field %r, so its rows count as null there.", without_query(input.path), field
            )
            optional.remove(field)
    if chain.keep is None:
        chain.refuse_clash(without_query(input.path), columns)
    return columns


def _identity(job: Job, inputs: Sequence[Input], settings: RunSettings) -> dict[str, Any]:
    """All that shapes the output, under the names by which a message can point to a difference.

    What is at its default is left out, so that a later release can add a setting.
    """
    stamps = [(without_query(input.path), input.stamp) for input in inputs]
    usual, stages = DEFAULTS.flags(), job.chain.identity
    if job.chain.edits:  # A pattern or a condition may spell out the very name that is to be removed.
        stages = {name: _digest(value) for name, value in stages.items() if value is not None}
    identity = {
        **stages,
        "input": _digest(stamps),
        **{flag: value for flag, value in settings.reading.flags().items() if value != usual[flag]},
        "--prefix": settings.prefix or None,
        "--output-format": settings.output_format,
        "--split-by": job.split_by,
        DROPPED: settings.dropped and os.fspath(settings.dropped),
        LIMIT: settings.limit,
        SHARD_COUNT: settings.shard[1],
        SHARD_INDEX: settings.shard[0],
    }
    return json.loads(json.dumps({name: value for name, value in identity.items() if value is not None}))


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
