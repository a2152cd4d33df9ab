"""The same network in PyTorch, as a careful user would write it, for speed_peers.py.

Shapes: B documents padded to L tokens, H heads of E channels, and N blocks of BLOCK tokens. Short documents
attend densely. Long ones go by blocks, so that the peers too skip what lies outside a window.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amxsmall.kernels.norm import EPSILON
from amxsmall.kernels.rotary import rope_table
from amxsmall.model.chunks import MARGIN, OWNED, Chunks
from amxsmall.model.config import Config
from amxsmall.model.weights import Arrays

BLOCK = 32
LONGEST = OWNED + 2 * MARGIN + BLOCK


def padded(chunks: Chunks, chosen: np.ndarray, blocked: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ids, the features, and 1 where there is a token, each (B, L)."""
    read, longest = chunks.read(chosen), chunks.rows[chosen].max()
    shape = len(chosen), longest + -longest % (BLOCK if blocked else 1)
    ids, features, real = np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    at = read.chunk_T, read.batch.position_T
    ids[at], features[at], real[at] = read.batch.ids_T, read.batch.features_T, 1
    return ids, features, real


def linear(matrix_KN: np.ndarray) -> nn.Linear:
    made = nn.Linear(*matrix_KN.shape, bias=False)
    made.weight = nn.Parameter(torch.tensor(matrix_KN.T).contiguous())
    return made


def norm(x: Tensor, gain: Tensor) -> Tensor:
    if torch.onnx.is_in_onnx_export():  # The spelling that ONNX Runtime fuses into one operator.
        return gain * (x / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + EPSILON))
    return F.rms_norm(x, gain.shape, gain, EPSILON)


