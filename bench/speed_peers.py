"""Our network beside the same one in PyTorch and ONNX Runtime, on one thread, taking turns.

    python bench/speed_peers.py DATA [--compile] [--only inference|training]

Inference goes from token ids to each chunk's mean state. A peer gets batches that are sorted by length and
padded beforehand, in whichever of several sizes it runs fastest; our time includes making the batches.
Training is forward, backward, clipping and AdamW, on the same sorted batches for both. Every output, and
the first gradient, is checked against our fp32 before any timing. --compile adds torch.compile, which
takes a minute or two for each preset and kind of row.
"""

import timing  # isort: split

import logging
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import speed_setup as setup
import torch
from onnxruntime import quantization
from speed_torch import Body, linear, padded

from amxsmall.autograd import gradients
from amxsmall.autograd.layers import pool
from amxsmall.model.chunks import Chunks, batch_by_size
from amxsmall.model.network import Network
from amxsmall.tasks.shared import fine_tuning
from amxsmall.tasks.shared.predictor import HEAD, read_all

PEER_BATCH_TOKENS = (256, 512, 1024, 2048)
DENSE_TOKENS = 128  # Up to this length, attention by blocks saves nothing.
TOLERANCE = {"fp32": 1e-4, "int8": 0.15}
INPUTS = ["ids", "features", "real"]
INFERENCE_TOKENS, TRAINING_TOKENS = 8000, {"short": 2500, "long": 6000}  # In a round.

Peer = Callable[..., np.ndarray]


