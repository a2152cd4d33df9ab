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
from amxsmall.tasks import TASKS
from tests import tiny
from tests.fixtures import observing

FORMATS = {
    path.name: json.loads((path / "expected.json").read_bytes())
    for path in sorted(tiny.FIXTURES.glob("format-*"))
}
MODELS = [(version, name) for version, record in FORMATS.items() for name in record["models"]]
RUNS = [(version, name) for version, record in FORMATS.items() for name in observing.RUNS if name in record]
TOLERANCE = 1e-3  # Processors and backends add in different orders.
AS_LATER_RELEASE = """
import amxsmall
amxsmall.__version__ = "99.0"
from amxsmall.cli.main import main
raise SystemExit(main())
"""


@pytest.fixture(params=FORMATS)
def expected(request, tmp_path, monkeypatch):
    """Also makes a copy of the fixtures the current folder."""
    monkeypatch.chdir(shutil.copytree(tiny.FIXTURES / request.param, tmp_path / "copy"))
    return FORMATS[request.param]


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    return pytest.approx(value, abs=TOLERANCE) if isinstance(value, float) else value


def test_todays_format_and_every_task_have_fixtures():
    configs = [json.loads(file.read_bytes()) for file in tiny.FIXTURES.glob("format-*/*/config.json")]
    assert folder.FORMAT in {config["amxsmall_format"] for config in configs}
    assert TASKS.keys() <= {config["task"] for config in configs}


@pytest.mark.parametrize(("expected", "name"), MODELS, indirect=["expected"])
def test_a_model_predicts_what_it_did_on_every_backend(expected, name):
    recorded = expected["models"][name]
    for kernels in backend.available():
        with backend.using(kernels):
            assert observing.predictions(name, recorded["inputs"]) == approximately(recorded["predictions"])


@pytest.mark.parametrize(("expected", "name"), MODELS, indirect=["expected"])
def test_a_model_that_is_saved_again_is_whole(expected, name):
    folder.save(folder.load(name), "again")
    for file in folder.files(name):
        read = json.loads if file.suffix == ".json" else bytes
        assert read(Path("again", file.name).read_bytes()) == read(file.read_bytes())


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


@pytest.mark.parametrize(("expected", "name"), RUNS, indirect=["expected"])
def test_a_later_release_goes_on_from_a_runs_state(expected, monkeypatch, name):
    monkeypatch.chdir(name)
    monkeypatch.setenv("AMXSMALL_BACKEND", "numpy")
    observing.date_input()
    done = subprocess.run(
        [sys.executable, "-c", AS_LATER_RELEASE, *observing.RUNS[name], "--json"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3, done.stderr
    figures = json.loads(done.stdout)
    assert 0 < figures["resumed_rows"] < figures["rows"]
    assert figures["rows"] + figures["dropped"] == len(expected["run"]["rows"])
    assert observing.run_results(name) == approximately(expected[name])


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
