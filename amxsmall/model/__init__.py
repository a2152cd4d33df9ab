"""The network, its presets, decoding and model folders."""

from typing import TYPE_CHECKING

from amxsmall.lazy import importer

if TYPE_CHECKING:
    from amxsmall.model.config import Config
    from amxsmall.model.folder import Stored, load
    from amxsmall.model.network import Batch, Dropout, Network

# Imported on first use, since `--help` reads `config` and `sampling` from this package.
_HOMES = {
    "Batch": "amxsmall.model.network",
    "Config": "amxsmall.model.config",
    "Dropout": "amxsmall.model.network",
    "Network": "amxsmall.model.network",
    "Stored": "amxsmall.model.folder",
    "load": "amxsmall.model.folder",
}
__all__ = ["Batch", "Config", "Dropout", "Network", "Stored", "load"]
if not TYPE_CHECKING:  # A type checker that saw this would accept any name.
    __getattr__ = importer(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
