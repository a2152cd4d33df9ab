"""Dense against experts at equal tokens and at equal time, and window against prefix routing.

It takes about 40 minutes on one core. The same command resumes it.
"""

from pretraining_setup import tokens_per_second  # isort: split

import argparse
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from amxsmall.lab.diagnostics.ablations import ablate
from amxsmall.model.config import Experts
from amxsmall.model.language import LanguageModel
from amxsmall.model.scoring import batches_of
from amxsmall.recipes.mix.weighted_source import WeightedSource
from amxsmall.recipes.pretrain import Pretraining, pretrain
from amxsmall.recipes.pretrain_recipe import Budget, ModelShape, NextTokenTraining, Phase, PretrainRecipe
from amxsmall.recipes.work import cached_json

TOKENS = 12_345_000  # Just what the budget rule asks for these experts.
SEEDS = (0, 1, 2)
DENSE = PretrainRecipe(
    Budget(TOKENS),
    (Phase("all", (WeightedSource(path="pretrain/wikipedia/0[01].jsonl.gz"),)),),
    ModelShape(
        vocabulary_size=2048,
        width=64,
        layers=("swa", "lin"),
        heads=2,
        key_value_heads=2,
        head_width=16,
        mlp_width=128,
        window=64,
    ),
    # Muon does not reach experts, so it would favour the dense model.
    NextTokenTraining(
        document_tokens=512,
        optimiser="adamw",
        learning_rate=0.008,
        negatives=256,
        validation_tokens=200_000,
        checkpoint_steps=2000,
    ),
)


def with_experts(routing: Literal["window", "prefix"]) -> PretrainRecipe:
    assert DENSE.model
    return replace(DENSE, model=replace(DENSE.model, experts=Experts(16, 4, block=64, routing=routing)))


def trained(recipe: PretrainRecipe, data: Path, folder: Path) -> dict:
    work = folder.with_suffix(".work")
    if not work.exists():  # The runs share their tokenised text.
        work.mkdir()
        (work / "tokens").symlink_to(folder.parent.resolve() / "tokens")
    figures = pretrain(recipe, data, folder, work)
    (figures["loss"],) = figures["validation"].values()
    if recipe.model and recipe.model.experts:
        model, documents = LanguageModel.load(folder), Pretraining(recipe, data, work).mixture.prepared[0]
        batches = batches_of([document.ids_T for document in documents.validation(24_000)])
        figures |= {name: asdict(x) for name, x in ablate(model.config, model.weights, batches).items()}
    return figures


def spread(values: list[float], digits: int = 4) -> str:
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds pretrain/wikipedia")
    parser.add_argument("work", type=Path, help="a folder for the models")
    args = parser.parse_args()
    arms = {"dense": DENSE, "window": with_experts("window"), "prefix": with_experts("prefix")}
    rates = cached_json(
        args.work / "rates.json", lambda: tokens_per_second(arms, args.data, args.work, steps=2, rounds=15)[0]
    )
    print("tokens/s, taking turns:", {name: round(rate) for name, rate in rates.items()}, flush=True)
    arms["dense-equal-time"] = replace(DENSE, budget=Budget(int(TOKENS * rates["dense"] / rates["window"])))

    runs: dict[str, list[dict]] = {name: [] for name in arms}
    for seed in SEEDS:
        for name, recipe in arms.items():
            folder, seeded = args.work / f"{name}-{seed}", replace(recipe, seed=seed)
            runs[name].append(
                cached_json(folder.with_suffix(".json"), partial(trained, seeded, args.data, folder))
            )
            print(folder.name, {key: runs[name][-1][key] for key in ("loss", "cpu_seconds")}, flush=True)

    for name, found in runs.items():
        losses = [run["loss"] for run in found]
        gaps = [run["loss"] - other["loss"] for run, other in zip(found, runs["window"], strict=True)]
        print(
            f"\n{name}: {found[0]['tokens']:,} tokens, {spread([r['cpu_seconds'] for r in found], 0)} CPU s"
        )
        print(f"  held-out loss {spread(losses)}, less window's of the same seed {spread(gaps)}")
        if "swap" in found[0]:
            print(f"  in first blocks: {found[0]['first_block_share']:.3f}")
            for ablation in ("reassign", "swap", "permute"):
                costs, floors = ([run[ablation][key] for run in found] for key in ("cost", "noise_floor"))
                print(f"  {ablation} costs {spread(costs)}; noise floor {np.mean(floors):.4f}")


if __name__ == "__main__":
    main()