class WindowAttention(nn.Module):
    def __init__(self, config: Config, blocked: bool) -> None:
        super().__init__()
        self.H, self.G, self.E = config.heads, config.key_value_heads, config.head_width
        self.reach, self.blocked = config.window // 2, blocked
        cos, sin = torch.tensor(rope_table(LONGEST, self.E, np.dtype(np.float32))).unbind(1)
        self.register_buffer("cos", torch.cat([cos, cos], 1)[:, None])
        self.register_buffer("sin", torch.cat([-sin, sin], 1)[:, None])
        queries = torch.arange(BLOCK) + self.reach if blocked else torch.arange(LONGEST)
        keys = torch.arange(BLOCK + 2 * self.reach if blocked else LONGEST)
        self.register_buffer("outside", -1e9 * ((queries[:, None] - keys).abs() > self.reach))
        self.register_buffer("windows", torch.arange(0, LONGEST, BLOCK)[:, None] + keys)

    def forward(self, qkv: Tensor, real: Tensor) -> Tensor:
        (B, L), H, G, E = real.shape, self.H, self.G, self.E
        qk, v = qkv.reshape(B, L, H + 2 * G, E).split([H + G, G], 2)
        q, k = (qk * self.cos[:L] + torch.cat(qk.split(E // 2, 3)[::-1], 3) * self.sin[:L]).split([H, G], 2)
        if self.blocked:
            windows, keys = self.windows[: L // BLOCK].reshape(-1), BLOCK + 2 * self.reach
            k, v = (
                F.pad(x, (0, 0, 0, 0, self.reach, self.reach))
                .index_select(1, windows)
                .reshape(-1, keys, G, E)
                for x in (k, v)
            )
            real = F.pad(real, (self.reach, self.reach)).index_select(1, windows).reshape(-1, keys)
            q, outside = q.reshape(-1, BLOCK, H, E), self.outside
        else:
            outside = self.outside[:L, :L]
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        mask = outside + (real[:, None, None] - 1) * 1e9
        if torch.onnx.is_in_onnx_export() and G in (1, H):  # Its products broadcast a lone key head.
            y = torch.softmax(q @ k.transpose(2, 3) * E**-0.5 + mask, -1) @ v
        else:
            y = F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=G != H)
        return y.transpose(1, 2).reshape(B, L, H * E)


class DecayAttention(nn.Module):
    def __init__(self, config: Config, gain_E: np.ndarray, blocked: bool) -> None:
        super().__init__()
        self.H, self.E, self.blocked = config.heads, config.head_width, blocked
        self.gain = nn.Parameter(torch.tensor(gain_E))
        self.register_buffer("resting", torch.linspace(-1.5, -5, self.H))
        self.register_buffer("twice", 1 + torch.eye(LONGEST))
        self.register_buffer("earlier", torch.ones(LONGEST // BLOCK, LONGEST // BLOCK).tril(-1))

    def forward(self, qkvg: Tensor, real: Tensor) -> Tensor:
        (B, L), H, E = real.shape, self.H, self.E
        *qkv, gates = qkvg.split([H * E] * 3 + [H], 2)
        q, k, v = (x.reshape(B, L, H, E).transpose(1, 2) for x in qkv)
        k, decays = k * real[:, None, :, None], -F.softplus(gates + self.resting).transpose(1, 2)
        if self.blocked:
            q, k, v = (x.reshape(B, H, -1, BLOCK, E) for x in (q, k, v))
            decays = decays.reshape(B, H, -1, BLOCK)
        level, size = decays.cumsum(-1).unsqueeze(-1), BLOCK if self.blocked else L
        fade = torch.exp(-(level - level.transpose(-1, -2)).abs()) * self.twice[:size, :size]
        y = (q @ k.transpose(-1, -2) * fade) @ v
        if self.blocked:
            y = (y + self.across_blocks(q, k, v, level)).reshape(B, H, L, E)
        return norm(y.transpose(1, 2), self.gain).reshape(B, L, H * E)

    def across_blocks(self, q: Tensor, k: Tensor, v: Tensor, level: Tensor) -> Tensor:
        B, H, N, _, E = q.shape
        whole = level[:, :, :, -1]
        from_start, to_end, ends = torch.exp(level), torch.exp(whole.unsqueeze(3) - level), whole.cumsum(2)
        # The floor keeps denormal numbers, which are slow, out of the products.
        between = torch.exp((ends - whole - ends.transpose(2, 3)).clamp(-50, 0)) * self.earlier[:N, :N]

        def one_way(read: Tensor, written: Tensor, fades: Tensor) -> Tensor:
            states = fades @ ((k * written).transpose(3, 4) @ v).reshape(B, H, N, E * E)
            return (q * read) @ states.reshape(B, H, N, E, E)

        return one_way(from_start, to_end, between) + one_way(to_end, from_start, between.transpose(2, 3))


class Layer(nn.Module):
    def __init__(self, config: Config, kind: str, weights: Arrays, blocked: bool) -> None:
        super().__init__()
        self.mixes, self.mlp_width = config.neighbour_mixing, config.mlp_width
        for name, array in weights.items():
            if name != "head_norm":
                setattr(self, name, linear(array) if array.ndim == 2 else nn.Parameter(torch.tensor(array)))
        is_window = kind == "swa"
        self.attend = (
            WindowAttention(config, blocked)
            if is_window
            else DecayAttention(config, weights["head_norm"], blocked)
        )

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        if self.mixes:
            around = F.pad(x * real[..., None], (0, 0, 1, 1))
            x = x + self.before * around[:, :-2] + self.after * around[:, 2:]
        x = x + self.attention_out(self.attend(self.attention_in(norm(x, self.attention_norm)), real))
        gates, values = self.mlp_in(norm(x, self.mlp_norm)).split(self.mlp_width, 2)
        return x + self.mlp_out(F.relu(gates) * values)


class Body(nn.Module):
    """From a padded batch to each document's mean state. It is bidirectional, as task models are."""

    def __init__(self, config: Config, weights: Arrays, blocked: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.tensor(weights["embedding"]), False, sparse=True)
        self.features = None
        if config.token_features:
            self.features = nn.Embedding.from_pretrained(torch.tensor(weights["features"]), False)
        self.layers = nn.ModuleList()
        for number, kind in enumerate(config.layers):
            prefix = f"layers.{number}."
            own = {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}
            self.layers.append(Layer(config, kind, own, blocked))
        self.final_norm = nn.Parameter(torch.tensor(weights["final_norm"]))

    def forward(self, ids: Tensor, features: Tensor, real: Tensor) -> Tensor:
        x = self.embedding(ids)
        if self.features is not None:
            x = x + self.features(features)
        for layer in self.layers:
            x = layer(x, real)
        return (real[:, None] @ norm(x, self.final_norm))[:, 0] / real.sum(1, keepdim=True)
