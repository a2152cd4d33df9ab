"""A stage of training a language model on a mixture: all of pretraining, or one round of post-training."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from amxsmall.model import folder
from amxsmall.model.config import Config
from amxsmall.model.language import LanguageModel
from amxsmall.model.negatives import Proposal
from amxsmall.model.network import Network
from amxsmall.model.weights import Arrays
from amxsmall.recipes.mix.mixture import Census, Mixture, PhaseSteps, batches
from amxsmall.recipes.next_token import LossWeighting, next_token_loss, validation_loss
from amxsmall.recipes.pretrain_recipe import NextTokenTraining
from amxsmall.recipes.work import CHECKPOINT, TrainingLog, cached_json
from amxsmall.training.checkpoint import Checkpoint, digest
from amxsmall.training.loop import Loss
from amxsmall.training.optimiser import AdamW
from amxsmall.training.resumable import train_with_checkpoints

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingStage:
    config: Config
    mixture: Mixture
    phases: Sequence[PhaseSteps]
    training: NextTokenTraining
    weigh: LossWeighting
    seed: int
    threads: int
    start: str  # Identifies the model that it starts from.

    @property
    def steps(self) -> int:
        return sum(phase.steps for phase in self.phases)

    def batches(self) -> Iterator[np.ndarray]:
        return batches(self.mixture.prepared, self.phases, self.training.batch_tokens, self.seed)

    def census(self, work: Path) -> Census:
        def take() -> dict[str, Any]:
            census = self.mixture.census(self.batches(), self.config)
            return asdict(census) | {"token_counts": census.token_counts.tolist()}

        found = cached_json(work / f"census-{digest(self._identity())}.json", take)
        return Census(**found | {"token_counts": np.array(found["token_counts"], np.int64)})

    def proposal(self, counts_V: np.ndarray) -> Proposal:
        return Proposal(counts_V, self.training.negatives, self.steps, self.training.least_draws)

    def optimiser_and_loss(self, weights: Arrays, counts_V: np.ndarray) -> tuple[AdamW, Loss]:
        training, network = self.training, Network.for_training(self.config, weights)
        loss = next_token_loss(network, self.mixture, self.proposal(counts_V), self.weigh, training.balance)
        return AdamW(network.weights, training.schedule(self.steps)), loss

    def train(
        self, model: LanguageModel, census: Census, work: Path, inherited: Arrays | None = None
    ) -> TrainingLog:
        """Change `model` in place. `inherited` is the state of the optimiser that gave its weights."""
        model.token_counts = model.token_counts + census.token_counts
        optimiser, loss = self.optimiser_and_loss(model.weights, model.token_counts)
        if inherited:
            optimiser.inherit(inherited)
        checkpoint = Checkpoint(work / CHECKPOINT, self._identity() | {"threads": self.threads})
        checkpoint.restore(optimiser)
        record = self._run(optimiser, loss, checkpoint, work)
        model.weights = folder.as_stored(optimiser.settled())
        return record

    def _run(self, optimiser: AdamW, loss: Loss, checkpoint: Checkpoint, work: Path) -> TrainingLog:
        """To the end, from the optimiser's step."""
        record, every = TrainingLog(work / "log.jsonl", optimiser.steps_done), self.training.checkpoint_steps
        held_out = {
            source.name: documents
            for source, prepared in zip(self.mixture.sources, self.mixture.prepared, strict=True)
            if (documents := prepared.validation(self.training.validation_tokens))
        }

        def report(training_loss: float | None, seconds: float, cpu_seconds: float) -> None:
            network = Network.for_inference(self.config, optimiser.settled(), "fp32")
            losses = {name: validation_loss(network, documents) for name, documents in held_out.items()}
            step, tokens = optimiser.steps_done, optimiser.steps_done * self.training.batch_tokens
            entry = {"step": step, "tokens": tokens, "training_loss": training_loss, "validation": losses}
            record.add(entry | {"seconds": seconds, "cpu_seconds": cpu_seconds})

        if record.last_step < optimiser.steps_done:
            log.warning("The log in %s has lost lines, so the curve and the times will lack them.", work)
            report(None, 0.0, 0.0)
        for interval in train_with_checkpoints(
            optimiser, loss, self.batches(), checkpoint, every=every, seed=self.seed, threads=self.threads
        ):
            report(interval.loss, interval.seconds, interval.cpu_seconds)
            shown = ", ".join(f"{name} {x:.3f}" for name, x in record.entries[-1]["validation"].items())
            log.info(
                "step %d of %d: loss %.3f; held out: %s",
                record.last_step,
                self.steps,
                interval.loss,
                shown or "none",
            )
        return record

    def _identity(self) -> dict[str, Any]:
        return {
            "data": [source.fingerprint for source in self.mixture.prepared],
            "budget": self.steps,
            "sources or weights": [
                list(map(asdict, self.phases)),
                list(map(asdict, self.mixture.sources)),
            ],
            "model": asdict(self.config),
            "training": self.training.essentials(),
            "seed": self.seed,
            "starting model": self.start,
        }
