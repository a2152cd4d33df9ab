"""Each script shows what its chapter says. Rounding acts like a new seed, so the margins are wide."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from amxsmall.lab.diagnostics.branches import SILENT

FOLDER = Path(__file__).parents[2] / "examples" / "failures"
CHAPTER = Path(__file__).parents[2] / "docs/guide/8-failures.md"


@pytest.fixture
def run(tmp_path):
    def run(script):
        """The rows of its table by name, and its verdict."""
        output = subprocess.check_output([sys.executable, FOLDER / script], cwd=tmp_path, text=True)
        assert list(tmp_path.iterdir()) == []
        _, *lines, _, verdict = output.splitlines()
        rows = (re.split(r" {2,}", line) for line in lines)
        table = {name: [*map(number_or_word, cells)] for name, *cells in rows}
        compare_with_the_chapter(script, table)
        return table, verdict.partition(":")[0]

    return run


def compare_with_the_chapter(script, table):
    """The chapter gives three seeds for the failure and for its control. This run is like a fourth."""
    block = re.search(rf"^\| \[{script}.*\n((?:\| \|.*\n)+)", CHAPTER.read_text(encoding="utf-8"), re.M)[1]
    for line in block.splitlines():
        name, *cells = (cell.strip() for cell in line.split("|")[2:5])
        for cell, printed in zip(cells, table[name][-2:], strict=True):
            found = re.findall(r"(-?[\d.]+)(%?)", cell.replace("none", "0"))
            seeds = [float(number) / (100 if percent else 1) for number, percent in found]
            margin = max(2 * (max(seeds) - min(seeds)), 0.15 * abs(seeds[0]), 0.05)
            assert min(seeds) - margin <= printed <= max(seeds) + margin, line


def number_or_word(cell):
    return float(cell) if re.fullmatch(r"-?\d+\.\d+", cell) else cell


def test_too_many_experts_fall_silent_behind_an_ordinary_loss(run):
    table, verdict = run("collapsed_experts.py")
    many, few = table["experts' share of the stream"]
    assert many <= SILENT < few  # By the seed, the few may have as little as half a percent.
    many, few = table["held-out loss"]
    assert many == pytest.approx(few, abs=0.25) and many < 2.4
    assert abs(table["cost of reassigning them"][0]) < 0.002
    assert verdict == "Reproduced"


def test_experts_of_zeros_change_the_output_and_twins_do_not(run):
    table, verdict = run("zero_insertion.py")
    for row in "blocks with an empty expert", "tokens whose logits changed", "largest change in a logit":
        before, zeros, twins = table[row]
        assert before == twins == 0 and zeros > 0.05
    assert verdict == "Reproduced"


def test_the_routing_statistic_matters_far_less_than_published(run):
    table, verdict = run("routing_statistic.py")
    prefix, window = table["held-out loss"]
    assert prefix == pytest.approx(window, abs=0.39 / 2)
    assert (verdict == "Reproduced") == (prefix - window > 0.1)
    assert min(table["cost of swapping an expert"]) > 0.03 > max(table["cost of permuting the blocks"])


def test_rows_that_are_never_drawn_win_unless_the_proposal_has_a_floor(run):
    table, verdict = run("untrained_rows.py")
    bare, floored = table["places that a rare row wins"]
    assert bare > 0.01 and floored < 0.005
    bare, floored = table["logit of a rare row"]
    assert abs(bare) < 0.5 and floored < -2
    assert table["logit of a trained, wrong row"][0] < -1
    bare, floored = table["training loss"]
    assert bare == pytest.approx(floored, abs=0.3)
    assert verdict == "Reproduced"
