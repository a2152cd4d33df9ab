"""The roofline: from a core's rates to the speed that each preset can reach on it.

A batch takes a fixed time, for Python's calls and for reading the weights once, and a time for each
token: its products, its attention, and the passes that move its activations. docs/roofline.md has more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from amxsmall.autograd import no_grad
from amxsmall.kernels import backend
from amxsmall.lab import roofline_rates as rates
from amxsmall.lab.roofline_rates import Copy, Product
from amxsmall.model.config import DENSE_PRESETS, Config
from amxsmall.model.network import Batch, Network
from amxsmall.model.weights import body_parameters, initial_weights, shapes

BATCH_TOKENS = 1024
DOCUMENT_TOKENS = 32
ROWS = (1, 8, 64, BATCH_TOKENS)
COPY_BYTES = tuple(1 << power for power in range(14, 29, 2))
EFFICIENT = 0.9  # The share of an efficient batch's time that goes on its tokens.


@dataclass(frozen=True)
class Expectation:
    body_parameters: int
    dispatch_microseconds: float  # Python's share of one batch.
    smallest_efficient_batch: int
    inference_tokens_per_second: float
    training_tokens_per_second: float


@dataclass(frozen=True)
class Roofline:
    backend: str
    cache_bytes: dict[str, int]
    dispatch_microseconds: float  # Of one op.
    products: list[Product]
    copies: list[Copy]
    expected: dict[str, Expectation]
    measured_inference_tokens_per_second: dict[str, float]


def measure(patience: float = 0.02) -> Roofline:
    """`patience` is the seconds spent on each figure. NumPy's are for as many threads as its BLAS uses."""
    # The NumPy backend's products are references, which nobody would run for speed.
    table = backend.NUMBA if backend.current() is backend.NUMPY else backend.current()
    matrices = dict.fromkeys(shape for config in DENSE_PRESETS.values() for shape in _matrices(config))
    products = [x for shape in matrices for rows in ROWS for x in rates.products(rows, *shape, patience)]
    copies = [rates.copy(size, patience) for size in COPY_BYTES]
    expected, measured = {}, {}
    with backend.using(table.name):
        for name, config in DENSE_PRESETS.items():
            tiny = replace(config, width=16, head_width=16, mlp_width=64)
            expected[name] = expect(config, table, products, copies, _batch_seconds(tiny, 1, patience))
            measured[name] = BATCH_TOKENS / _batch_seconds(config, BATCH_TOKENS, 10 * patience)
        dispatch = 1e6 * rates.op_seconds(patience)
    return Roofline(table.name, rates.cache_bytes(), dispatch, products, copies, expected, measured)


def expect(
    config: Config,
    table: backend.Backend,
    products: Sequence[Product],
    copies: Sequence[Copy],
    dispatch_seconds: float,
) -> Expectation:
    """For int8 inference and for training, in batches of BATCH_TOKENS and documents of DOCUMENT_TOKENS."""
    gflops = {
        (x.backend, x.precision, x.depth, x.columns): x.gflops for x in products if x.rows == BATCH_TOKENS
    }
    matrices, P = _matrices(config), body_parameters(config)

    def multiplying(precision: str) -> float:
        return sum(2 * K * N / gflops[table.name, precision, K, N] for K, N in matrices) / 1e9

    def moving(size: float, working_set: float) -> float:
        sizes, speeds = np.log([x.bytes for x in copies]), [x.gigabytes_per_second for x in copies]
        return size / float(np.interp(math.log(working_set), sizes, speeds)) / 1e9

    # Attention is two float32 products a head, whatever the precision of the weights.
    float_rate = 1e9 * max(rate for key, rate in gflops.items() if key[1] == "fp32")
    attending = len(config.layers) * 4 * DOCUMENT_TOKENS * config.heads * config.head_width / float_rate
    # The bytes that a token takes into the products and out of them.
    activations = sum(4 * (K + N) for K, N in matrices)
    one_layer = BATCH_TOKENS * activations / len(config.layers)
    token = multiplying("int8") + attending + moving(activations, one_layer)
    batch = dispatch_seconds + moving(P, P)
    # Backward doubles the work, the tape keeps every layer, and AdamW moves seven floats a weight.
    training_token = 3 * (
        multiplying(table.training_precision)
        + attending
        + moving(2 * activations, BATCH_TOKENS * activations)
    )
    training_batch = 3 * dispatch_seconds + moving(28 * P, 16 * P)
    return Expectation(
        body_parameters=P,
        dispatch_microseconds=1e6 * dispatch_seconds,
        smallest_efficient_batch=math.ceil(batch / token * EFFICIENT / (1 - EFFICIENT)),
        inference_tokens_per_second=1 / (token + batch / BATCH_TOKENS),
        training_tokens_per_second=1 / (training_token + training_batch / BATCH_TOKENS),
    )


def _matrices(config: Config) -> list[tuple[int, int]]:
    return [(shape[0], shape[1]) for name, shape in shapes(config).items() if name.endswith(("_in", "_out"))]


def _batch_seconds(config: Config, tokens: int, patience: float) -> float:
    rng = np.random.default_rng(0)
    network = Network.for_inference(config, initial_weights(config, rng), "int8")
    bounds = np.append(np.arange(0, tokens, DOCUMENT_TOKENS), tokens)
    batch = Batch(rng.integers(0, config.vocabulary_size, tokens), np.zeros(tokens, np.int64), bounds)
    with no_grad():
        return rates.best_seconds(lambda: network.states(batch), patience)
