"""The recipes of the starting points and of `qa`, whose real data is not in the repository."""

import gzip
import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import amxsmall
from amxsmall.cli.main import main
from amxsmall.recipes.distil_recipe import DistilRecipe, Method
from amxsmall.recipes.recipe import read_recipe
from tests import facts

RECIPES = Path(__file__).parents[2] / "examples" / "recipes"


@pytest.mark.parametrize(
    ("model", "recipes"), [("base", ["base", "base-more"]), ("multilingual", ["multilingual"])]
)
def test_a_starting_point_records_the_teachers_sources_and_methods_of_its_recipes(model, recipes):
    config = json.loads((Path(amxsmall.__file__).parent / "shipped" / model / "config.json").read_bytes())
    for name, stage in zip(recipes, [*config.get("earlier_stages", ()), config], strict=True):
        recipe, recorded = read_recipe(RECIPES / f"{name}.toml", DistilRecipe), stage["recipe"]
        assert recipe.teacher.model == recorded["teacher"]["model"]
        assert [(x.path, x.passages) for x in recipe.source] == [
            (x["path"], x["passages"]) for x in recorded["source"]
        ]
        assert recipe.method == Method(**recorded.get("method", {}))


def test_the_recipe_of_qa_trains_both_stages_on_made_up_rows(tmp_path, monkeypatch):
    for seed, name in enumerate(["train", "train_roundtrip"]):
        rows = facts.rows(30, seed)
        for context in [row["context"] for row in rows]:  # As in SQuAD, a passage has several questions.
            _, thing, _, number = context.partition(".")[0].split()
            rows.append({"context": context, "question": facts.question(thing), "answers": [number]})
        for row in rows:
            row["answers"] = [{"text": text, "start": row["context"].index(text)} for text in row["answers"]]
        (tmp_path / f"{name}.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))

    def run_here(command, check):
        assert main(command[command.index("train") :]) == 0

    train_qa = runpy.run_path(str(RECIPES / "qa.py"))["main"]
    train_qa.__globals__.update(WHOLE_ROWS=30, MISMATCHED_ROWS=10)
    monkeypatch.setattr(subprocess, "run", run_here)
    monkeypatch.setattr(sys, "argv", ["qa.py", str(tmp_path), str(tmp_path / "work")])
    train_qa()

    short = [json.loads(line) for line in (tmp_path / "work/short.jsonl").read_bytes().splitlines()]
    assert {row["context"].count(".") for row in short} == {2}
    answers = [(row["context"], answer) for row in short for answer in row["answers"]]
    assert answers and all(context.startswith(one["text"], one["start"]) for context, one in answers)
    model = amxsmall.load(tmp_path / "work/qa")
    assert (model.task, model.start, model.epochs) == ("answering", None, 1)
