"""Pretraining: a causal model learns to predict the next token of a mixture of sources."""

import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.model import folder
from amxsmall.model.config import Config
from amxsmall.model.language import LanguageModel
from amxsmall.model.weights import initial_weights
from amxsmall.recipes.grow import optimiser_state_of
from amxsmall.recipes.mix.mixture import Census, Mixture
from amxsmall.recipes.next_token import every_token
from amxsmall.recipes.pretrain_recipe import ModelShape, PretrainRecipe
from amxsmall.recipes.stage import TrainingStage
from amxsmall.recipes.work import TrainingLog, cached_json, check_job
from amxsmall.text.bpe import BytePairTokenizer
from amxsmall.text.bpe_training import train_bpe
from amxsmall.training.checkpoint import digest
from amxsmall.training.loop import train

log = logging.getLogger(__name__)

VOCABULARY_CHARACTERS = 20_000_000
TOKENS_FOR_AN_EXPERT_PARAMETER = 502  # tau, as Diamos measured it.
_COMPILING_STEPS, _TIMED_STEPS = 2, 10


class Pretraining:
    """A recipe's first weights and its tokenised sources."""

    def __init__(
        self,
        recipe: PretrainRecipe,
        data: Path,
        work: Path,
        threads: int = 1,
        start: folder.Location | None = None,
    ) -> None:
        self._recipe, self._work, self._threads = recipe, work, threads
        self.model = _starting_model(recipe, data, work, start)
        self._start = folder.fingerprint(start) if start else ""
        length, cache = recipe.training.document_tokens, work / "tokens"
        counts_V = self.model.token_counts if start else None
        self.mixture = Mixture(
            recipe.sources,
            data,
            self.model.tokenizer,
            length,
            cache,
            seed=recipe.seed,
            known_counts_V=counts_V,
        )

    def stage(self, tokens: int) -> TrainingStage:
        recipe = self._recipe
        steps = max(tokens // recipe.training.batch_tokens, 1)
        shares = [phase.share for phase in recipe.phase]
        edges = [round(steps * done / sum(shares)) for done in accumulate(shares, initial=0.0)]
        spans = zip(recipe.phase, pairwise(edges), strict=True)
        phases = [self.mixture.phase_steps(end - first, phase.source) for phase, (first, end) in spans]
        return TrainingStage(
            self.model.config,
            self.mixture,
            phases,
            recipe.training,
            every_token,
            recipe.seed,
            self._threads,
            self._start,
        )

    def budget(self) -> int:
        """A machine's speed varies, so minutes become tokens once, and a resumed run reads that figure."""
        tokens, minutes = self._recipe.budget.tokens, self._recipe.budget.minutes
        if minutes is None:
            assert tokens
            return tokens
        timed = digest([asdict(self.model.config), self._recipe.training.essentials(), self._threads])
        record = self._work / f"tokens-in-{minutes:g}-minutes-{timed}.json"
        return cached_json(record, lambda: int(60 * minutes * self._tokens_per_second()))

    def _tokens_per_second(self) -> float:
        batch_tokens = self._recipe.training.batch_tokens
        trial = self.stage((_COMPILING_STEPS + _TIMED_STEPS) * batch_tokens)
        copies = {name: array.copy() for name, array in self.model.weights.items()}
        optimiser, loss = trial.optimiser_and_loss(copies, np.ones(trial.config.vocabulary_size))
        steps = train(optimiser, loss, trial.batches(), seed=0, threads=trial.threads)
        ends = [time.perf_counter() for _ in steps]
        return batch_tokens / float(np.median(np.diff(ends[_COMPILING_STEPS - 1 :])))


def pretrain(
    recipe: PretrainRecipe,
    data: Path,
    output: Path,
    work: Path,
    threads: int = 1,
    start: folder.Location | None = None,
) -> dict[str, Any]:
    """Write the model to `output`. A second call with the same `work` goes on from the last checkpoint."""
    check_job(output, work, recipe.sources, data, start)
    job = Pretraining(recipe, data, work, threads, start)
    model, stage = job.model, job.stage(job.budget())
    for phase, planned in zip(recipe.phase, stage.phases, strict=True):
        if not planned.steps:
            log.warning(
                "The phase %r is left out: its share of %d steps rounds to none.", phase.name, stage.steps
            )
    census = stage.census(work)
    figures = _expert_figures(model.config, census, model.history.get("tokens", 0))
    inherited = optimiser_state_of(start, model.weights) if start else {}
    record = stage.train(model, census, work, inherited)
    model.history = _history(model.history, recipe, census, record)
    folder.save(model.stored(), output)

    figures["tokens"] = census.tokens
    figures["least_draws"] = stage.proposal(model.token_counts).least_draws
    figures["validation"] = record.entries[-1]["validation"]
    times = {key: record.total(key) for key in ("seconds", "cpu_seconds")}
    return figures | times | {"tokens_per_second": record.tokens_per_second()}


def most_experts(config: Config, tokens: int) -> float:
    """The budget rule. Each of E experts sees N k / E tokens, and needs tau for each of its parameters."""
    assert config.experts
    parameters = 3 * config.width * config.mlp_width / (config.experts.chosen + config.experts.shared)
    return tokens * config.experts.chosen / (TOKENS_FOR_AN_EXPERT_PARAMETER * parameters)


def _starting_model(
    recipe: PretrainRecipe, data: Path, work: Path, start: folder.Location | None
) -> LanguageModel:
    if start:
        if recipe.model:
            raise UsageError(f"--from {start} sets the model's shape, so leave [model] out of the recipe.")
        return LanguageModel.load(start)
    config = (recipe.model or ModelShape()).config()
    # A chat has no one field to read, and `unanswerable` decides which of its rows are.
    made_from = [
        (one.fingerprint(data), one.unanswerable if one.is_chat else one.text, one.weight)
        for one in recipe.sources
        if one.path
    ]
    merges = cached_json(
        work / "tokens" / f"merges-{digest([made_from, config.vocabulary_size])}.json",
        lambda: train_bpe(_vocabulary_sample(recipe, data), config.vocabulary_size).merges,
    )
    tokenizer = BytePairTokenizer(list(map(tuple, merges)))
    config = replace(config, vocabulary_size=tokenizer.vocabulary_size)
    weights = initial_weights(config, np.random.default_rng(recipe.seed))
    return LanguageModel(config, tokenizer, weights, np.zeros(config.vocabulary_size, np.int64))


def _vocabulary_sample(recipe: PretrainRecipe, data: Path) -> Iterator[str]:
    """The start of each source, in proportion to its weight."""
    log.info("Learning the vocabulary")
    sources = [source for source in recipe.sources if source.path]
    for source in sources:
        wanted = VOCABULARY_CHARACTERS * source.weight / sum(one.weight for one in sources)
        for text in source.texts(data):
            yield text
            if (wanted := wanted - len(text)) <= 0:
                break


def _expert_figures(config: Config, census: Census, earlier_tokens: int) -> dict[str, Any]:
    if not config.experts:
        return {}
    share, tokens = census.first_block_tokens / census.tokens, earlier_tokens + census.tokens
    advice = " Shorten experts.block, or lengthen document_tokens." if share > 0.5 else ""
    log.info(
        "%.0f%% of the tokens are in first blocks, which all get the same experts.%s", 100 * share, advice
    )
    if config.experts.chosen == 1:
        log.warning("With chosen = 1 the gate is always 1, so the router learns to balance and nothing else.")
    if config.experts.count > (most := most_experts(config, tokens)):
        log.warning(
            "%d experts are more than %s tokens can train: the budget rule allows %.1f, and asks %s tokens "
            "for this many. Undertrained experts collapse unseen, so run `amxsmall diagnose` afterwards.",
            *(config.experts.count, f"{tokens:,}", most, f"{tokens * config.experts.count / most:,.0f}"),
        )
    return {"first_block_share": share}


def _history(
    before: dict[str, Any], recipe: PretrainRecipe, census: Census, record: TrainingLog
) -> dict[str, Any]:
    """Nothing here depends on the clock, so a resumed run writes the very same folder."""
    texts = {source.name for source in recipe.sources if source.path and source.use == "text"}
    curve = [
        {
            "tokens": before.get("tokens", 0) + entry["tokens"],
            "training_loss": round(entry["training_loss"], 4),
            "validation_loss": _text_loss(entry["validation"], texts),
        }
        for entry in record.entries
        if entry["training_loss"] is not None
    ]
    stages = [*before.get("stages", ()), {"pretrain": asdict(recipe)}]
    return census.added_to(before) | {"stages": stages, "curve": before.get("curve", []) + curve}


def _text_loss(validation: dict[str, float], texts: set[str]) -> float | None:
    """The mean over the sources of plain text, or without any, over all that hold something out."""
    losses = [loss for name, loss in validation.items() if name in texts or not texts]
    return round(float(np.mean(losses)), 4) if losses else None
