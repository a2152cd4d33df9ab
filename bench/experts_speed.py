"""Pretraining speed of `paper` with 8 and 128 experts, against the dense model of the same active size.

A step is all of it: reading, routing, the sampled softmax, backward and AdamW. Times are CPU time.
A new router sends nearly every block to the same experts, which would flatter it. So the choices are made
at random, as a perfectly balanced router's would be: a step then touches as many experts as it can.
"""

from pretraining_setup import tokens_per_second  # isort: split

import argparse
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.model import network
from amxsmall.model.config import Experts
from amxsmall.model.routing import Blocks, Route, choose
from amxsmall.recipes.mix.weighted_source import WeightedSource
from amxsmall.recipes.pretrain_recipe import Budget, ModelShape, NextTokenTraining, Phase, PretrainRecipe

RNG = np.random.default_rng(0)


def choose_at_random(logits: Tensor, blocks: Blocks, experts: Experts) -> Route:
    route = choose(logits, blocks, experts)
    lots = RNG.random(logits.shape)
    return replace(route, chosen_BK=np.sort(lots.argsort()[:, : experts.chosen]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds pretrain/oanc")
    parser.add_argument("work", type=Path, help="a folder for the tokenised text")
    parser.add_argument("--batch-tokens", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    dense = PretrainRecipe(
        Budget(100_000_000),
        (Phase("all", (WeightedSource(path="pretrain/oanc"),)),),
        ModelShape("paper"),
        NextTokenTraining(batch_tokens=args.batch_tokens, document_tokens=2048, optimiser="adamw"),
    )
    recipes = {"dense": dense}
    for count in (8, 128):
        recipes[f"{count} experts"] = replace(dense, model=ModelShape("paper", experts=Experts(count, 4)))
    with patch.object(network, "choose", choose_at_random):
        rates, G = tokens_per_second(recipes, args.data, args.work, steps=1, rounds=args.rounds)
    print(f"G = {G / 1e9:.0f} GFLOP/s")
    for name, rate in rates.items():
        print(f"{name:<12}{rate:8,.0f} tokens/s  {rate / rates['dense']:.3f} of dense")


if __name__ == "__main__":
    main()
