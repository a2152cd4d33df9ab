"""Each script of the reading guide makes its point, and prints what its chapter quotes."""

import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from amxsmall.kernels import amx
from tests.docs.following import NUMBER, ROOT, blocks, differences, follow, within

SCRIPTS = {int(path.name[0]): path for path in ROOT.glob("examples/guide/*.py")}
SCRIPTS |= {9: ROOT / "examples/tokenformer.py", 10: ROOT / "examples/cascade_classifier.py"}
# Processors round differently. The last two chapters also depend on the weights of `base`.
CLOSE = {
    1: within(),
    2: within(relative=0.5),  # Errors are printed to one digit.
    3: within(),
    4: within(absolute=2e-6, relative=0.35),
    5: within(absolute=0.03),
    6: within(relative=0.1),
    7: within(whole=20),  # Percentages of 30 rows.
    9: within(absolute=0.15, relative=0.6, whole=6),
    10: within(absolute=0.2, relative=0.3),
}


@cache
def printed(chapter):
    with TemporaryDirectory() as folder:
        output = subprocess.check_output([sys.executable, SCRIPTS[chapter]], cwd=folder, text=True)
        assert list(Path(folder).iterdir()) == []
    return output


def rows(chapter, label):
    """The numbers in each line that starts with the label."""
    lines = re.findall(rf"^ *{label}[ :](.*)", printed(chapter), re.M)
    return [[float(number) for number in re.findall(NUMBER, line)] for line in lines]


def page_of(chapter):
    (page,) = ROOT.glob(f"docs/guide/{chapter}-*.md")
    return page


@pytest.mark.parametrize("chapter", sorted(SCRIPTS))
def test_the_chapter_quotes_the_numbers_of_its_script(chapter):
    _, quoted = blocks(page_of(chapter), "output")[-1]
    assert differences(quoted, printed(chapter), CLOSE[chapter]) == []


def test_the_chapter_on_tasks_quotes_its_own_code():
    *pairs, _ = follow(page_of(10))  # The last output is the script's.
    assert pairs and [line for pair in pairs for line in differences(*pair, within(absolute=0.1))] == []


def test_the_cascade_skips_some_rows_and_keeps_the_gain_of_the_network():
    ((alone, _),), ((cascade, sent),), ((both, _),) = (
        rows(10, way) for way in ("first tier alone", "cascade", "both tiers")
    )
    assert 0 < sent < 1 and alone < both and cascade >= both - 0.05


def test_only_the_topological_order_gives_the_slope():
    assert rows(1, "by hand: loss, h, g") == [[4]]
    assert rows(1, "by hand: loss, g, h") == rows(1, "the engine") == rows(1, "finite differences") == [[16]]


def test_each_product_is_as_exact_as_its_precision():
    ranges = {"three loops": (0, 1e-6), "numba fp32": (0, 1e-6)}
    ranges |= {"imitated bf16": (1e-3, 4e-3), "numba int8": (5e-3, 3e-2)}
    if amx.status().usable:
        ranges |= {"amx bf16": ranges["imitated bf16"], "amx int8": ranges["numba int8"]}
    for way, (least, most) in ranges.items():
        ((error, _),) = rows(2, way)
        assert least <= error <= most, way


def test_a_block_gives_few_experts_many_rows():
    _, by_token = rows(3, "1")
    _, (experts_read, rows_for_each) = rows(3, "256")
    assert by_token == [128, 32]
    assert experts_read <= 16 and rows_for_each >= 256


def test_a_window_ends_and_a_recurrence_fades():
    (distances,) = rows(4, "distance")
    for layers, reach in {"swa": 7, "swa, swa": 14, "lin": 240}.items():
        (moved,) = rows(4, layers)
        assert [change > 0 for change in moved] == [0 <= distance <= reach for distance in distances]
    (fading,) = rows(4, "lin")
    assert fading[-1] < fading[2] / 10
    assert rows(4, "largest gap")[0][0] < 1e-4


def test_the_router_follows_the_topic_one_block_late():
    teams = [line.split() for line in re.findall(r"^experts(.*)", printed(5), re.M)]
    assert teams[0][0] == teams[1][0]
    assert len({team[block] for team in teams for block in (3, 7)}) == 4
    for team, errors in zip(teams, rows(5, "error"), strict=True):
        assert team[4] == team[3] != team[5]
        assert [block for block, error in enumerate(errors) if error > 0.2] == [0, 4]


def test_only_the_corrected_softmax_learns_the_frequencies():
    (truth,), (corrected,), (uncorrected,) = (rows(6, x) for x in ("the truth", "corrected", "uncorrected"))
    assert corrected[:3] == pytest.approx(truth[:3], rel=0.2)
    assert corrected[-1] < truth[-1] + 0.05
    assert uncorrected[0] < truth[0] / 5 and uncorrected[3] > truth[3] * 3


def test_one_round_ends_the_loops_and_the_next_the_false_answers():
    """Whether it also copies the right colour is luck: by the seed, 0% to 100% of its answers do."""
    ((stops, loops, _, _),) = rows(7, "pretrained")
    assert stops <= 10 and loops >= 90
    ((stops, loops, _, false_answers),) = rows(7, "answers")
    assert stops >= 90 and loops == 0 and false_answers == 100
    assert re.search(r"The van is wet\. +'(red|blue|green|black|white|brown)'", printed(7))
    ((_, loops, _, false_answers),) = rows(7, "abstention")
    assert loops == 0 and false_answers <= 20
