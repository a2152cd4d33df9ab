"""Distillation: a body learns to give the token states that a larger sentence encoder gives."""

import logging
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import compress, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from amxsmall.autograd import no_grad
from amxsmall.errors import DataError
from amxsmall.model import folder
from amxsmall.model.chunks import Chunks
from amxsmall.model.config import preset_named
from amxsmall.model.network import Network
from amxsmall.model.weights import initial_weights, new_head, shapes
from amxsmall.recipes.passages import draw_passages
from amxsmall.recipes.readings import read_once
from amxsmall.recipes.recipe import zero_or_more
from amxsmall.recipes.sources import Source
from amxsmall.recipes.student import HEAD, Imitation, inherited_embeddings
from amxsmall.recipes.work import CHECKPOINT, check_places, check_sources
from amxsmall.teacher.encoder import MAX_TOKENS, Encoder
from amxsmall.text.bpe_training import train_bpe
from amxsmall.training.checkpoint import Checkpoint, digest
from amxsmall.training.optimiser import AdamW, Schedule
from amxsmall.training.resumable import laps

log = logging.getLogger(__name__)

LEAST_PASSAGES = 20
MOST_HELD_OUT = 1024


@dataclass(frozen=True, kw_only=True)
class PassageSource(Source):
    passages: int  # The most to draw from it.
    strip: str = ""  # A regular expression to delete from each line.

    def __post_init__(self) -> None:
        try:
            re.compile(self.strip)
        except re.error as error:
            raise ValueError(f"strip = {self.strip!r} is not a regular expression: {error}") from None


@dataclass(frozen=True)
class Teacher:
    model: str
    file: str = "onnx/model.onnx"


@dataclass(frozen=True)
class Student:
    preset: str = "small"
    vocabulary: Literal["teacher", "bpe", "cased-bpe"] = "teacher"
    vocabulary_size: int = 32768  # Of a BPE.


@dataclass(frozen=True)
class Training:
    epochs: float = 4.0
    batch_passages: int = 192
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: float = 0.005
    embedding_rate: float = zero_or_more(0.006)
    weight_decay: float = zero_or_more(0.08)
    checkpoint_steps: int = 200


@dataclass(frozen=True)
class Recipe:
    teacher: Teacher
    source: tuple[PassageSource, ...]
    student: Student = Student()
    training: Training = Training()
    seed: int = 0


def distil(recipe: Recipe, data: Path, output: Path, work: Path, threads: int = 1) -> dict[str, Any]:
    """Write the student to `output`. A second call with the same `work` goes on from the last checkpoint."""
    check_places(output, work)
    config, settings = preset_named(recipe.student.preset), recipe.training
    check_sources(recipe.source, data, output, work)
    local = data / recipe.teacher.model
    teacher = Encoder(str(local) if local.is_dir() else recipe.teacher.model, recipe.teacher.file, threads)
    passages = gather_passages(recipe, data, teacher)
    taught = {"teacher": teacher.fingerprint, "passages": digest(passages)}

    tokenizer = teacher.tokenizer
    if recipe.student.vocabulary != "teacher":
        fold_case = recipe.student.vocabulary == "bpe"
        tokenizer = train_bpe(passages, recipe.student.vocabulary_size, fold_case=fold_case)
    config, rng = (
        replace(config, vocabulary_size=tokenizer.vocabulary_size),
        np.random.default_rng(recipe.seed),
    )
    readings = read_once(teacher, passages, work / f"readings-{digest(taught)}")
    weights = initial_weights(config, rng) | new_head(HEAD, config.width, readings[0].states_TE.shape[1], rng)
    table_VE = teacher.embedding_table()
    weights["embedding"] = inherited_embeddings(table_VE, teacher.tokenizer, tokenizer, config.width)
    if config.token_features:
        weights["features"][:] = 0
    network = Network.for_training(config, weights)
    chunks = Chunks(tokenizer.encode(passages), tokenizer.start_id)
    loss = Imitation(network, chunks, readings)

    held_out = min(len(chunks.text) // LEAST_PASSAGES, MOST_HELD_OUT)
    learnt = np.arange(held_out, len(chunks.text))
    schedule = Schedule(
        steps=max(1, round(settings.epochs * len(learnt) / settings.batch_passages)),
        rate=settings.learning_rate,
        rates={"embedding": settings.embedding_rate},
        warm_up=0.02,
        cool_down=0.7,
        weight_decay=settings.weight_decay,
        muon=settings.optimiser == "muon",
    )
    optimiser = AdamW(network.weights, schedule)
    identity = taught | {"student": asdict(recipe.student), "seed": recipe.seed, "threads": threads}
    identity |= {"training": asdict(replace(settings, checkpoint_steps=1))}
    checkpoint = Checkpoint(work / CHECKPOINT, identity)
    checkpoint.restore(optimiser)

    def similarities() -> dict[str, float]:
        with no_grad():
            token, sentence = loss.distances(np.arange(held_out))
        return {"token_cosine": 1 - float(token.data), "sentence_cosine": 1 - float(sentence.data)}

    batches = list(islice(_batches(learnt, settings.batch_passages, rng), schedule.steps))
    sizes = [int((chunks.end - chunks.first)[batch].sum()) for batch in batches]
    began, done = time.perf_counter(), optimiser.steps_done
    every = settings.checkpoint_steps
    for _ in laps(optimiser, loss, batches, checkpoint, every=every, seed=recipe.seed, threads=threads):
        cosines = "tokens {token_cosine:.4f}, sentences {sentence_cosine:.4f}".format_map(similarities())
        log.info("step %d of %d: held-out cosine of %s", optimiser.steps_done, len(batches), cosines)
    seconds = time.perf_counter() - began

    figures = {"passages": len(passages), "tokens": sum(sizes), **similarities()}
    body = {name: array for name, array in optimiser.settled().items() if name in shapes(config)}
    details = {"recipe": asdict(recipe), "distillation": figures}
    folder.save(folder.Stored(folder.ENCODER, config, tokenizer, body, details=details), output)
    return figures | {"seconds": seconds, "tokens_per_second": sum(sizes[done:]) / seconds}


def gather_passages(recipe: Recipe, data: Path, teacher: Encoder) -> list[str]:
    """Shuffled, and each short enough for the teacher to read whole."""
    passages: list[str] = []
    for source in recipe.source:
        drawn = draw_passages(source.documents(data), source.passages, strip=source.strip, seed=recipe.seed)
        passages += _readable(drawn, teacher)
        log.info("%s: %s passages", source.path, f"{len(drawn):,}")
    if len(passages) < LEAST_PASSAGES:
        raise DataError(f"The sources hold {len(passages)} passages; at least {LEAST_PASSAGES} are needed.")
    return [passages[number] for number in np.random.default_rng(recipe.seed).permutation(len(passages))]


def _readable(passages: Sequence[str], teacher: Encoder) -> list[str]:
    lengths = np.diff(teacher.tokenizer.encode(passages).bounds)
    return list(compress(passages, (lengths > 0) & (lengths <= MAX_TOKENS)))


def _batches(examples: np.ndarray, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield from np.array_split(rng.permutation(examples), max(len(examples) // size, 1))
