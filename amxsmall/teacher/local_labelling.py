"""Pseudo-labelling with a model from the Hugging Face hub, on this machine's cores."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm import tqdm

from amxsmall.corpus.cores import usable_cores
from amxsmall.errors import UsageError
from amxsmall.model.chunks import batch_by_size
from amxsmall.teacher.client import ChatReply
from amxsmall.teacher.hub.heads import TaskTeacher
from amxsmall.teacher.journal import Entry, Journal, journal_digest
from amxsmall.teacher.labelling import choose_sample, file_and_line, load_student
from amxsmall.teacher.output import TeacherOutput, journal_and_rejects
from amxsmall.teacher.settings import Labelling

BATCH_CHARACTERS = 8000  # About a second's work for BERT-base, and so the most that a kill can lose.


def label_locally(
    inputs: Sequence[str],
    output: str,
    job: Labelling,
    name: str,
    workers: int | None = None,
    *,
    restart: bool = False,
) -> dict[str, Any]:
    """What `amxsmall label --teacher` does. Returns its figures."""
    student = load_student(job.uncertain)[0] if job.uncertain else None
    teacher = TaskTeacher(name, multi_label=job.multi_label)
    if job.multi_label and teacher.is_tagger:
        raise UsageError(f"--multi-label goes with a classifier, and {name} is a tagger.")
    identity = {"--teacher": teacher.fingerprint()}
    with journal_and_rejects(output, [*inputs, *job.exclude], identity, restart) as (journal, rejects):
        out = TeacherOutput(name, output, rejects)
        sample, skipped = choose_sample(inputs, job, student, out)
        # Each entry is a batch of texts' digests and answers, so another sample can reuse them.
        known = {
            key: answer
            for entry in journal.entries.values()
            for key, answer in json.loads(entry.reply.content)
        }
        unread = [text for text, _ in sample if journal_digest(text) not in known]
        began = time.perf_counter()
        known |= _answer_all(teacher, unread, journal, workers or usable_cores())
        seconds = time.perf_counter() - began
        for text, place in sample:
            answer = known[journal_digest(text)]
            out.keep({"text": text, **answer, **file_and_line(place)}, "model-labelled")
            out.label_counts.update(_labels_in(answer))
        return out.finish(
            len(sample),
            reused_rows=len(sample) - len(unread),
            words=sum(len(text.split()) for text in unread),
            seconds=seconds,
            skipped=dict(skipped),
        )


def _answer_all(teacher: TaskTeacher, texts: Sequence[str], journal: Journal, workers: int) -> dict[str, Any]:
    """The workers are threads. The kernels release the GIL, and the weights are then held once."""

    def answer(numbers: np.ndarray) -> list[tuple[str, Any]]:
        batch = [texts[number] for number in numbers]
        pairs = list(zip(map(journal_digest, batch), teacher.answer(batch), strict=True))
        journal.add(journal_digest(batch), Entry(ChatReply(json.dumps(pairs), "stop"), ""))
        return pairs

    answers: dict[str, Any] = {}
    pool = ThreadPoolExecutor(workers)
    try:
        with tqdm(desc="labels", total=len(texts), unit=" rows", disable=None) as bar:
            for pairs in pool.map(
                answer, batch_by_size(np.array([len(text) for text in texts], int), BATCH_CHARACTERS)
            ):
                answers.update(pairs)
                bar.update(len(pairs))
    finally:
        pool.shutdown(cancel_futures=True)
    return answers


def _labels_in(answer: dict[str, Any]) -> list[str]:
    labels = answer.get("label", [span["label"] for span in answer.get("spans", [])])
    return [labels] if isinstance(labels, str) else labels
