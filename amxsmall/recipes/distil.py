"""Knowledge distillation: a body learns to give the token states that a larger sentence encoder gives."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from amxsmall.autograd import no_grad
from amxsmall.errors import DataError, UsageError
from amxsmall.model import folder
from amxsmall.model.chunks import Chunks
from amxsmall.model.config import preset_named
from amxsmall.model.network import Network
from amxsmall.recipes.distil_recipe import DistilRecipe, DistilStudent, DistilTeacher, Method
from amxsmall.recipes.distillation.embeddings import input_vectors, meaning_vectors
from amxsmall.recipes.distillation.passages import draw_passages
from amxsmall.recipes.distillation.readings import read_once
from amxsmall.recipes.distillation.student import (
    DistillationLoss,
    first_weights,
    last_weights,
    with_earlier_body,
)
from amxsmall.recipes.distillation.vocabulary import chosen_vocabulary, spelt_by
from amxsmall.recipes.work import CHECKPOINT, check_job
from amxsmall.tasks.embedding.predictor import VectorPredictor
from amxsmall.tasks.embedding.sif import fit_sif
from amxsmall.teacher.encoder import USUAL_GRAPH, Encoder
from amxsmall.teacher.hub.graph import OnnxGraph
from amxsmall.training.checkpoint import Checkpoint, digest
from amxsmall.training.optimiser import AdamW
from amxsmall.training.resumable import train_with_checkpoints

log = logging.getLogger(__name__)

LEAST_PASSAGES = 20
MOST_HELD_OUT = 1024
HEAD_PASSAGES = 2048
SIF_PASSAGES = 8192


def distil(
    recipe: DistilRecipe,
    data: Path,
    output: Path,
    work: Path,
    threads: int = 1,
    start: folder.Location | None = None,
) -> dict[str, Any]:
    """Write the student to `output`. A second call with the same `work` goes on from the last checkpoint.

    `start` is an earlier student to go on from, with its shape and vocabulary.
    """
    check_job(output, work, recipe.source, data, start)
    settings, rng = recipe.training, np.random.default_rng(recipe.seed)
    earlier = _earlier_student(recipe, start) if start else None
    config = earlier.config if earlier else preset_named(recipe.student.preset)
    teacher, method = _open_teacher(recipe.teacher, data, work, threads), recipe.method
    by_source = _passages_by_source(recipe, data, teacher)
    passages = _shuffled(by_source, recipe.seed)
    taught: dict[str, Any] = {"teacher": teacher.fingerprint, "passages": digest(passages)}
    taught |= {"middle_layer": method.middle_layer} if method.middle_layer else {}
    taught |= {"centred": True} if method.centre_targets else {}

    if earlier:
        tokenizer, spellings = earlier.tokenizer, spelt_by(teacher, earlier.tokenizer)
    else:
        tokenizer, spellings = chosen_vocabulary(recipe, data, teacher, passages)
    config = replace(config, vocabulary_size=tokenizer.vocabulary_size)
    stem = "readings" if isinstance(teacher.body, OnnxGraph) else "states"
    states = work / f"{stem}-{digest(taught)}"
    shards = read_once(teacher, passages, states, method.middle_layer, centre=method.centre_targets)
    knowledge_VK = input_vectors(teacher, spellings)
    if method.factorised_embeddings:
        file = work / f"vocabulary-{digest([teacher.fingerprint, tokenizer.to_json()])}.npy"
        knowledge_VK = np.hstack([knowledge_VK, meaning_vectors(teacher, spellings, file)])
    is_mean_pooled = not teacher.pooling.difference_from_mean
    weights = first_weights(config, method, knowledge_VK, shards[0], rng, is_mean_pooled=is_mean_pooled)
    if earlier:
        weights = with_earlier_body(weights, earlier)
    network = Network.for_training(config, weights, "int8" if settings.int8 else None)
    chunks = Chunks(tokenizer.encode(passages), tokenizer.start_id)
    loss = DistillationLoss(network, chunks, shards, method, knowledge_VK)

    examples = np.flatnonzero(chunks.counted)  # The teacher may see a token where the student sees none.
    held_out, learnt = np.split(examples, [min(len(examples) // LEAST_PASSAGES, MOST_HELD_OUT)])
    schedule = settings.schedule(len(learnt))
    if earlier:
        loss.fit_heads(learnt[:HEAD_PASSAGES])
    optimiser = AdamW(network.weights, schedule)
    origin = {"start": folder.fingerprint(start)} if start else {}
    checkpoint = Checkpoint(work / CHECKPOINT, taught | _identity(recipe, threads) | origin)
    checkpoint.restore(optimiser)

    def similarities() -> dict[str, float]:
        with no_grad():
            distances = loss.distances(held_out)
        return {f"{name}_cosine": 1 - float(distance.data) for name, distance in distances.items()}

    batches = list(islice(_batches(learnt, settings.batch_passages, rng), schedule.steps))
    sizes = [int((chunks.end - chunks.first)[batch].sum()) for batch in batches]
    began, done = time.perf_counter(), optimiser.steps_done
    every = settings.checkpoint_steps
    for _ in train_with_checkpoints(
        optimiser, loss, batches, checkpoint, every=every, seed=recipe.seed, threads=threads
    ):
        cosines = "tokens {token_cosine:.4f}, sentences {sentence_cosine:.4f}".format_map(similarities())
        log.info("step %d of %d: held-out cosine of %s", optimiser.steps_done, len(batches), cosines)
    seconds = time.perf_counter() - began

    figures = {"passages": len(passages), "tokens": sum(sizes), **similarities()}
    body = last_weights(config, method, knowledge_VK, optimiser.settled())
    details: dict[str, Any] = {"recipe": asdict(recipe), "distillation": figures}
    if earlier:
        details["earlier_stages"] = _stages(earlier)
    student = folder.Stored(folder.ENCODER, config, tokenizer, body, details=details)
    if method.sif_share:
        sample = passages[:SIF_PASSAGES]
        vectors_ND = VectorPredictor(student).vectors(sample, "fp32")[0]
        sources = map(tokenizer.encode, by_source)
        body |= fit_sif(body["embedding"], sources, tokenizer.encode(sample), vectors_ND, method.sif_share)
    folder.save(student, output)
    return figures | {"seconds": seconds, "tokens_per_second": sum(sizes[done:]) / seconds}


def _earlier_student(recipe: DistilRecipe, start: folder.Location) -> folder.Stored:
    if recipe.student != DistilStudent():
        raise UsageError(f"--from {start} sets the shape and tokens, so leave [student] out of the recipe.")
    earlier = folder.load_network(start)
    if earlier.config.causal:
        raise UsageError(f"--from {start} is a language model. Name an encoder, such as `base`.")
    return earlier


def _stages(student: folder.Stored) -> list[dict[str, Any]]:
    """The record of each distillation that made it, oldest first."""
    own = {key: value for key, value in student.details.items() if key in ("recipe", "distillation")}
    return [*student.details.get("earlier_stages", ()), own] if own else []


def _identity(recipe: DistilRecipe, threads: int) -> dict[str, Any]:
    """What a checkpoint must share. Newer keys are left out at their defaults, as older ones lack them."""
    training = asdict(replace(recipe.training, checkpoint_steps=1))
    if not recipe.training.int8:
        del training["int8"]
    identity = {"student": asdict(recipe.student), "seed": recipe.seed, "threads": threads}
    method = replace(recipe.method, sif_share=0.0)  # SIF is fitted afterwards.
    return identity | {"training": training} | ({"method": asdict(method)} if method != Method() else {})


def _open_teacher(named: DistilTeacher, data: Path, work: Path, threads: int) -> Encoder:
    local = data / named.model
    # A run that began on the ONNX graph, which was once the default, must end on it.
    file = named.file or (USUAL_GRAPH if any(work.glob("readings-*")) else "")
    return Encoder(str(local) if local.is_dir() else named.model, file, threads, prefix=named.prefix or None)


def _passages_by_source(recipe: DistilRecipe, data: Path, teacher: Encoder) -> list[list[str]]:
    """Each is short enough for the teacher to read whole."""
    by_source = []
    for source in recipe.source:
        drawn = draw_passages(source.documents(data), source.passages, strip=source.strip, seed=recipe.seed)
        by_source.append(_readable(drawn, teacher))
        log.info("%s: %s passages", source.path, f"{len(drawn):,}")
    return by_source


def _shuffled(by_source: Sequence[Sequence[str]], seed: int) -> list[str]:
    passages = [passage for source in by_source for passage in source]
    if len(passages) < LEAST_PASSAGES:
        raise DataError(f"The sources hold {len(passages)} passages; at least {LEAST_PASSAGES} are needed.")
    return [passages[number] for number in np.random.default_rng(seed).permutation(len(passages))]


def _readable(passages: Sequence[str], teacher: Encoder) -> list[str]:
    lengths = (len(pieces.ids) for pieces in teacher.pieces.split(passages))
    return [
        passage for passage, length in zip(passages, lengths, strict=True) if 0 < length <= teacher.max_tokens
    ]


def _batches(examples: np.ndarray, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield from np.array_split(rng.permutation(examples), max(len(examples) // size, 1))
