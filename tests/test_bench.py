"""The scripts of bench/ still fit the package. Nothing here needs public data, or judges a time."""

import json
import os
import re
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

from amxsmall.kernels import amx_detection
from tests import tiny

ROOT = Path(__file__).parents[1]
BENCH = ROOT / "bench"
FIXTURE = tiny.FIXTURES / "format-2" / "classifier"

# A command, the constants that make it brief, and a pattern for the end of what it prints.
TOY_RUNS = [
    ("gemm --tokens 8 --turns 1", {}, r"paper +8 x 640 x +256"),
    (
        "generation --preset small --choices sampled",
        {"TURNS": 2, "STEPS": 1},
        r"int8 \| 64 \| \d+ \| sampled",
    ),
    (
        "speed {data} --presets small --rows short --rounds 1 --only run train threads",
        {"RUN_OPERATIONS": 5e8, "TRAIN_OPERATIONS": 3e9},
        "on two threads",
    ),
    pytest.param(
        "amx_bound --turns 1",
        {"CASES": [("small", 1, 16)]},
        r"1 x 16 \|.* \| 482 \| 1,\d+ \|",  # 16 cycles for each 16 x 16 x 64 of the padded weights.
        marks=pytest.mark.skipif(not amx_detection.LIBRARY_PATH.exists(), reason="it builds the AMX library"),
    ),
    ("speed_length {data} --most-tokens 1000", {}, r"^ +1,000 "),
    (
        "profile_kernels {data} --presets small --rows short --rounds 1 --batch-tokens 64",
        {"ROUND_OPERATIONS": 5e8},
        "64: 1.00",
    ),
    (
        "quality {data} {data}/results.jsonl --sets banking77 wnut17 --seeds 1 --scores-only --from {start}",
        {},
        '"set": "wnut17"',
    ),
    (
        "quality {data} {data}/r.jsonl --sets cebab_stars sib200_topic --seeds 1 --from {start}",
        {"ROUNDS": 1},
        r'"keeping_0.5_speed_up": \d.*\n.*"score_fr": \d',
    ),
    (
        "quality {data} {data}/results.jsonl --sets stsb_multi sib200_topic --label-names --from {start}",
        {},
        r'"score_fr": -?\d.*\n.*"score_fr": \d',
    ),
    (
        "efforts {data} {classifier} --only efforts explain --rounds 1",
        {},
        r"^\| high .*\n(.*\n){2}without random",
    ),
    (
        "novelty {data} --draws 1 --cases banking77:4 --from {start}",
        {},
        r"^\| 4 of banking77 \| default \| \d",
    ),
    (
        "suspects {data} --draws 1 --sets banking77 cebab_stars --from {start}",
        {},
        r"^\| cebab_stars \| 120 \| \d",
    ),
    ("efforts {data} {classifier}/../scorer --set cebab_stars --only explain", {}, r"random words: moves \d"),
    ("language {data} --no-cld2 --rounds 1", {}, r"^\| paragraphs \| \d+ \| amxsmall"),
    (
        "updating {data} {data}/models --sets banking77 --draws 1 --from {start}",
        {"ROWS": 4, "IN_A_ROW": 2},
        r"^\| banking77 \| 2 in a row \| \d",
    ),
    ("active_learning {data} --sizes 20 30 --epochs 1 --from {start}", {}, r"^\| 30 \|"),
]


