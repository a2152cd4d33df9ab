"""The roofline as a picture: products under their roofs, and the bandwidths that the roofs slope by."""

from typing import Any

import numpy as np

from amxsmall.errors import import_extra
from amxsmall.lab.roofline import Roofline
from amxsmall.lab.roofline_rates import Product

WEIGHT_BYTES = {"fp32": 4, "bf16": 2, "int8": 1}


def new_figure() -> Any:
    return import_extra("matplotlib.figure", "plot").Figure(figsize=(11, 4.5), layout="constrained")


def draw(roofline: Roofline, figure: Any) -> None:
    rates, copies = figure.subplots(1, 2)
    speeds = [x.gigabytes_per_second for x in roofline.copies]
    intensities = np.geomspace(0.3, 1.5 * max(map(intensity, roofline.products)), 200)
    for way in dict.fromkeys((x.backend, x.precision) for x in roofline.products):
        found = [x for x in roofline.products if (x.backend, x.precision) == way]
        (dots,) = rates.loglog([*map(intensity, found)], [x.gflops for x in found], ".", label=" ".join(way))
        peak = max(x.gflops for x in found)
        for speed, style in (max(speeds), "-"), (speeds[-1], ":"):
            rates.plot(
                intensities, np.minimum(speed * intensities, peak), style, color=dots.get_color(), lw=1
            )
    rates.set(xlabel="operations per byte", ylabel="GFLOP/s")
    rates.set_title("Products, with roofs from cache (solid) and memory (dotted)")
    rates.legend()

    copies.semilogx([x.bytes for x in roofline.copies], speeds, "o-", base=2)
    copies.set(xlabel="bytes in use", ylabel="GB/s, read and written", title="Copies", ylim=(0, None))
    for name, size in roofline.cache_bytes.items():
        copies.axvline(size, color="grey", linestyle=":")
        copies.annotate(f" {name}", (size, 0.95), xycoords=("data", "axes fraction"))


def intensity(product: Product) -> float:
    """Operations for each byte of the operands and the result. Activations come and go as float32."""
    M, K, N = product.rows, product.depth, product.columns
    return 2 * M * K * N / (4 * M * (K + N) + WEIGHT_BYTES[product.precision] * K * N)
