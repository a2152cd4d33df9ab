"""The names, shapes and initialisation of a network's weights. A matrix is (inputs, outputs)."""

import math

import numpy as np

from amxsmall.model.config import Config
from amxsmall.text.tokens import FEATURE_COUNT

Arrays = dict[str, np.ndarray]

TABLES = ("embedding", "features")  # Looked up by row, never multiplied.
LAYER_MATRICES = ("_in", "_out")  # How their names end. Inference rounds them, and Muon updates them.
LINE_BREAK = "line_break"  # Added to the first token of a line. Only a task trained on such texts has it.
HEAD_ROWS = ".rows"  # How a head's name ends while it is trained with a row for each output, the bias last.
_TABLE_SPREAD = 0.3


def shapes(config: Config) -> dict[str, tuple[int, ...]]:
    D, H, G, E, F = config.width, config.heads, config.key_value_heads, config.head_width, config.mlp_width
    found: dict[str, tuple[int, ...]] = {"embedding": (config.vocabulary_size, D), "final_norm": (D,)}
    if config.token_features:
        found["features"] = (FEATURE_COUNT, D)
    for layer, kind in config.layer_kinds.items():
        own: dict[str, tuple[int, ...]] = {
            "attention_norm": (D,),
            "attention_in": (D, (H + 2 * G) * E if kind == "swa" else 3 * H * E + H),
            "attention_out": (H * E, D),
            "mlp_norm": (D,),
        }
        if config.experts and kind == "lin":
            experts = config.experts
            own |= {
                "router": (D, experts.count),
                "first_block": (D,),
                "experts": (experts.shared + experts.count, 3, F // (experts.shared + experts.chosen), D),
            }
        else:
            own |= {"mlp_in": (D, 2 * F), "mlp_out": (F, D)}
        if kind == "lin":
            own["head_norm"] = (E,)
        if config.neighbour_mixing:
            own |= dict.fromkeys(["before"] if config.causal else ["before", "after"], (D,))
        found |= {f"{layer}.{name}": shape for name, shape in own.items()}
    return found


def check_weights(config: Config | None, weights: Arrays) -> None:
    """A ValueError says what `config` does that disagrees with the weights. A task checks its own heads."""
    wanted = shapes(config) if config else {}
    if config and LINE_BREAK in weights:
        wanted[LINE_BREAK] = (config.width,)
    for name, shape in wanted.items():
        if name not in weights or weights[name].shape != shape:
            found = f"they have shape {weights[name].shape}" if name in weights else "there are none"
            raise ValueError(f"calls for weights {name!r} of shape {shape}, and {found}")
    for name in weights:
        if name not in wanted and (name in TABLES or name.startswith("layers.")):
            raise ValueError(f"has no place for the weights {name!r}")


def body_parameters(config: Config) -> int:
    """Those that every token is multiplied by: P in the speed figures."""
    used = {name: math.prod(shape) for name, shape in shapes(config).items() if name not in TABLES}
    used |= {f"{layer}.experts": 3 * config.mlp_width * config.width for layer in config.expert_layers}
    return sum(used.values())


def readout_parameters(config: Config, weights: Arrays, tied: bool) -> int:
    """Those that turn the body's output into an answer: a task's heads, or the whole embedding if `tied`."""
    heads = sum(array.size for name, array in weights.items() if name.endswith((".matrix", ".bias")))
    return heads + (config.vocabulary_size * config.width if tied else 0)


def initial_weights(config: Config, rng: np.random.Generator) -> Arrays:
    # Each branch starts as a small change to the residual stream.
    weights, output_gain = {}, _TABLE_SPREAD / math.sqrt(2 * len(config.layers))
    for name, shape in shapes(config).items():
        if len(shape) == 1:
            weights[name] = np.full(shape, name.endswith("norm"), np.float32)
        elif name.endswith(".experts"):
            spreads_3 = np.array(
                [config.width**-0.5] * 2 + [config.mlp_width**-0.5 * output_gain], np.float32
            )
            weights[name] = rng.standard_normal(shape, np.float32) * spreads_3[:, None, None]
        else:
            spread = _TABLE_SPREAD if name in TABLES else shape[0] ** -0.5
            spread *= output_gain if name.endswith("_out") else 1
            weights[name] = rng.standard_normal(shape, np.float32) * spread
    return weights


def new_head(name: str, inputs: int, outputs: int, rng: np.random.Generator) -> Arrays:
    """A linear layer with a bias, to go on top of the body."""
    matrix = rng.standard_normal((inputs, outputs), np.float32) * (0.1 * inputs**-0.5)
    return {f"{name}.matrix": matrix, f"{name}.bias": np.zeros(outputs, np.float32)}


def heads_as_matrices(weights: Arrays) -> Arrays:
    """With each head that is held as rows in the form of `new_head`."""
    usual = {name: array for name, array in weights.items() if not name.endswith(HEAD_ROWS)}
    for name in weights.keys() - usual.keys():
        head, columns = name.removesuffix(HEAD_ROWS), np.ascontiguousarray(weights[name].T)
        usual |= {f"{head}.matrix": columns[:-1], f"{head}.bias": columns[-1]}
    return usual