@pytest.fixture
def data(tmp_path):
    """The bundled tickets, under the names of the public sets."""
    for name in "classify/banking77", "classify/newsgroups20", "classify/langid_lingua", "extract/wnut17":
        answer = "label" if name.startswith("classify") else "spans"
        lines = [json.dumps({"text": row["text"], answer: row[answer]}) + "\n" for row in tiny.ROWS[:120]]
        (tmp_path / name).mkdir(parents=True)
        for split in "train", "dev", "test":
            (tmp_path / name / f"{split}.jsonl").write_text("".join(lines))
    (tmp_path / "classify/clinc150").mkdir()
    (tmp_path / "classify/clinc150/oos_test.csv").write_text("text,label\nis it raining,oos\nsing,oos\n")
    for name in "classify/sib200_topic", "score/cebab_stars", "similarity/stsb_multi":
        rows = [
            {"text": text, "text_pair": tiny.TEXTS[n - 1], "language": ("en", "fr")[n % 2]}
            | ({"label": tiny.LABELS[n]} if name.startswith("classify") else {"score": len(text)})
            for n, text in enumerate(tiny.TEXTS)
        ]
        (tmp_path / name).mkdir(parents=True)
        for split in "train", "test":
            (tmp_path / name / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path


@pytest.mark.parametrize(
    ("command", "constants", "ending"),
    TOY_RUNS,
    ids=[getattr(x, "values", x)[0].split()[0] for x in TOY_RUNS],
)
def test_a_script_runs_to_its_end(command, constants, ending, data, tiny_start, monkeypatch, capsys, caplog):
    arguments = [word.format(data=data, start=tiny_start, classifier=FIXTURE) for word in command.split()]
    monkeypatch.setattr(sys, "argv", arguments)
    monkeypatch.syspath_prepend(BENCH)
    caplog.set_level("ERROR", "amxsmall")  # It restores the level, which a script may change.
    with patch.dict(os.environ):
        script = import_module(arguments[0])
    monkeypatch.setattr("timing.YARDSTICK", (256, 256, 256))
    for name, value in constants.items():
        monkeypatch.setattr(script, name, value)
    script.main()
    assert re.search(ending, capsys.readouterr().out, re.M)


@pytest.fixture
def script(monkeypatch, capsys, caplog):
    """Runs a command of bench/, and returns what it printed."""
    monkeypatch.syspath_prepend(BENCH)
    caplog.set_level("ERROR", "amxsmall")

    def run(command):
        monkeypatch.setattr(sys, "argv", command.split())
        with patch.dict(os.environ):
            import_module(sys.argv[0]).main()
        return capsys.readouterr().out

    return run


def test_peers_are_compared_through_a_work_folder(script, data, tiny_start):
    pytest.importorskip("sklearn")
    pytest.importorskip("matplotlib")
    work, compared, chosen = data / "work", data / "compared.jsonl", "--sets banking77"
    for command in (
        f"quality {data} {data}/results.jsonl --work {work} {chosen} --seeds 2 --from {tiny_start}",
        f"quality_peers {data} {work} {chosen} --peers tfidf-words crf",
    ):
        script(command)
        written = {path: path.stat().st_mtime_ns for path in work.glob("*/*/*") if path.stem != "figures"}
        script(command)
        assert written and written == {path: path.stat().st_mtime_ns for path in written}
    script(f"quality_speed {data} {work} {compared} {chosen} --rounds 1")
    rows = {row["system"]: row for row in map(json.loads, compared.read_text().splitlines())}
    ours, peer = rows["amxsmall"], rows["TF-IDF, words only"]
    assert len(rows) == 4 and len(ours["speed_of_seeds"]) == 2
    assert peer["settings"] == max(peer["trials"], key=lambda trial: trial["score"])["settings"]

    ours |= {"score": 0.9, "words_per_second": 431_000, "skipped_network": 0.84}
    peer |= {"score": 0.925, "words_per_second": 1_290_000}
    compared.write_text(f"{json.dumps(ours)}\n{json.dumps(peer)}\n")
    assert "| TF-IDF, words only (+0.025, 3x) |" in script(f"quality_tables {compared}")
    assert "| 0.900 at 430k | 84% |" in script(f"quality_tables {compared} --readme")
    script(f"quality_plot {compared} {data}/quality.png")
    assert (data / "quality.png").read_bytes().startswith(b"\x89PNG")


def test_the_documented_commands_have_their_scripts_and_flags():
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    commands = re.findall(r"python bench/(\w+\.py)([^`\n]*)", page)
    assert commands
    for script, arguments in commands:
        source = (BENCH / script).read_text(encoding="utf-8")
        if "setup.parser(" in source:
            source += (BENCH / "speed_setup.py").read_text(encoding="utf-8")
        if "add_set_arguments(" in source:
            source += (BENCH / "sets.py").read_text(encoding="utf-8")
        for flag in re.findall(r"--[\w-]+", arguments):
            assert f'"{flag}"' in source, (script, flag)


@pytest.mark.parametrize(("page", "flag"), [("README.md", "--readme"), ("docs/benchmarks.md", "")])
def test_the_tables_of_peers_are_those_of_the_recorded_run(page, flag, script):
    text = (ROOT / page).read_text(encoding="utf-8")
    for part in script(f"quality_tables {BENCH / 'compared.jsonl'} {flag}").strip().split("\n\n"):
        assert f"\n{part}\n\n" in text
