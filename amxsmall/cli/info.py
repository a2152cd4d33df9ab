"""Show the kernels that this machine uses, and what a model holds."""

import argparse
from typing import Any

from amxsmall import __version__
from amxsmall.cli.flags import add_shared
from amxsmall.cli.report import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "model", nargs="?")


def execute(args: argparse.Namespace) -> Report:
    from amxsmall.corpus.cores import usable_cores
    from amxsmall.kernels import amx, backend

    status = amx.status()
    figures = {
        "version": __version__,
        "backend": backend.current().name,
        "backends": list(backend.available()),
        "amx": "usable" if status.usable else status.reason,
        "cores": usable_cores(),
    }
    if args.model:
        figures |= _model_figures(args.model)
    lines = (f"{name.replace('_', ' '):<19}{_shown(value)}" for name, value in figures.items())
    return Report(figures, "\n".join(lines))


def _model_figures(name: str) -> dict[str, Any]:
    from amxsmall.model import folder, language
    from amxsmall.model.weights import body_parameters, readout_parameters
    from amxsmall.tasks.loading import from_stored, task_named

    stored, path = folder.load(name), folder.locate(name)
    size = sum(file.stat().st_size for file in folder.files(name))
    model = from_stored(stored, name)
    own = task_named(model.task).figures(model)
    if not stored.has_network:
        return {"model": str(path), "task": stored.task, "bytes": size} | own
    readout = readout_parameters(stored.config, stored.weights, tied=stored.task == language.TASK)
    figures: dict[str, Any] = {
        "model": str(path),
        "task": stored.task,
        "body_parameters": body_parameters(stored.config),
        "readout_parameters": readout,
        "active_parameters": body_parameters(stored.config) + readout,
        "stored_parameters": sum(array.size for array in stored.weights.values()),
        "bytes": size,
        "width": stored.config.width,
        "layers": list(stored.config.layers),
        "vocabulary_size": stored.config.vocabulary_size,
    }
    if experts := stored.config.experts:
        figures |= {
            "experts": experts.count,
            "chosen_experts": experts.chosen,
            "shared_experts": experts.shared,
            "block": experts.block,
            "routing": experts.routing,
        }
    return figures | own


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:,}" if type(value) is int else str(value)
