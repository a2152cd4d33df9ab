"""Draw the rows that bench/quality_speed.py wrote: score against speed, a panel for each set.

python bench/quality_plot.py compared.jsonl docs/quality.png
"""

import argparse
import math
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from quality_tables import OURS, OURS_WITH, Systems, described, read_results, speed

COLUMNS = 3
# A marker, a colour and a size for each family, whose members a line joins. The first member is filled.
FAMILIES = {
    ("*", "#d1495b", 17): (OURS, OURS_WITH["no_cascade"], OURS_WITH["effort_low"]),
    ("s", "#30638e", 8): ("MiniLM, fine-tuned", "MiniLM, frozen"),
    ("P", "#7b4fa3", 9): ("model2vec",),
    ("o", "#555555", 8): ("TF-IDF", "TF-IDF, words only"),
    ("^", "#d98e04", 9): ("fastText", "fastText, words only"),
    ("D", "#00798c", 7): ("CRF",),
}
FILLS = ("full", "none", "left")


def draw(axes: Axes, name: str, systems: Systems) -> dict[str, Any]:
    """Returns each system's mark, for the legend."""
    marks = {}
    for (marker, colour, size), family in FAMILIES.items():
        points = {x: (systems[x]["words_per_second"], systems[x]["score"]) for x in family if x in systems}
        axes.plot(*zip(*sorted(points.values()), strict=True), color=colour, linewidth=1, alpha=0.4)
        for system, point in points.items():
            fill = FILLS[family.index(system)]
            marks[system] = axes.plot(*point, marker, color=colour, markersize=size, fillstyle=fill)[0]
    axes.set_title(f"{name}\n{described(name)}", fontsize=11)
    axes.set_xscale("log")
    axes.xaxis.set(major_locator=LogLocator(numticks=9), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: speed(x)))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.tick_params(labelbottom=True)
    axes.margins(0.08, 0.14)
    axes.grid(alpha=0.25)
    return marks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("compared", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    results = read_results(args.compared)
    lines = math.ceil((len(results) + 1) / COLUMNS)  # The legend takes the last place.
    figure = Figure(figsize=(3.4 * COLUMNS, 2.7 * lines + 0.3), layout="constrained")
    panels = figure.subplots(lines, COLUMNS, sharex=True, squeeze=False).ravel()
    marks: dict[str, Any] = {}
    for axes, (name, systems) in zip(panels, results.items(), strict=False):
        marks |= draw(axes, name, systems)
    for axes in panels[len(results) :]:
        axes.set_axis_off()
    shown = [system for family in FAMILIES.values() for system in family if system in marks]
    panels[-1].legend([marks[system] for system in shown], shown, loc="center", frameon=False)
    figure.supxlabel("Words a second on one core. Up and to the right is better.", fontsize=11)
    figure.savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
