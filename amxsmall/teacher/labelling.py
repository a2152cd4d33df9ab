"""Have a teacher label a sample of a corpus."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import cast

from tqdm import tqdm

from amxsmall.corpus.settings import Model
from amxsmall.errors import DataError, UsageError
from amxsmall.teacher.guidance import read_examples, read_texts
from amxsmall.teacher.harvest import Harvest, Summary, harvesting
from amxsmall.teacher.questions import Question
from amxsmall.teacher.sampling import Candidate, Student, draw_sample, least_certain
from amxsmall.teacher.schemes import Scheme
from amxsmall.teacher.settings import TeacherSettings
from amxsmall.text.rows.fields import TEXT_FIELDS, choose_field, text_of
from amxsmall.text.rows.options import ReadOptions
from amxsmall.text.rows.reader import Reject, Row, read_rows
from amxsmall.text.rows.row import split_place

log = logging.getLogger(__name__)

PREVIEW_ROWS = 100


@dataclass(frozen=True)
class Labelling:
    """Each is the flag of `amxsmall label` of the same name."""

    scheme: Scheme
    instructions: str
    examples: str | None
    rows: int
    seed: int
    uncertain: str | None
    pool: int
    exclude: Sequence[str]
    max_characters: int
    text: str | None
    reading: ReadOptions


def label_corpus(
    inputs: Sequence[str], output: str, job: Labelling, settings: TeacherSettings, also_read: Sequence[str]
) -> Summary:
    """What `amxsmall label` does. `also_read` are other files that the output must not replace."""
    scheme, prompt = job.scheme, job.scheme.prompt(job.instructions)
    examples = read_examples(job.examples, scheme) if job.examples else []
    student = Model.load(job.uncertain) if job.uncertain else None
    if student and not hasattr(student.annotator, "certainty"):
        raise UsageError(f"--uncertain takes a classifier or an extractor, and {job.uncertain} is neither.")
    identity = {
        "the labels": [type(scheme).__name__, scheme.labels],
        "--instructions": job.instructions,
        "--examples": examples,
        "--seed": job.seed,
        "--uncertain": student and student.fingerprint,
    }
    files = [*inputs, *job.exclude, *also_read, *filter(None, [job.examples])]
    with harvesting(output, files, settings, identity) as harvest:
        skipped = Counter(blank=0, too_long=0, excluded=0)
        candidates = _candidates(inputs, job, harvest, skipped)
        sample = draw_sample(candidates, max(job.pool, job.rows) if student else job.rows, job.seed)
        if not sample:
            counts = ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in skipped.items())
            raise DataError(f"No row is left to label ({counts}).")
        if count := skipped["too_long"]:
            log.warning("Left out %s rows beyond --max-characters %d.", f"{count:,}", job.max_characters)
        if student:
            log.info("Finding the least certain of %s rows.", f"{len(sample):,}")
            sample = least_certain(sample, job.rows, cast(Student, student.annotator))

        shown, schema = [({"text": text}, reply) for text, reply in examples], scheme.schema()
        questions = [
            Question(text, prompt, {"text": text}, schema, partial(scheme.answer, text), shown)
            for text, _ in sample
        ]
        harvest.label_counts.update(dict.fromkeys(scheme.labels, 0))
        for (text, place), outcome in zip(sample, harvest.teacher.ask(questions, "labels"), strict=True):
            if outcome.problem:
                harvest.reject(**_where(place), reason=outcome.problem, text=text, reply=outcome.reply)
            elif outcome.answer is not None:
                harvest.keep({"text": text, scheme.field: outcome.answer, **_where(place)}, "model-labelled")
                harvest.label_counts.update(scheme.labels_in(outcome.answer))
        return harvest.finish(len(sample), skipped=dict(skipped))


def _candidates(
    inputs: Sequence[str], job: Labelling, harvest: Harvest, skipped: Counter[str]
) -> Iterator[Candidate]:
    excluded = {text for path in job.exclude for text in read_texts(path)}
    rows = read_rows(inputs, job.reading)
    first = list(islice(rows, PREVIEW_ROWS))
    readable = [row for row in first if isinstance(row, Row)]
    if not readable and first and isinstance(first[0], Reject):
        raise DataError(f"{first[0].place}: {first[0].reason}.")
    name = choose_field(readable, job.text, TEXT_FIELDS, "--text")
    has_text, problem = False, None
    for row in tqdm(chain(first, rows), "reading", unit=" rows", unit_scale=True, leave=False, disable=None):
        try:
            if isinstance(row, Reject):
                raise DataError(row.reason)
            text, has_text = text_of(row.fields, name), True
        except DataError as error:
            harvest.reject(**_where(row.place), reason=str(error))
            problem = problem or f"{row.place}: {error}."
            continue
        if not text or text.isspace():
            skipped["blank"] += 1
        elif len(text) > job.max_characters:
            skipped["too_long"] += 1
        elif text in excluded:
            skipped["excluded"] += 1
        else:
            yield Candidate(text, row.place)
    if not has_text:
        raise DataError(problem)


def _where(place: str) -> dict[str, str | int]:
    file, line = split_place(place)
    return {"file": file, "line": line}
