"""One run of a language model over a mixture: all of pretraining, or one round of post-training."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from amxsmall.model.config import Config
from amxsmall.model.negatives import Proposal
from amxsmall.model.network import Network
from amxsmall.model.weights import Arrays
from amxsmall.recipes.mixture import Stretch, batches
from amxsmall.recipes.next_token import Weighing, next_token_loss, validation_loss
from amxsmall.recipes.pantry import Census, Pantry
from amxsmall.recipes.pretrain_recipe import Training
from amxsmall.recipes.work import CHECKPOINT, Log, once
from amxsmall.training.checkpoint import Checkpoint, digest
from amxsmall.training.loop import Loss
from amxsmall.training.optimiser import AdamW
from amxsmall.training.resumable import laps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    config: Config
    pantry: Pantry
    stretches: Sequence[Stretch]
    training: Training
    weigh: Weighing
    seed: int
    threads: int

    @property
    def steps(self) -> int:
        return sum(stretch.steps for stretch in self.stretches)

    def batches(self) -> Iterator[np.ndarray]:
        return batches(self.pantry.sources, self.stretches, self.training.batch_tokens, self.seed)

    def census(self, work: Path) -> Census:
        def take() -> dict[str, Any]:
            census = self.pantry.census(self.batches(), self.config)
            return asdict(census) | {"token_counts": census.token_counts.tolist()}

        found = once(work / f"census-{digest(self._identity())}.json", take)
        return Census(**found | {"token_counts": np.array(found["token_counts"], np.int64)})

    def learner(self, weights: Arrays, counts_V: np.ndarray) -> tuple[AdamW, Loss, Proposal]:
        training, network = self.training, Network.for_training(self.config, weights)
        proposal = Proposal(counts_V, training.negatives, self.steps, training.least_draws)
        loss = next_token_loss(network, self.pantry, proposal, self.weigh, training.balance)
        return AdamW(network.weights, training.schedule(self.steps)), loss, proposal

    def checkpoint(self, work: Path, start: str) -> Checkpoint:
        """`start` identifies the first weights."""
        return Checkpoint(
            work / CHECKPOINT, self._identity() | {"starting model": start, "threads": self.threads}
        )

    def run(self, optimiser: AdamW, loss: Loss, checkpoint: Checkpoint, work: Path) -> Log:
        """To the end, from the optimiser's step."""
        record, every = Log(work / "log.jsonl", optimiser.steps_done), self.training.checkpoint_steps
        held_out = {
            ingredient.name: documents
            for ingredient, source in zip(self.pantry.ingredients, self.pantry.sources, strict=True)
            if (documents := source.validation(self.training.validation_tokens))
        }

        def report(training_loss: float | None, seconds: float, cpu_seconds: float) -> None:
            network, step = (
                Network.for_inference(self.config, optimiser.settled(), "fp32"),
                optimiser.steps_done,
            )
            losses = {name: validation_loss(network, documents) for name, documents in held_out.items()}
            entry = {
                "step": step,
                "tokens": step * self.training.batch_tokens,
                "training_loss": training_loss,
            }
            record.add(entry | {"validation": losses, "seconds": seconds, "cpu_seconds": cpu_seconds})

        if record.last_step < optimiser.steps_done:
            log.warning("The log in %s has lost lines, so the curve and the times will lack them.", work)
            report(None, 0.0, 0.0)
        for lap in laps(
            optimiser, loss, self.batches(), checkpoint, every=every, seed=self.seed, threads=self.threads
        ):
            report(lap.loss, lap.seconds, lap.cpu_seconds)
            shown = ", ".join(f"{name} {x:.3f}" for name, x in record.entries[-1]["validation"].items())
            log.info(
                "step %d of %d: loss %.3f; held out: %s",
                record.last_step,
                self.steps,
                lap.loss,
                shown or "none",
            )
        return record

    def _identity(self) -> dict[str, Any]:
        return {
            "data": [source.fingerprint for source in self.pantry.sources],
            "budget": self.steps,
            "sources or weights": [
                list(map(asdict, self.stretches)),
                list(map(asdict, self.pantry.ingredients)),
            ],
            "model": asdict(self.config),
            "training": self.training.essentials(),
            "seed": self.seed,
        }
