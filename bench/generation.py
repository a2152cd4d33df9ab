"""Generation on one core, with random weights and the full readout: latency, and tokens/s in a batch.

Times are of Generator.complete, from text to text. A decoding step is the difference between a call that
writes many tokens and one that writes a single token, which is the time to the first token.
"""

from speed_setup import race  # isort: split

import argparse
import math
from dataclasses import replace
from functools import partial

import numpy as np

from amxsmall import Generator
from amxsmall.kernels import backend
from amxsmall.model.config import PRESETS
from amxsmall.model.language import LanguageModel
from amxsmall.model.weights import body_parameters, initial_weights
from amxsmall.text.bpe import FIRST_MERGED_ID, BytePairTokenizer

CHOICES = {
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


def measure(
    generator: Generator, count: int, length: int, choices: list[str], args: argparse.Namespace
) -> None:
    config, rng = generator.model.config, np.random.default_rng(0)
    operations = 2 * (body_parameters(config) + math.prod(generator.model.weights["embedding"].shape))
    prompts = ["".join(rng.choice(list("abcdefg "), length - 1)) for _ in range(count)]
    written = {}

    def write(name: str) -> None:
        done = generator.complete(prompts, max_tokens=args.tokens, **CHOICES[name])
        written[name] = sum(len(one.ids) + one.stopped for one in done)

    ways = {name: partial(write, name) for name in choices}
    seconds, G = race(ways | {"first": partial(generator.complete, prompts, max_tokens=1)}, args.rounds)
    for name in choices:
        rate = (written[name] - count) / (seconds[name] - seconds["first"])
        print(
            f"| {generator.precision} | {count} | {length} | {name} | {1e3 * seconds['first']:.1f} "
            f"| {1e3 * count / rate:.2f} | {rate:,.0f} | {rate * operations / G:.2f} "
            f"| {written[name] / seconds[name] * operations / G:.2f} | {G / 1e9:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--preset", choices=PRESETS, default="paper")
    parser.add_argument("--precisions", nargs="+", choices=("int8", "bf16", "fp32"), default=["int8", "fp32"])
    parser.add_argument("--choices", nargs="+", choices=CHOICES, default=list(CHOICES))
    parser.add_argument("--tokens", type=int, default=128, help="in each answer")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    model = untrained(args.preset)
    print(f"{args.preset} on {backend.current().name}, answers of {args.tokens} tokens\n")
    print(
        "| precision | prompts | prompt tokens | choice | first token, ms | a step, ms | tokens/s "
        "| in G | in G, prompts included | G, GFLOP/s |\n" + "| --- " * 10 + "|"
    )
    for precision in args.precisions:
        generator = Generator(model, precision=precision)
        for count, choices in (1, args.choices[:1]), (64, args.choices):
            for length in 16, model.config.window:
                measure(generator, count, length, choices, args)


if __name__ == "__main__":
    main()
