"""Growing a model folder by splitting its experts, with the optimiser's state that lies beside it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from amxsmall.model import folder
from amxsmall.model.weights import Arrays, body_parameters
from amxsmall.recipes.work import CHECKPOINT, check_apart, work_beside
from amxsmall.training.checkpoint import read_state, write_state
from amxsmall.training.growth import JITTER, grown_config, jitter_routers, split
from amxsmall.training.optimiser import settled_weights

log = logging.getLogger(__name__)

GROWN_STATE = "grown.safetensors"


def grow(source: folder.Location, output: Path, jitter: float = JITTER, seed: int = 0) -> dict[str, Any]:
    stored = folder.load_network(source)
    config = grown_config(stored.config)
    folder.check_destination(output)
    check_apart(source, output)
    rng, state = np.random.default_rng(seed), optimiser_state_of(source, stored.weights)
    if state:
        state = split(state, stored.config)
        jitter_routers({name: x for name, x in state.items() if name.startswith("weight.")}, jitter, rng)
        write_state(work_beside(output) / GROWN_STATE, state)
        weights = settled_weights(state)
    else:
        weights = split(stored.weights, stored.config)
        jitter_routers(weights, jitter, rng)
    folder.save(replace(stored, config=config, weights=weights), output)
    assert config.experts
    return {
        "experts": config.experts.count,
        "body_parameters": body_parameters(config),
        "stored_parameters": sum(array.size for array in weights.values()),
        "optimiser_state": bool(state),
    }


def optimiser_state_of(model: folder.Location, weights: Arrays) -> Arrays:
    """The state in MODEL.work that gave these very weights, or nothing."""
    for path in (work_beside(model) / name for name in (CHECKPOINT, GROWN_STATE)):
        if path.exists():
            state = read_state(path)
            found = folder.as_stored(settled_weights(state))
            if found.keys() == weights.keys() and all(np.array_equal(found[n], weights[n]) for n in found):
                return {name: array for name, array in state.items() if name != "identity"}
    log.info(
        "%s holds no optimiser state for this model, so training will start with a new one.",
        work_beside(model),
    )
    return {}
