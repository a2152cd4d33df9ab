import json
import shutil
from pathlib import Path

import pytest

from amxsmall.cli.main import main
from amxsmall.lab.diagnostics.sample import PROSE
from tests.recipes.pretraining import MODEL, REST


@pytest.fixture
def command(capsys):
    def run(*words, status=0):
        assert main([*words, "--json"]) == status
        out, err = capsys.readouterr()
        return (json.loads(out) if out else None), err

    return run


@pytest.fixture
def pretrain(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PROSE, "prose.jsonl")

    def run(*words, recipe=MODEL + REST, output="model", status=0):
        Path("recipe.toml").write_text(recipe)
        return command("pretrain", "recipe.toml", "-o", output, *words, status=status)

    return run
