"""What the pretraining benchmarks share: timing recipes' steps side by side."""

import timing  # isort: split

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path

from amxsmall.recipes.pretrain import Pretraining
from amxsmall.recipes.pretrain_recipe import PretrainRecipe
from amxsmall.training.loop import train


def tokens_per_second(
    recipes: Mapping[str, PretrainRecipe], data: Path, work: Path, *, steps: int, rounds: int
) -> tuple[dict[str, float], float]:
    """By CPU time, with the recipes taking turns of `steps` whole steps; and G."""
    ways = {}
    for name, recipe in recipes.items():
        job = Pretraining(recipe, data, work)
        assert recipe.budget.tokens
        stage = job.stage(recipe.budget.tokens)
        counts = stage.mixture.census(islice(stage.batches(), 100), stage.config).token_counts
        optimiser, loss = stage.optimiser_and_loss(job.model.weights, counts)
        running = train(optimiser, loss, stage.batches(), seed=0)
        ways[name] = partial(_advance, running, steps)
    seconds, G = timing.race(ways, rounds)
    return {name: steps * recipes[name].training.batch_tokens / x for name, x in seconds.items()}, G


def _advance(running: Iterator[float], steps: int) -> None:
    if len(list(islice(running, steps))) < steps:
        raise SystemExit("The recipe's budget ended before the timing did")
