"""Pseudo-labelling: a language model on a server labels a sample of a corpus."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from tqdm import tqdm

from amxsmall.errors import DataError, UsageError
from amxsmall.rows.fields import TEXT_FIELDS, choose_field, text_of
from amxsmall.rows.reader import Reject, Row, read_rows
from amxsmall.rows.row import split_place
from amxsmall.teacher.guidance import LABEL_FIELDS, files_among, read_few_shot, read_names, read_texts
from amxsmall.teacher.output import TeacherOutput, open_chat_output
from amxsmall.teacher.questions import ChatQuestion
from amxsmall.teacher.sampling import Candidate, Student, draw_sample, least_certain
from amxsmall.teacher.schemes import ManyLabels, OneLabel, Scheme, Spans
from amxsmall.teacher.settings import Labelling, TeacherSettings

log = logging.getLogger(__name__)

PREVIEW_ROWS = 100


def label_corpus(
    inputs: Sequence[str], output: str, job: Labelling, settings: TeacherSettings
) -> dict[str, Any]:
    """What `amxsmall label` does. Returns its figures."""
    scheme = _scheme(job)
    examples = read_few_shot(job.examples, scheme) if job.examples else []
    student, fingerprint = load_student(job.uncertain) if job.uncertain else (None, None)
    identity = {
        "the labels": [scheme.name, scheme.labels],
        "--instructions": job.instructions,
        "--examples": examples,
        "--seed": job.seed,
        "--uncertain": fingerprint,
    }
    files = [*inputs, *job.exclude, *files_among(job.labels, job.spans), *filter(None, [job.examples])]
    with open_chat_output(output, files, settings, identity) as out:
        sample, skipped = choose_sample(inputs, job, student, out)
        prompt, schema = scheme.prompt(job.instructions), scheme.schema()
        shown = [({"text": text}, reply) for text, reply in examples]
        questions = [
            ChatQuestion(text, prompt, {"text": text}, schema, partial(scheme.answer, text), shown)
            for text, _ in sample
        ]
        out.label_counts.update(dict.fromkeys(scheme.labels, 0))
        for (text, place), outcome in zip(sample, out.teacher.ask(questions, "labels"), strict=True):
            if outcome.problem:
                out.reject(**file_and_line(place), reason=outcome.problem, text=text, reply=outcome.reply)
            elif outcome.answer is not None:
                out.keep(
                    {"text": text, scheme.field: outcome.answer, **file_and_line(place)}, "model-labelled"
                )
                out.label_counts.update(scheme.labels_in(outcome.answer))
        return out.finish(len(sample), skipped=dict(skipped))


def _scheme(job: Labelling) -> Scheme:
    if job.spans is not None:
        return Spans(read_names(job.spans, "--spans", LABEL_FIELDS))
    labels = read_names(job.labels or "", "--labels", LABEL_FIELDS)
    if job.multi_label:
        return ManyLabels(labels)
    if len(labels) < 2:
        raise UsageError("--labels needs two or more, as in spam,other, or a file with a label on each row.")
    return OneLabel(labels)


def load_student(name: str) -> tuple[Student, str]:
    """The model and its fingerprint. The imports are here because they load Numba."""
    from amxsmall.model.folder import fingerprint
    from amxsmall.tasks.classification.classifier import Classifier
    from amxsmall.tasks.extraction.extractor import Extractor
    from amxsmall.tasks.loading import load

    student = load(name)
    if not isinstance(student, Classifier | Extractor):
        raise UsageError(f"--uncertain takes a classifier or an extractor, and {name} is neither.")
    return student, fingerprint(name)


def choose_sample(
    inputs: Sequence[str], job: Labelling, student: Student | None, out: TeacherOutput
) -> tuple[list[Candidate], Counter[str]]:
    """The texts to label, and how many rows were left out for each reason."""
    skipped = Counter(blank=0, too_long=0, excluded=0)
    size = max(job.pool, job.rows) if student else job.rows
    sample = draw_sample(_candidates(inputs, job, out, skipped), size, job.seed)
    if not sample:
        counts = ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in skipped.items())
        raise DataError(f"No row is left to label ({counts}).")
    if count := skipped["too_long"]:
        log.warning("Left out %s rows beyond --max-characters %d.", f"{count:,}", job.max_characters)
    if student:
        log.info("Finding the least certain of %s rows.", f"{len(sample):,}")
        sample = least_certain(sample, job.rows, student)
    return sample, skipped


def _candidates(
    inputs: Sequence[str], job: Labelling, out: TeacherOutput, skipped: Counter[str]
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
            out.reject(**file_and_line(row.place), reason=str(error))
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


def file_and_line(place: str) -> dict[str, str | int]:
    file, line = split_place(place)
    return {"file": file, "line": line}
