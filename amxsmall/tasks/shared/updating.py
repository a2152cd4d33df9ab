"""Updating a trained model with new rows, when the rows that it was trained on are gone.

Rows that are many and have every label can hold the model in place themselves, so they go through the usual
training, from its weights. Fewer are learnt with pseudo-rehearsal (Robins, 1995): among made-up texts, on
which the model must keep the outputs that it had. More such texts then show how much it forgot.
"""

import logging
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, Generic

import numpy as np

from amxsmall.errors import DataError, UsageError
from amxsmall.model import folder
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.fine_tuning import FitSettings
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.objective import Labelled, Objective, P
from amxsmall.tasks.shared.starting import SCRATCH

log = logging.getLogger(__name__)

LEAST_ROWS_A_LABEL = 10  # For the usual training.
MOST_MISSED = 0.1  # Of the new rows. While more are wrong, they are given more strength.
MOST_INSISTED_ON = 200  # To get nearly all of more rows right would be to learn their noise.
MOST_FORGOTTEN_OF_ONE = 0.3  # Of the answers to one label's made-up texts.
MOST_COST, LEAST_LOST_ROWS = 0.02, 8  # On validation rows. Fewer can be lost by chance.
ALL_ROWS = "Train on all the rows, old and new, from the model that the first training started from"
AS_BODY = "To use only its network, for a new task, pass --no-update (update=False in Python)."


class UpdateRefusedError(DataError):
    """The rows cannot be learnt without losing what the model knows."""

    @property
    def reason(self) -> str:
        return str(self).partition(f". {ALL_ROWS}")[0]


class Update(ABC, Generic[P]):
    """New rows for the model `earlier`."""

    main_score: str  # Of those that `evaluate` gives.
    # The strengths to try in turn, if 1 forgets too much, or learns too little.
    gentler: Sequence[float] = ()
    stronger: Sequence[float] = (2,)
    most_forgotten = 0.01  # Of the answers to the made-up texts of the labels that have no new rows.
    most_error = 0.5  # On the new rows, unless it has fallen.
    unused_settings: Sequence[str] = ("minutes",)  # By a rehearsal.
    old_labels: Sequence[Any] = ()
    counts: Counter[Any]  # How often the rows have each label.
    epochs = tokens = 0  # That the network trained for.

    def __init__(self, earlier: P, name: str) -> None:
        self.earlier, self.name, self.counts = earlier, name, Counter()

    @property
    def missing(self) -> list[Any]:
        """The old labels that no new row has."""
        return [label for label in self.old_labels if label not in self.counts]

    def mismatch(self) -> str | None:
        """Why this model cannot take these rows, if it cannot."""
        return None

    def doubt(self) -> str | None:
        """Why the rows seem to be for another task, if they do."""
        return "none of its labels is in the rows" if len(self.missing) == len(self.old_labels) > 0 else None

    @abstractmethod
    def is_ample(self) -> bool:
        """Whether the rows are enough for the usual training."""

    @abstractmethod
    def prepare(self, objective: Objective[P], settings: FitSettings) -> None:
        """Make up the texts to rehearse."""

    def conflict(self) -> str | None:
        """What the rows would take from the model, if that is plain before they are learnt."""
        return None

    @abstractmethod
    def learn(self, wanted_N: np.ndarray, strength: float) -> P:
        """The earlier model, with these rows learnt too."""

    @abstractmethod
    def forgetting(self, model: P) -> dict[Any, float]:
        """By old label, the share of the earlier answers that is lost on made-up texts not rehearsed."""

    def finished(self, model: P, rows: Labelled) -> P:
        """The last step, for the one model that is kept."""
        return model

    def evaluate(
        self, model: P, rows: Labelled, weight_N: np.ndarray | None, options: PredictionOptions
    ) -> Scores:
        return model.evaluate(*rows, options, weight_N)

    def error(self, scores: Scores) -> float:
        """0 if every row is right, and about 1 if none is."""
        return 1 - scores[self.main_score]

    def is_learnt(self, error: float, before: float) -> bool:
        return error <= min(MOST_MISSED, before / 2)

    def labels_in(self, rows: Labelled) -> set[Any]:
        return set()

    def changes(self, scored: Labelled) -> dict[str, Any]:
        """What `train --json` gives as `update`, but for the figures of a rehearsal."""
        added = sorted(self.counts.keys() - set(self.old_labels))
        unscored = {*self.old_labels, *added} - self.labels_in(scored)
        return {
            "kept_labels": list(self.old_labels),
            "added_labels": added,
            "labels_without_rows": self.missing,
            "labels_not_validated": sorted(unscored),
        }


