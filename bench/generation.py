"""Generation on one core, with random weights and the full readout: latency, and tokens/s in a batch.

    python bench/generation.py [--preset NAME] [--precisions int8 fp32]

The first token is timed from text to text, through Generator.complete. Then answers of 128 tokens are
written in turns of 8 steps, with G taken between the turns, and a step is an eighth of the median turn.
A step is the body, the readout, the bans and the choice of a token. Times are CPU time.
"""

import timing  # isort: split

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from amxsmall import Generator
from amxsmall.kernels import backend
from amxsmall.model.config import PRESETS
from amxsmall.model.decoding import PackedModel
from amxsmall.model.generation import START, PartialOutput, decode_steps
from amxsmall.model.language import LanguageModel
from amxsmall.model.sampling import Sampling
from amxsmall.model.weights import body_parameters, initial_weights
from amxsmall.text.bpe import FIRST_MERGED_ID, BytePairTokenizer

TURNS, STEPS = 16, 8
CHOICES: dict[str, dict[str, Any]] = {
    "greedy": {},
    "sampled": {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.02, "no_repeat": 4},
    "top-p": {"top_p": 0.95},  # The dearest: random weights leave most of the vocabulary in play.
}


def untrained(preset: str) -> LanguageModel:
    """Its merges join bytes that ASCII lacks, so that a prompt has one token for each letter."""
    config = replace(PRESETS[preset], causal=True, token_features=False)
    merges = [(128 + n // 128, 128 + n % 128) for n in range(config.vocabulary_size - FIRST_MERGED_ID)]
    weights = initial_weights(config, np.random.default_rng(0))
    counts_V = np.arange(config.vocabulary_size) % 20 * 100  # The vocabulary ban takes one token in 20.
    return LanguageModel(config, BytePairTokenizer(merges), weights, counts_V)


def measure(generator: Generator, count: int, length: int, choices: list[str]) -> None:
    model, rng = generator.model, np.random.default_rng(0)
    operations = 2 * (body_parameters(model.config) + model.weights["embedding"].size)
    prompts = ["".join(rng.choice(list("abcdefg "), length - 1)) for _ in range(count)]
    first = timing.race({"first": partial(generator.complete, prompts, max_tokens=1)}, 3)[0]["first"]
    packed = PackedModel.pack(model.config, model.weights, generator.precision)
    for name in choices:
        outputs = [PartialOutput(n, np.array([START, *text.encode()])) for n, text in enumerate(prompts)]
        steps = decode_steps(model, packed, outputs, Sampling(TURNS * STEPS, **CHOICES[name]), count)
        # The first turn, which reads the prompts, is the race's warm-up.
        seconds, G = timing.race({"turn": partial(_turn, steps)}, TURNS - 1)
        step, tokens = seconds["turn"] / STEPS, sum(len(output.ids) + output.stopped for output in outputs)
        rate, overall = tokens / (TURNS * STEPS * step), tokens / (first + (TURNS * STEPS - 1) * step)
        print(
            f"| {generator.precision} | {count} | {length} | {name} | {1e3 * first:.1f} | {1e3 * step:.2f} "
            f"| {rate:,.0f} | {rate * operations / G:.2f} | {overall * operations / G:.2f} | {G / 1e9:.0f} |",
            flush=True,
        )


def _turn(steps: Iterator[list[PartialOutput]]) -> None:
    for _ in range(STEPS):
        next(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--preset", choices=PRESETS, default="paper")
    parser.add_argument("--precisions", nargs="+", choices=("int8", "bf16", "fp32"), default=["int8"])
    parser.add_argument("--choices", nargs="+", choices=CHOICES, default=list(CHOICES))
    args = parser.parse_args()
    model = untrained(args.preset)
    print(f"{args.preset} on {backend.current().name}, answers of {TURNS * STEPS} tokens\n")
    print(
        "| precision | prompts | prompt tokens | choice | first token, ms | a step, ms | tokens/s "
        "| in G | in G, prompts included | G, GFLOP/s |\n" + "| --- " * 10 + "|"
    )
    for precision in args.precisions:
        generator = Generator(model, precision=precision)
        for count, choices in (1, args.choices[:1]), (64, args.choices):
            for length in 16, model.config.window:
                measure(generator, count, length, choices)


if __name__ == "__main__":
    main()
