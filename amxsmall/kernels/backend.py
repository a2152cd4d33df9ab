"""The table of kernels. It starts as the NumPy references, and each faster backend overrides entries."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.kernels import (
    activation,
    adamw,
    amx,
    attention,
    attention_int16,
    cosine,
    drawing,
    gemm_int8_training,
    gemm_transposed,
    kv_cache,
    mixing,
    norm,
    race,
    scan,
)
from amxsmall.kernels.gemm import PanelMatrix, ReferenceMatrix, check_depth, is_transposed
from amxsmall.kernels.gemm_amx import AmxBf16Matrix, RoundedMatrix
from amxsmall.kernels.gemm_int8 import PanelInt8Matrix, ReferenceInt8Matrix
from amxsmall.kernels.target import INSTRUCTION_SET, INT8_INSTRUCTION

Kernel = Callable[..., Any]


class PackedMatrix(Protocol):
    """The right-hand side of a product, laid out once for as many products as follow."""

    def multiply(self, a_MK: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Backend:
    """Kernels take C-contiguous float32 arrays and trust their shapes; the references take any float."""

    name: str
    packers: Mapping[str, Callable[[np.ndarray], PackedMatrix]]
    training_precision: str = "fp32"
    has_fast_int8: bool = False  # Whether int8 products take clearly less time than float32 ones.
    multiply_int8: Kernel = gemm_int8_training.multiply_int8_reference
    multiply_transposed: Kernel = gemm_transposed.multiply_transposed_reference
    rms_norm: Kernel = norm.rms_norm_reference
    rms_norm_backward: Kernel = norm.rms_norm_backward_reference
    reglu: Kernel = activation.reglu_reference
    reglu_backward: Kernel = activation.reglu_backward_reference
    dropout: Kernel = activation.dropout_reference
    cosines: Kernel = cosine.cosines_reference
    cosines_backward: Kernel = cosine.cosines_backward_reference
    softmax: Kernel = activation.softmax_reference
    attend: Kernel = attention.attend_reference
    attend_int16: Kernel = attention.attend_reference
    attend_backward: Kernel = attention.attend_backward_reference
    scan_backward: Kernel = scan.scan_backward_reference
    scan: Kernel = scan.scan_reference
    fill_cache: Kernel = kv_cache.fill_cache_reference
    attend_cached: Kernel = kv_cache.attend_cached_reference
    advance_state: Kernel = kv_cache.advance_state_reference
    draw: Kernel = drawing.draw_reference
    sum_by_slot: Kernel = mixing.sum_by_slot_reference
    mix_neighbours: Kernel = mixing.mix_neighbours_reference
    lagged_products: Kernel = mixing.lagged_products_reference
    sum_of_squares: Kernel = adamw.sum_of_squares_reference
    adamw: Kernel = adamw.adamw_reference

    def pack(self, b_KN: np.ndarray, precision: str) -> PackedMatrix:
        if precision not in self.packers:
            raise UsageError(f"unknown precision {precision!r}; choose from {', '.join(self.packers)}")
        return self.packers[precision](b_KN)

    def multiply(self, a_MK: np.ndarray, b_KN: np.ndarray, precision: str) -> np.ndarray:
        """A product whose operands are used once, as in training. Either may be a transposed view."""
        if precision == "int8":
            return self.multiply_int8(a_MK, b_KN)
        if precision == "fp32" and is_transposed(a_MK):
            check_depth(a_MK, b_KN.shape)
            return self.multiply_transposed(a_MK.T, np.ascontiguousarray(b_KN))
        return self.pack(b_KN, precision).multiply(a_MK)


NUMPY = Backend(
    name="numpy",
    packers={
        "fp32": ReferenceMatrix,
        "bf16": partial(RoundedMatrix, pack=ReferenceMatrix),
        "int8": ReferenceInt8Matrix,
    },
)
NUMBA = replace(
    NUMPY,
    name=f"numba-{INSTRUCTION_SET}",
    packers={"fp32": PanelMatrix, "bf16": partial(RoundedMatrix, pack=PanelMatrix), "int8": PanelInt8Matrix},
    has_fast_int8=INT8_INSTRUCTION != "mul",
    multiply_int8=gemm_int8_training.multiply_int8,
    multiply_transposed=gemm_transposed.multiply_transposed,
    rms_norm=norm.rms_norm,
    rms_norm_backward=norm.rms_norm_backward,
    reglu=activation.reglu,
    reglu_backward=activation.reglu_backward,
    dropout=activation.dropout,
    cosines=cosine.cosines,
    cosines_backward=cosine.cosines_backward,
    softmax=activation.softmax,
    attend=attention.attend,
    attend_int16=attention_int16.attend_int16,
    attend_backward=attention.attend_backward,
    scan=scan.scan,
    scan_backward=scan.scan_backward,
    fill_cache=kv_cache.fill_cache,
    attend_cached=kv_cache.attend_cached,
    advance_state=kv_cache.advance_state,
    draw=drawing.draw,
    sum_by_slot=mixing.sum_by_slot,
    mix_neighbours=mixing.mix_neighbours,
    lagged_products=mixing.lagged_products,
    adamw=adamw.adamw,
    sum_of_squares=adamw.sum_of_squares,
)
AMX = replace(
    NUMBA,
    name="amx",
    packers={
        **NUMBA.packers,
        "bf16": AmxBf16Matrix,
        "int8": partial(PanelInt8Matrix, amx_rows=min(race.ROWS)),
    },
    training_precision="bf16",
)
# A run's state records the backend's name, which must not hang on a timing. So a race picks only the int8
# product, where the bits are the same.
RACED_AMX = replace(AMX, packers={**AMX.packers, "int8": race.pack_for_winner})

_chosen: Backend | None = None


def available() -> dict[str, Backend]:
    """The backends that can run here."""
    return ({"amx": AMX} if amx.status().usable else {}) | {"numba": NUMBA, "numpy": NUMPY}


def current() -> Backend:
    """The backend that AMXSMALL_BACKEND names, or else the fastest."""
    global _chosen
    if _chosen is None:
        name = os.environ.get("AMXSMALL_BACKEND")
        _chosen = _named(name) if name else RACED_AMX if amx.status().usable else NUMBA
    return _chosen


def for_array(x: np.ndarray) -> Backend:
    """Only the references can do float64, which gradient checks need."""
    return current() if x.dtype == np.float32 else NUMPY


@contextmanager
def using(name: str) -> Iterator[Backend]:
    """Force a backend, in every thread, for the length of a block."""
    global _chosen
    before, _chosen = _chosen, _named(name)
    try:
        yield _chosen
    finally:
        _chosen = before


def _named(name: str) -> Backend:
    for short_name, backend in available().items():
        if name in (short_name, backend.name):
            return backend
    reason = f" ({amx.status().reason})" if name == "amx" else ""
    raise UsageError(f"the backend {name!r} cannot run here{reason}; choose from {', '.join(available())}")