def earlier_model(
    start: folder.Location | None, task: str, kind: type[Any], wanted: bool | None
) -> tuple[Any, str] | None:
    """The predictor that `start` names, and its name, if it is one of this task and might be updated."""
    if wanted is not None and not wanted:
        return None
    stored = None if start is None or start == SCRATCH else folder.load_network(start)
    if start is not None and stored and stored.task == task:
        try:
            return kind(stored), os.fspath(start)
        except (ValueError, LookupError, TypeError) as error:
            raise folder.damaged(folder.locate(start) / folder.CONFIG, error) from error
    if wanted:
        found = f"{start} is for {stored.task}" if stored else "none is named"
        raise UsageError(f"an update needs --from (start in Python) to name a model for {task}, and {found}.")
    return None


def if_meant(update: Update[P], wanted: bool | None) -> Update[P] | None:
    """None if the model is only a network to start from. `wanted` is what the user said."""
    mismatch = update.mismatch()
    if wanted and mismatch:
        raise UpdateRefusedError(f"{update.name} cannot be updated: {mismatch}. {AS_BODY}")
    if not wanted and (reason := mismatch or update.doubt()):
        advice = "" if mismatch else " To keep them, pass --update (update=True in Python)."
        log.warning(
            "Only the network of %s is used, and not its answers, since %s.%s", update.name, reason, advice
        )
        return None
    return update


def rehearse(
    update: Update[P], objective: Objective[P], settings: FitSettings, options: PredictionOptions
) -> tuple[P, Scores, dict[str, Any]]:
    """Returns the updated model, its validation scores and what changed."""
    update.prepare(objective, settings)
    if conflict := update.conflict():
        raise _refusal(update, conflict)
    held_N, key, scores = objective.held_N, update.main_score, {}
    model, strength, before, after = _search(update, objective, options)
    changes = update.changes(objective.scored)
    changes |= {"score": key, "rows_before": before[key], "rows_after": after[key]}
    if objective.can_validate():
        unseen = update.learn(~held_N, strength) if held_N.any() else model
        earlier, scores = (
            update.evaluate(x, objective.scored, objective.scored_weight_N, options)
            for x in (update.earlier, unseen)
        )
        changes["validation_before"], cost = earlier[key], update.error(scores) - update.error(earlier)
        if cost > max(MOST_COST, LEAST_LOST_ROWS / scores["rows"]):
            raise _refusal(
                update, f"its validation score would go from {earlier[key]:.3f} to {scores[key]:.3f}"
            )
    return update.finished(model, objective.rows), scores, changes


def _search(
    update: Update[P], objective: Objective[P], options: PredictionOptions
) -> tuple[P, float, Scores, Scores]:
    """A model that learns the rows and forgets little, its strength, and their scores before and after."""

    def on_rows(model: P) -> Scores:
        return update.evaluate(model, objective.rows, objective.weight_N, options)

    def attempt(strength: float) -> tuple[P, str]:
        model = update.learn(np.ones_like(objective.held_N), strength)
        return model, _loss(update, model)

    for strength in 1, *update.gentler:
        model, loss = attempt(strength)
        if not loss:
            break
    else:
        raise _refusal(update, loss)
    before, after = on_rows(update.earlier), on_rows(model)
    for stronger in update.stronger if strength == 1 and after["rows"] <= MOST_INSISTED_ON else ():
        if update.is_learnt(update.error(after), update.error(before)):
            break
        candidate, loss = attempt(stronger)
        if loss:
            break
        model, strength, after = candidate, stronger, on_rows(candidate)
    if update.error(after) > max(update.most_error, 0.9 * update.error(before)):
        raise _refusal(update, "it cannot learn them and keep what it knows")
    return model, strength, before, after


def _loss(update: Update[Any], model: Any) -> str:
    """What the model has forgotten, in words. It is empty if that is little."""
    shares = update.forgetting(model)
    others = {label: shares[label] for label in update.missing if label in shares} or shares
    if not others:
        return ""
    worst = max(others, key=others.__getitem__)
    if others[worst] > MOST_FORGOTTEN_OF_ONE and update.old_labels:
        return f"it would lose about {others[worst]:.0%} of what it knows of {worst!r}"
    mean = np.mean(list(others.values()))
    return f"about {mean:.0%} of its other answers would change" if mean > update.most_forgotten else ""


def _refusal(update: Update[Any], reason: str) -> UpdateRefusedError:
    return UpdateRefusedError(f"These rows cannot update {update.name}: {reason}. {ALL_ROWS}. {AS_BODY}")
