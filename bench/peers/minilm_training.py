"""Fine-tuning a MiniLM in PyTorch, and exporting it for ONNX Runtime."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from llvmlite.binding import get_host_cpu_features
from onnx import helper, numpy_helper
from onnxruntime import quantization
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from peers.minilm import NO_TAG, Encoder

WARM_UP, WEIGHT_DECAY, MOST_GRADIENT = 0.1, 0.01, 1.0
HEAD_RATE = 10  # Times the body's learning rate.
SORTED_BATCHES = 20  # Rows are sorted by length within so many batches, to save padding.
CPU_FEATURES = get_host_cpu_features()
HAS_BF16 = CPU_FEATURES.get("avx512bf16", False)


def pretrained(name: str) -> Any:
    """In bf16, the backward of PyTorch's fused attention takes longer than all the products."""
    transformers.logging.set_verbosity_error()
    return transformers.AutoModel.from_pretrained(
        name, add_pooling_layer=False, attn_implementation="eager", attention_probs_dropout_prob=0.0
    )


def fine_tune(
    model: Any,
    weights_DC: np.ndarray,
    bias_C: np.ndarray,
    ids: Sequence[Sequence[int]],
    targets: Sequence[Any],
    learning_rate: float,
    epochs: float,
    batch_rows: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Train `model` in place, and return its head. A target is a label, a score or an array of tags."""
    torch.manual_seed(0)
    head = [torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in (weights_DC, bias_C)]
    # The tokens that no row has would get no gradient, and they are most of the weights.
    table, used = model.get_input_embeddings().weight.requires_grad_(False), np.unique(np.concatenate(ids))
    words_UD, rows = table[used].requires_grad_(), [torch.tensor(np.searchsorted(used, x)) for x in ids]
    body = [words_UD, *(weight for weight in model.parameters() if weight.requires_grad)]
    groups = [
        {"params": [weight for weight in body if weight.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [weight for weight in body if weight.ndim == 1]},
        {"params": head, "lr": HEAD_RATE * learning_rate},
    ]
    optimizer = torch.optim.AdamW(groups, learning_rate, weight_decay=0.0, fused=True)
    length_N, rng = np.array(list(map(len, ids))), np.random.default_rng(0)
    batches = [
        batch for _ in range(math.ceil(epochs)) for batch in _shuffled_batches(length_N, batch_rows, rng)
    ]
    del batches[math.ceil(len(batches) * epochs / math.ceil(epochs)) :]
    schedule = transformers.get_linear_schedule_with_warmup(
        optimizer, int(WARM_UP * len(batches)), len(batches)
    )
    model.train()
    losses = []
    for batch in batches:
        ids_BT = pad_sequence([rows[row] for row in batch], batch_first=True)
        real_BT = torch.arange(ids_BT.shape[1]) < torch.tensor(length_N[batch])[:, None]
        with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BF16):
            found = model(inputs_embeds=functional.embedding(ids_BT, words_UD), attention_mask=real_BT)
        loss = _loss(found.last_hidden_state.float(), real_BT, head, [targets[row] for row in batch])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(body + head, MOST_GRADIENT)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        if len(losses) % 100 == 0:
            logging.warning("step %d of %d: loss %.3f", len(losses), len(batches), np.mean(losses[-100:]))
    table[used] = words_UD.detach()
    return head[0].detach().numpy(), head[1].detach().numpy()


def _shuffled_batches(
    length_N: np.ndarray, batch_rows: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    order = rng.permutation(len(length_N))
    order = order[np.lexsort((length_N[order], np.arange(len(order)) // (SORTED_BATCHES * batch_rows)))]
    for first in rng.permutation(np.arange(0, len(order), batch_rows)):
        yield order[first : first + batch_rows]


def _loss(
    states_BTD: torch.Tensor, real_BT: torch.Tensor, head: list[torch.Tensor], targets: list[Any]
) -> torch.Tensor:
    weights_DC, bias_C = head
    if isinstance(targets[0], np.ndarray):
        tag_BT = pad_sequence(list(map(torch.tensor, targets)), batch_first=True, padding_value=NO_TAG)
        # Summed within a row, since a mean would weigh the words of a batch of short rows more.
        logits_BCT = (states_BTD @ weights_DC + bias_C).transpose(1, 2)
        return functional.cross_entropy(logits_BCT, tag_BT, reduction="sum") / len(targets)
    logits_BC = _sentence_vectors(states_BTD * real_BT[..., None]) @ weights_DC + bias_C
    if len(bias_C) == 1:
        return functional.mse_loss(logits_BC[:, 0], torch.tensor(targets, dtype=torch.float32))
    return functional.cross_entropy(logits_BC, torch.tensor(targets))


def _sentence_vectors(states_BTD: torch.Tensor) -> torch.Tensor:
    return functional.normalize(states_BTD.sum(dim=1))


def export(model: Any, folder: Path, is_tagger: bool) -> None:
    """Write what `Encoder` runs, in fp32 and in int8, and check it against PyTorch."""
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {name: weight.detach().numpy() for name, weight in model.named_parameters()}
    words, positions, kinds = (
        arrays[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
    )
    np.save(folder / "words.npy", words)
    np.save(folder / "positions.npy", positions + kinds[0])
    onnx.save(_graph(model.config, arrays, is_tagger), folder / "fp32.onnx")
    sums_saturate = CPU_FEATURES.get("avx2", False) and not CPU_FEATURES.get("avx512vnni")
    quantization.quantize_dynamic(
        folder / "fp32.onnx",
        folder / "int8.onnx",
        ["MatMul"],
        per_channel=True,
        reduce_range=sums_saturate,
    )
    ids_BT = np.random.default_rng(0).integers(len(words), size=(2, 9))
    with torch.inference_mode():
        states_BTD = model.eval()(torch.tensor(ids_BT)).last_hidden_state
    expected = states_BTD if is_tagger else _sentence_vectors(states_BTD)
    np.testing.assert_allclose(Encoder(folder, "fp32").run(ids_BT), expected.numpy(), atol=1e-3)


def _graph(config: Any, arrays: dict[str, np.ndarray], is_tagger: bool) -> onnx.ModelProto:
    """BERT with no mask, from the embeddings on. On a CPU these plain operators beat the fused attention."""
    width, heads = config.hidden_size, config.num_attention_heads
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def node(operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else f"constant{len(nodes)}_{n}" for n, x in enumerate(inputs)]
        constants.extend(
            numpy_helper.from_array(x, name)
            for name, x in zip(names, inputs, strict=True)
            if not isinstance(x, str)
        )
        nodes.append(helper.make_node(operator, names, [f"x{len(nodes)}"], f"node{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def dense(x: str, name: str, scale: float = 1.0) -> str:
        product = node("MatMul", x, arrays[f"{name}.weight"].T * scale)
        return node("Add", product, arrays[f"{name}.bias"] * scale)

    def norm(x: str, name: str) -> str:
        gain, bias = arrays[f"{name}.LayerNorm.weight"], arrays[f"{name}.LayerNorm.bias"]
        return node("LayerNormalization", x, gain, bias, epsilon=config.layer_norm_eps)

    def by_head(x: str, order: list[int]) -> str:
        return node("Transpose", node("Reshape", x, np.array([0, 0, heads, width // heads])), perm=order)

    def attention(x: str, name: str) -> str:
        query = by_head(dense(x, f"{name}.query", (width // heads) ** -0.5), [0, 2, 1, 3])
        key = by_head(dense(x, f"{name}.key"), [0, 2, 3, 1])
        value = by_head(dense(x, f"{name}.value"), [0, 2, 1, 3])
        mixed = node("MatMul", node("Softmax", node("MatMul", query, key)), value)
        return node("Reshape", node("Transpose", mixed, perm=[0, 2, 1, 3]), np.array([0, 0, width]))

    def residual(x: str, inner: str, name: str) -> str:
        return norm(node("Add", x, dense(inner, f"{name}.dense")), name)

    x = norm("embeddings", "embeddings")
    for layer in (f"encoder.layer.{n}" for n in range(config.num_hidden_layers)):
        x = residual(x, attention(x, f"{layer}.attention.self"), f"{layer}.attention.output")
        x = residual(x, node("Gelu", dense(x, f"{layer}.intermediate.dense")), f"{layer}.output")
    if not is_tagger:
        x = node("LpNormalization", node("ReduceMean", x, np.array([1]), keepdims=0))
    tensor = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "minilm",
        [tensor("embeddings", onnx.TensorProto.FLOAT, ["B", "T", width])],
        [tensor(x, onnx.TensorProto.FLOAT, ["B", "T", width] if is_tagger else ["B", width])],
        constants,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
