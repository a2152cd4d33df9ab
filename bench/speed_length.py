"""Time and memory for classifying one document, from a thousand tokens to a million.

    python bench/speed_length.py DATA [--preset small] [--most-tokens 1000000]

Time is the CPU time of the call behind `predict_proba`, without the cascade. Memory is tracemalloc's peak,
which counts NumPy's and Numba's arrays: for the network's pass alone, and for the whole call, which also
holds the document's tokens.
"""

import timing  # isort: split

import argparse
import tracemalloc
from functools import partial
from pathlib import Path

import speed_setup as setup
from speed import NO_CASCADE, classifier

from amxsmall.model.config import PRESETS
from amxsmall.model.network import Network
from amxsmall.tasks.lexical.early_exit import network_scores


def seconds_and_megabytes(work: timing.Work) -> tuple[float, float]:
    tracemalloc.start()
    _, taken = timing.timed(work)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return taken, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="holds classify/banking77 and classify/newsgroups20")
    parser.add_argument("--preset", choices=PRESETS, default="small")
    parser.add_argument("--most-tokens", type=int, default=10**6)
    args = parser.parse_args()
    model, predictor = classifier(args.data, args.preset, "long")
    network = Network.for_inference(model.config, model.weights, "int8")
    text = "\n".join(setup.sample(args.data, "long", args.most_tokens))
    ends = setup.tokenizer().encode([text]).ends
    predictor.chances([text[:5000]], NO_CASCADE)  # Compiles the kernels and packs the weights.

    print("   tokens  microseconds a token  network MB  whole call MB")
    for power in range(3, len(str(args.most_tokens))):
        document = text[: ends[10**power - 1]]
        chunks = setup.chunked([document])
        taken, whole = seconds_and_megabytes(partial(predictor.chances, [document], NO_CASCADE))
        _, activations = seconds_and_megabytes(partial(network_scores, network, chunks))
        tokens = len(chunks.tokens.ids)
        print(f"{tokens:9,}  {1e6 * taken / tokens:20.1f}  {activations:10.1f}  {whole:13.1f}", flush=True)


if __name__ == "__main__":
    main()
