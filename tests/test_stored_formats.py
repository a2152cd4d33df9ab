"""What a release stored opens whole in every later one. If this fails, mend the code and not the fixture."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import amxsmall
from amxsmall.cli.main import main
from amxsmall.kernels import backend
from amxsmall.model import folder
from tests import tiny
from tests.fixtures import observing

FORMATS = sorted((Path(__file__).parent / "fixtures").glob("format-*"))
MODELS = ["classifier", "multi-label", "extractor", "answerer", "encoder", "dense", "experts"]
TOLERANCE = 1e-3  # Processors and backends add in different orders.
AS_LATER_RELEASE = """
import amxsmall
amxsmall.__version__ = "99.0"
from amxsmall.cli.main import main
raise SystemExit(main())
"""


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    """Also makes a copy of the fixtures the current folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return json.loads(Path("expected.json").read_bytes())


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    return pytest.approx(value, abs=TOLERANCE) if isinstance(value, float) else value


@pytest.mark.xfail(reason="format 2 has no fixtures yet", strict=True)
def test_the_format_that_is_written_today_has_fixtures():
    configs = (json.loads(file.read_bytes()) for path in FORMATS for file in path.glob("*/config.json"))
    assert folder.FORMAT in {config["amxsmall_format"] for config in configs}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_what_it_did_on_every_backend(expected, name):
    recorded = expected["models"][name]
    for kernels in backend.available():
        with backend.using(kernels):
            assert observing.predictions(name, recorded["inputs"]) == approximately(recorded["predictions"])


def test_the_classifiers_record_has_rows_on_both_sides_of_the_cascade(expected):
    recorded = expected["models"]["classifier"]["predictions"]
    pairs = zip(recorded["with_cascade"], recorded["without_cascade"], strict=True)
    assert {one == approximately(other) for one, other in pairs} == {True, False}


def test_training_starts_from_the_encoder(expected):
    model = amxsmall.Extractor(start="encoder", epochs=5, learning_rate=0.01).fit(tiny.TEXTS, tiny.SPANS)
    assert model.score(tiny.TEXTS, tiny.SPANS) > 0.5


@pytest.mark.parametrize("words", [observing.PRETRAIN, observing.POSTTRAIN], ids=lambda words: words[0])
def test_a_training_goes_on_from_its_checkpoint(expected, monkeypatch, words):
    monkeypatch.chdir(words[0])
    before = observing.training_log()
    with backend.using("numba"):  # AMX would train in bf16.
        assert main(words) == 0
    # The entries hold times, which a training that started again would not repeat.
    assert observing.training_log()[:2] == before
    assert observing.losses() == approximately(expected[words[0]])
    assert isinstance(amxsmall.load("model"), amxsmall.Generator)


def test_a_later_release_goes_on_from_a_runs_state(expected, monkeypatch):
    monkeypatch.chdir("run")
    monkeypatch.setenv("AMXSMALL_BACKEND", "numpy")
    observing.date_input()
    done = subprocess.run(
        [sys.executable, "-c", AS_LATER_RELEASE, *observing.RUN, "--json"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3, done.stderr
    figures = json.loads(done.stdout)
    assert 0 < figures["resumed_rows"] < figures["rows"] == len(expected["run"]["rows"])
    assert observing.run_results() == approximately(expected["run"])


@pytest.fixture
def newer(tmp_path, monkeypatch):
    """A later format is sure to keep one thing only: its number, in config.json."""
    monkeypatch.chdir(tmp_path)
    Path("newer").mkdir()
    Path("newer/config.json").write_text(json.dumps({"amxsmall_format": folder.FORMAT + 1, "parts": []}))
    shutil.copy(tiny.TICKETS, "rows.jsonl")
    return rf"newer: .*format {folder.FORMAT + 1}\b.*Upgrade amxsmall"


def test_load_refuses_a_newer_format(newer):
    with pytest.raises(amxsmall.AmxsmallError, match=newer):
        amxsmall.load("newer")


@pytest.mark.parametrize(
    "words",
    [
        "info newer",
        "eval newer rows.jsonl",
        "run newer rows.jsonl -o out.jsonl",
        "generate newer Hello",
        "train rows.jsonl --label label --from newer -o out",
    ],
)
def test_a_command_refuses_a_newer_format(newer, capsys, words):
    assert main(words.split()) == 1
    assert re.search(newer, capsys.readouterr().err.splitlines()[-1])
    assert sorted(path.name for path in Path().iterdir()) == ["newer", "rows.jsonl"]
