"""Post-training (SFT, instruction tuning): rounds that teach a model to answer, stop and abstain."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from amxsmall.errors import DataError
from amxsmall.model import folder
from amxsmall.model.language import LanguageModel
from amxsmall.recipes.mix.conversations import Turn
from amxsmall.recipes.mix.mixture import Mixture
from amxsmall.recipes.mix.prepared import TokenisedSource
from amxsmall.recipes.next_token import answers_only
from amxsmall.recipes.posttrain_recipe import Evaluation, PosttrainRecipe, Round
from amxsmall.recipes.round_scores import abstention_margin, first_turns, scores
from amxsmall.recipes.stage import TrainingStage
from amxsmall.recipes.work import cached_json, check_job
from amxsmall.text.bpe import BytePairTokenizer
from amxsmall.training.checkpoint import digest

log = logging.getLogger(__name__)


def posttrain(
    start: folder.Location,
    recipe: PosttrainRecipe,
    data: Path,
    output: Path,
    work: Path,
    threads: int = 1,
    on_round: Callable[[dict[str, Any]], None] = lambda row: None,
) -> dict[str, Any]:
    """Write the last round's model to `output`, and return the table. `on_round` gets each row at once.

    A round's folder in `work` is named by all that it depends on. So the same call resumes a broken run,
    and an edited recipe starts again from the first round that differs.
    """
    model = LanguageModel.load(start)
    check_job(output, work, (source for one in recipe.round for source in one.source), data, start)
    tests = {test: first_turns(test.path, data) for test in recipe.evaluation}
    # A bad row of the last round should not wait for the others to be trained.
    rounds = [_PreparedRound.of(one, recipe, model, data, work) for one in recipe.round]
    rows, last = [], start
    for number, prepared in enumerate(rounds, 1):
        place = work / f"round-{number}-{digest([folder.fingerprint(last), prepared.identity])}"
        log.info("Round %d of %d: %s", number, len(rounds), prepared.round.name)
        if not (place / "model").exists():  # The user may have deleted it to save space.
            (place / "done.json").unlink(missing_ok=True)
        cost = cached_json(place / "done.json", partial(prepared.run, last, place, threads))
        last = place / "model"
        scored = {test.name: _scored(last, test, turns) for test, turns in tests.items()}
        rows.append({"name": prepared.round.name, **cost, "scores": scored})
        on_round(rows[-1])
    folder.save(folder.load(last), output)
    totals = {key: sum(row[key] for row in rows) for key in ("tokens", "seconds", "cpu_seconds")}
    return totals | {"rounds": rows}


@dataclass(frozen=True)
class _PreparedRound:
    round: Round
    recipe: PosttrainRecipe
    mixture: Mixture
    held_out: list[Turn]

    @classmethod
    def of(
        cls, one: Round, recipe: PosttrainRecipe, model: LanguageModel, data: Path, work: Path
    ) -> "_PreparedRound":
        mixture = Mixture(
            one.source,
            data,
            model.tokenizer,
            recipe.training.document_tokens,
            work / "tokens",
            seed=recipe.seed,
            known_counts_V=model.token_counts,
        )
        turns: Iterable[Turn] = ()
        if one.calibration:
            turns = first_turns(one.calibration, data)
        elif one.false_answers:
            chats = (source for source in mixture.sources if source.use == "chat" and source.path)
            turns = (turn for chat in chats for turn in chat.held_out_turns(data))
        held_out = [turn for turn in turns if not turn.answers]
        if one.false_answers and not held_out:
            raise DataError(
                f"round {one.name!r}: false_answers is set on held-out rows with a passage and no answer. "
                "It has none: add such rows to its sources, or name a file of them as calibration."
            )
        return cls(one, recipe, mixture, held_out)

    @property
    def identity(self) -> list[Any]:
        sources = [source.fingerprint for source in self.mixture.prepared]
        return [
            asdict(self.round),
            self.recipe.training.essentials(),
            self.recipe.seed,
            sources,
            list(map(asdict, self.held_out)),
        ]

    @property
    def _teaches_abstention(self) -> bool:
        pairs = zip(self.mixture.sources, self.mixture.prepared, strict=True)
        chats = (files for source, files in pairs if source.is_chat and isinstance(files, TokenisedSource))
        return any(BytePairTokenizer.unknown_id in chat.training.ids_T for chat in chats)

    def run(self, start: folder.Location, place: Path, threads: int) -> dict[str, Any]:
        model, cost = LanguageModel.load(start), {"tokens": 0, "seconds": 0.0, "cpu_seconds": 0.0}
        if self.round.tokens:
            cost = self._train(model, self.round.tokens, place, threads)
        if self.round.min_token_count is not None:
            model.min_token_count = self.round.min_token_count
        if self.round.false_answers:
            model.abstention_margin = abstention_margin(model, self.held_out, self.round.false_answers)
            log.info("The abstention margin rests on %d held-out rows without an answer.", len(self.held_out))
        elif model.abstention_margin is None and self._teaches_abstention:
            model.abstention_margin = 0.0
            log.info("Without false_answers it abstains wherever that is the likeliest token, so often.")
        stage = {"round": asdict(self.round), "training": self.recipe.training.essentials()}
        model.history["stages"] = [*model.history.get("stages", ()), stage]
        folder.save(model.stored(), place / "model")
        return cost

    def _train(self, model: LanguageModel, tokens: int, place: Path, threads: int) -> dict[str, Any]:
        training = self.recipe.training
        training = replace(training, learning_rate=self.round.learning_rate or training.learning_rate)
        phase = self.mixture.phase_steps(max(tokens // training.batch_tokens, 1), self.round.source)
        # Rounds that share a source should not read it in the same order.
        seed = self.recipe.seed + model.history.get("tokens", 0)
        stage = TrainingStage(
            model.config, self.mixture, [phase], training, answers_only, seed, threads, place.name
        )
        census = stage.census(place)
        record = stage.train(model, census, place)
        model.history = census.added_to(model.history)
        model.chat = model.chat or any(source.path and source.use != "text" for source in self.round.source)
        return {"tokens": census.tokens} | {key: record.total(key) for key in ("seconds", "cpu_seconds")}


def _scored(model: Path, test: Evaluation, turns: list[Turn]) -> dict[str, Any]:
    def score() -> dict[str, Any]:
        log.info("Scoring %s rows of %s", f"{len(turns):,}", test.name)
        return scores(LanguageModel.load(model), turns, test.max_tokens)

    return cached_json(
        model.parent / f"scores-{digest([list(map(asdict, turns)), test.max_tokens])}.json", score
    )
