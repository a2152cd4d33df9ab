"""Doubling a model's experts by splitting each in two.

Plain top-k would choose both halves of its favourites, and drop the rest. So the halves form a family, and
a block uses at most one of a family (see `routing.choose`). Then it computes what it did before.
"""

from dataclasses import replace

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.model.config import Config
from amxsmall.model.weights import Arrays

JITTER = 0.01


def grown_config(config: Config) -> Config:
    if not config.experts:
        raise UsageError("the model is dense, so it has no experts to split.")
    experts = replace(config.experts, count=2 * config.experts.count, family=2 * config.experts.family)
    return replace(config, experts=experts)


def split(arrays: Arrays, config: Config) -> Arrays:
    """Copies of weights, or of an optimiser's state, in which experts 2e and 2e + 1 are both e.

    The state includes what each expert has paid of its lazy decay. A child without that record would be
    charged for the whole run at its first update, and shrink to nothing.
    """
    assert config.experts
    times = [1] * config.experts.shared + [2] * config.experts.count
    grown = {}
    for name, array in arrays.items():
        if name.endswith(".experts") and not name.startswith("clock."):
            grown[name] = np.repeat(array, times, axis=0)
        elif name.endswith(".router") and array.ndim == 2:
            grown[name] = np.repeat(array, 2, axis=1)
        else:
            grown[name] = array.copy()
    return grown


def jitter_routers(weights: Arrays, jitter: float, rng: np.random.Generator) -> None:
    """Twins move apart by `jitter` times the router's spread. Tied, the first would take every block."""
    for router_DE in (array for name, array in weights.items() if name.endswith(".router")):
        step_DP = jitter * router_DE.std() * rng.standard_normal(router_DE[:, ::2].shape, np.float32)
        router_DE[:, ::2] += step_DP
        router_DE[:, 1::2] -= step_DP
