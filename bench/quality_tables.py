"""Print the rows that bench/quality_speed.py wrote as Markdown, for docs/benchmarks.md or for the README.

python bench/quality_tables.py compared.jsonl [--readme]
"""

import argparse
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from peers import PEERS
from sets import EXTRACTION, SCORING, SETS

OURS = "amxsmall"
OURS_WITH = {"no_cascade": "amxsmall, no cascade", "effort_low": "amxsmall, effort low"}
PEER_TITLES = [entry.title for entry in PEERS.values()]
README_PEERS = {
    "TF-IDF, or a CRF": ("TF-IDF", "CRF"),
    "fastText": ("fastText",),
    "model2vec": ("model2vec",),
    "MiniLM, frozen": ("MiniLM, frozen",),
    "MiniLM, fine-tuned": ("MiniLM, fine-tuned",),
}

Row = dict[str, Any]
Systems = dict[str, Row]
Results = dict[str, Systems]  # By set.


def read_results(path: Path) -> Results:
    results: Results = {}
    for row in map(json.loads, path.read_text().splitlines()):
        results.setdefault(row["set"], {})[row["system"]] = row
    return {
        name: results[name] for name in sorted(results, key=lambda x: (list(SETS).index(whole_set(x)), x))
    }


def whole_set(name: str) -> str:
    """Without the ending that --per-label adds."""
    return name.partition("-")[0]


def described(name: str) -> str:
    whole = whole_set(name)
    metric = "span F1" if whole in EXTRACTION else "Pearson's r" if whole in SCORING else "accuracy"
    return f"{SETS[whole]}, {metric}"


def two_figures(number: float) -> float:
    """That is as well as a speed repeats."""
    return float(f"{number:.2g}")


def speed(words_per_second: float) -> str:
    rounded = two_figures(words_per_second)
    unit, letter = (1e6, "M") if rounded >= 1e6 else (1e3, "k") if rounded >= 1e3 else (1, "")
    return f"{rounded / unit:g}{letter}"


def first_tier_share(ours: Row) -> str:
    return f"{ours['skipped_network']:.0%}" if ours.get("skipped_network") else ""


def shown_score(row: Row, systems: Systems) -> str:
    """In bold if no system's is higher."""
    text, best = (f"{x:.3f}" for x in (row["score"], max(other["score"] for other in systems.values())))
    return f"**{text}**" if text == best else text


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def by_system(results: Results, title: str, cell: Callable[[Row, Systems], str], systems: list[str]) -> str:
    rows = [[name, *(cell(x[name], x) if name in x else "" for x in results.values())] for name in systems]
    return table([title, *results], (row for row in rows if any(row[1:])))


def readme_table(results: Results) -> str:
    def cell(systems: Systems, *names: str) -> str:
        rows = [systems[name] for name in names if name in systems]
        return "".join(f"{shown_score(row, systems)} at {speed(row['words_per_second'])}" for row in rows)

    header = ["Score at words/s", OURS, "Rows its first tier answers", "No cascade", "First tier alone"]
    rows = [
        [
            f"{name}: {described(name)}",
            cell(systems, OURS),
            first_tier_share(systems[OURS]),
            *(cell(systems, title) for title in OURS_WITH.values()),
            *(cell(systems, *names) for names in README_PEERS.values()),
        ]
        for name, systems in results.items()
    ]
    return table([*header, *README_PEERS], rows)


def losses(results: Results) -> str:
    """Every peer that beats our defaults, and at what cost in the other figure."""
    rows = []
    for name, systems in results.items():
        ours = systems[OURS]
        better: list[str] = []
        faster: list[str] = []
        for peer in (systems[title] for title in PEER_TITLES if title in systems):
            gain, times = (
                round(peer["score"] - ours["score"], 3),
                peer["words_per_second"] / ours["words_per_second"],
            )
            pace = f"{two_figures(times):g}x" if times > 1 else f"1/{two_figures(1 / times):g}"
            text = f"{peer['system']} ({gain:+.3f}, {pace})"
            better += [text] * (gain > 0)
            faster += [text] * (times > 1)
        rows.append([name, "; ".join(better) or "none", "; ".join(faster) or "none"])
    return table(["Set", "Scores higher (its score less ours, its speed over ours)", "Runs faster"], rows)


def our_details(results: Results) -> str:
    def optional(row: Row, key: str, form: str) -> str:
        return format(row[key], form) if key in row else ""

    header = ["Set", "Scores of the seeds", "Their words/s", "Rows that the first tier answers", "fp32"]
    rows = [
        [
            name,
            f"{min(ours['seeds']):.3f} to {max(ours['seeds']):.3f}",
            f"{speed(min(ours['speed_of_seeds']))} to {speed(max(ours['speed_of_seeds']))}",
            first_tier_share(ours),
            optional(ours, "fp32", ".3f"),
            optional(ours, "calibration_error", ".3f"),
        ]
        for name, ours in ((name, systems[OURS]) for name, systems in results.items())
    ]
    return table([*header, "Calibration error"], rows)


def benchmark_parts(results: Results) -> Iterator[str]:
    def score_cell(row: Row, systems: Systems) -> str:
        is_quantised_peer = "fp32" in row and row["system"] != OURS
        return shown_score(row, systems) + (f" ({row['fp32']:.3f})" if is_quantised_peer else "")

    def speed_cell(row: Row, _: Systems) -> str:
        whole = row.get("words_per_second_from_strings")
        return speed(row["words_per_second"]) + (f" ({speed(whole)})" if whole else "")

    def trials_cell(row: Row, _: Systems) -> str:
        return f"{len(row['trials'])} of {len(row['trials']) + row['untried']}"

    def training_cell(row: Row, _: Systems) -> str:
        return f"{row['training_seconds']:,.0f}" if row["training_seconds"] >= 1 else "under 1"

    everyone = [OURS, *OURS_WITH.values(), *PEER_TITLES]
    yield by_system(results, "Test score (in fp32)", score_cell, everyone)
    yield by_system(results, "Words/s (from strings)", speed_cell, everyone)
    yield by_system(results, "Training, CPU seconds", training_cell, [OURS, *PEER_TITLES])
    yield by_system(results, "Settings tried", trials_cell, PEER_TITLES)
    rows = [row for systems in results.values() for row in systems.values()]
    versions = sorted({f"{name} {x}" for row in rows for name, x in row.get("versions", {}).items()})
    yield f"The peers ran on {', '.join(versions)}."
    yield "### Where a peer wins"
    yield losses(results)
    yield "### amxsmall in detail"
    yield our_details(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("compared", type=Path)
    parser.add_argument("--readme", action="store_true", help="the README's one table")
    args = parser.parse_args()
    results = read_results(args.compared)
    print(readme_table(results) if args.readme else "\n\n".join(benchmark_parts(results)))


if __name__ == "__main__":
    main()