def in_torch(module: Callable[..., torch.Tensor]) -> Peer:
    def peer(*arrays: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return module(*map(torch.from_numpy, arrays)).numpy()

    return peer


def in_onnx_runtime(path: Path) -> Peer:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    used = {entry.name for entry in session.get_inputs()}
    return lambda *arrays: session.run(
        None, {n: x for n, x in zip(INPUTS, arrays, strict=True) if n in used}
    )[0]


def peers(model: setup.Model, blocked: bool, compiled: bool) -> dict[str, Peer]:
    body = Body(model.config, model.weights, blocked).eval()
    by_channel = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
    found = {
        "PyTorch eager fp32": in_torch(body),
        "PyTorch dynamic int8": in_torch(torch.ao.quantization.quantize_dynamic(body, by_channel)),
    }
    if compiled:
        found["torch.compile fp32"] = in_torch(torch.compile(body, dynamic=True, options={"freezing": True}))
    with tempfile.TemporaryDirectory() as scratch:
        exact, rounded = Path(scratch, "fp32.onnx"), Path(scratch, "int8.onnx")
        example = (
            torch.zeros(3, 96, dtype=torch.int64),
            torch.zeros(3, 96, dtype=torch.int64),
            torch.ones(3, 96),
        )
        axes = {name: {0: "documents", 1: "tokens"} for name in INPUTS}
        torch.onnx.export(body, example, exact, input_names=INPUTS, dynamic_axes=axes, dynamo=False)
        # Without reduce_range, its sums saturate on AVX2.
        quantization.quantize_dynamic(exact, rounded, ["MatMul"], per_channel=True, reduce_range=True)
        return found | {
            "ONNX Runtime fp32": in_onnx_runtime(exact),
            "ONNX Runtime int8": in_onnx_runtime(rounded),
        }


def sorted_batches(chunks: Chunks, most_tokens: int, most_items: int | None = None) -> list[np.ndarray]:
    order = np.argsort(chunks.rows, kind="stable")
    return [order[run] for run in batch_by_size(chunks.rows[order], most_tokens, most_items)]


def is_long(chunks: Chunks, chosen: np.ndarray) -> bool:
    return bool(chunks.rows[chosen].max() > DENSE_TOKENS)


def our_means(network: Network, chunks: Chunks) -> np.ndarray:
    sums = [
        pool(states, read.chunk_T, len(chosen)).data for chosen, read, states in read_all(network, chunks)
    ]
    return np.vstack(sums) / chunks.rows[:, None]


def peer_work(by_length: dict[bool, Peer], chunks: Chunks, batch_tokens: int) -> Callable[[], np.ndarray]:
    batches = sorted_batches(chunks, batch_tokens)
    calls = [partial(by_length[is_long(chunks, x)], *padded(chunks, x, is_long(chunks, x))) for x in batches]
    unsorted = np.argsort(np.concatenate(batches))
    return lambda: np.vstack([call() for call in calls])[unsorted]


def checked(name: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    if not error <= tolerance:
        raise SystemExit(f"{name} is off by {error:.2g} of the result")
    return error


def inference(args: Namespace, model: setup.Model, kind: str) -> None:
    chunks = setup.chunked(setup.sample(args.data, kind, INFERENCE_TOKENS))
    ways: dict[str, Callable[[], np.ndarray]] = {
        f"amxsmall {x}": partial(our_means, Network.for_inference(model.config, model.weights, x), chunks)
        for x in ("int8", "fp32")
    }
    kinds = {False, is_long(chunks, np.arange(len(chunks.rows)))}
    built = {blocked: peers(model, blocked, args.compile) for blocked in kinds}
    sizes = {}
    for name in built[False]:
        by_length = {blocked: built[blocked][name] for blocked in kinds}
        choices = {str(size): peer_work(by_length, chunks, size) for size in PEER_BATCH_TOKENS}
        trial = timing.race(choices, 1)[0]
        sizes[name] = min(trial, key=trial.__getitem__)
        ways[name] = choices[sizes[name]]
    expected = ways["amxsmall fp32"]()
    errors = {name: checked(name, work(), expected, TOLERANCE[name[-4:]]) for name, work in ways.items()}
    notes = {name: f"error {error:.0e}" for name, error in errors.items()}
    for name, size in sizes.items():
        notes[name] += f", batches of {size}"
    report(ways, args.rounds, len(chunks.tokens.ids), model.operations, notes)


class TorchTrainer:
    """The embedding table has a sparse update, as ours has. A dense one would dominate a small batch."""

    def __init__(self, model: setup.Model, chunks: Chunks, batches: list[np.ndarray]) -> None:
        self.body, self._blocked = (Body(model.config, model.weights, blocked) for blocked in (False, True))
        self._blocked.load_state_dict(dict(self.body.named_parameters()), strict=False, assign=True)
        self._head = linear(model.weights[f"{HEAD}.matrix"])
        self._head.bias = torch.nn.Parameter(torch.tensor(model.weights[f"{HEAD}.bias"]))
        table = self.body.embedding.weight
        self._dense = [x for x in (*self.body.parameters(), *self._head.parameters()) if x is not table]
        self._optimisers = (
            torch.optim.AdamW(self._dense, 1e-4, fused=True),
            torch.optim.SparseAdam([table], 1e-4),
        )
        self._batches = [
            (is_long(chunks, x), [*map(torch.tensor, padded(chunks, x, is_long(chunks, x)))], torch.tensor(x))
            for x in batches
        ]

    def differentiate(self, number: int) -> None:
        blocked, inputs, chosen = self._batches[number]
        for optimiser in self._optimisers:
            optimiser.zero_grad()
        logits = self._head((self._blocked if blocked else self.body)(*inputs))
        torch.nn.functional.cross_entropy(logits, chosen % setup.CLASSES).backward()

    def steps(self) -> None:
        for number in range(len(self._batches)):
            self.differentiate(number)
            torch.nn.utils.clip_grad_norm_(self._dense, 1.0, foreach=True)
            for optimiser in self._optimisers:
                optimiser.step()


def training(args: Namespace, model: setup.Model, kind: str) -> None:
    chunks = setup.chunked(setup.sample(args.data, kind, TRAINING_TOKENS[kind]))
    # Sorting alone leaves few long chunks of like length in a small sample, so a batch is smaller here.
    batches = sorted_batches(chunks, fine_tuning.BATCH_TOKENS // 2, fine_tuning.BATCH_EXAMPLES)
    ours, theirs = setup.Trainer(model, chunks), TorchTrainer(model, chunks, batches)
    theirs.differentiate(-1)
    # The embeddings' gradient has passed through every layer.
    expected = gradients(ours.loss(batches[-1], np.random.default_rng(0)))[ours.network.weights["embedding"]]
    error = checked(
        "The gradient", theirs.body.embedding.weight.grad.to_dense().numpy(), np.asarray(expected), 1e-2
    )
    ways = {"amxsmall": partial(ours.steps, batches), "PyTorch eager": theirs.steps}
    notes = {"PyTorch eager": f"error {error:.0e}"}
    report(ways, args.rounds, len(chunks.tokens.ids), 3 * model.operations, notes)


def report(ways: dict, rounds: int, tokens: int, operations: int, notes: dict[str, str]) -> None:
    """The third column is the first way's speed as a multiple of each."""
    seconds, G = timing.race(ways, rounds)
    first = next(iter(seconds.values()))
    for name, taken in seconds.items():
        figures = (
            f"{tokens / taken:8,.0f} tokens/s  {tokens / taken * operations / G:.2f} G  {taken / first:5.2f}"
        )
        print(f"  {name:<22}{figures}  {notes.get(name, '')}", flush=True)
    print(f"  G = {G / 1e9:.0f} GFLOP/s")


def main() -> None:
    measures = {"inference": inference, "training": training}
    parser = setup.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # The exporter and the quantisers have much to say.
    logging.disable(logging.WARNING)
    for name in args.only:
        for preset in args.presets:
            for kind in args.rows:
                print(f"{name}, {preset}, {kind} rows", flush=True)
                torch.compiler.reset()
                measures[name](args, setup.Model.untrained(preset), kind)


if __name__ == "__main__":
    main()
