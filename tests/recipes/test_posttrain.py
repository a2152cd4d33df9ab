import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import amxsmall
from amxsmall.cli.main import main
from amxsmall.model import folder
from amxsmall.model.language import LanguageModel
from amxsmall.model.weights import initial_weights
from amxsmall.recipes.mix.weighted_source import is_held_out
from amxsmall.recipes.posttrain_recipe import PosttrainRecipe
from amxsmall.recipes.recipe import read_recipe
from amxsmall.tasks.generation.generator import attempts
from amxsmall.text.bpe_training import train_bpe
from amxsmall.training.optimiser import AdamW
from tests import tiny

RECIPE = """
evaluation = [{ name = "test", path = "test.jsonl", max_tokens = 8 }]
[training]
batch_tokens = 256
document_tokens = 64
negatives = 64
learning_rate = 0.02
embedding_rate = 0.1
checkpoint_steps = 20
[[round]]
name = "instructions"
tokens = 7680
min_token_count = 0
source = [{ path = "chat.jsonl", weight = 9 }, { path = "text.txt", use = "text" }]
[[round]]
name = "passages"
tokens = 15360
source = [{ path = "asked.jsonl", unanswerable = false }]
[[round]]
name = "abstention"
tokens = 15360
false_answers = 0.1
source = [{ path = "asked.jsonl" }]
[[round]]
name = "ban"
min_token_count = 32
"""
COLOURS = ["red", "blue", "green"]


def asked(numbers):
    """The answer is the passage's colour, if it has one."""
    words = [[*COLOURS, "big"][number % 4] for number in numbers]
    return [
        {"context": f"{number} is {word}", "question": "Colour?", "answers": [word] * (word in COLOURS)}
        for number, word in zip(numbers, words, strict=True)
    ]


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokenizer = train_bpe(["User: Colour?\n\nText: it is red blue green big\nAgent: hello"] * 2, 400)
    config = replace(
        tiny.CONFIG, vocabulary_size=tokenizer.vocabulary_size, causal=True, token_features=False
    )
    weights, counts = (
        initial_weights(config, np.random.default_rng(0)),
        np.ones(config.vocabulary_size, "i8"),
    )
    folder.save(LanguageModel(config, tokenizer, weights, counts).stored(), "start")
    write("chat.jsonl", [{"prompt": f"Greet {number}", "response": "hello"} for number in range(50)])
    write("asked.jsonl", asked(range(1000)))
    write("test.jsonl", asked(range(1000, 1040)))
    Path("text.txt").write_text("it is big\n" * 9)


@pytest.fixture
def posttrain(capsys):
    def run(*words, recipe=RECIPE, output="model", status=0):
        Path("recipe.toml").write_text(recipe)
        assert main(["posttrain", "start", "recipe.toml", "-o", output, *words]) == status
        return capsys.readouterr()

    return run


def test_each_round_adds_what_it_is_for(posttrain):
    rounds = json.loads(posttrain("--json").out)["rounds"]
    stops, passages, abstention, ban = (row["scores"]["test"] for row in rounds)
    assert (stops["stop_rate"], stops["answerable_exact_match"]) == (1, 0)
    assert (passages["answerable_exact_match"], passages["false_answers"]) == (1, 1)
    assert abstention["answerable_exact_match"] == ban["answerable_exact_match"] == 1
    assert abstention["false_answers"] < 0.5

    model = amxsmall.load("model")
    assert (model.model.chat, model.model.min_token_count) == (True, 32)
    assert model.generate("Colour?", "77 is blue") == "blue"
    held_out = [row for row in asked(range(1000)) if is_held_out(row["context"]) and not row["answers"]]
    answers = model.generate(["Colour?"] * len(held_out), [row["context"] for row in held_out])
    assert abs(sum(answer is not None for answer in answers) - 0.1 * len(held_out)) <= 1

    table = posttrain().out
    assert all(f"\n{row['name']} " in table for row in rounds)
    assert "(abstains)" in table


def test_a_killed_run_resumes_in_its_round_and_an_edit_repeats_only_what_follows(posttrain, monkeypatch):
    posttrain(output="unbroken")
    step, made = AdamW.step, []

    def counted(*arguments):
        made.append(1)
        if len(made) == 30 + 45:
            raise KeyboardInterrupt
        step(*arguments)

    monkeypatch.setattr(AdamW, "step", counted)
    posttrain(status=130)
    posttrain()
    assert len(made) == 75 + 20 + 60
    assert folder.fingerprint("model") == folder.fingerprint("unbroken")
    posttrain(recipe=RECIPE.replace("false_answers = 0.1", "learning_rate = 0.01"))
    assert len(made) == 155 + 60


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('{ path = "asked.jsonl" }', '{ path = "gone.jsonl" }', "gone.jsonl"),
        ('path = "test.jsonl"', 'path = "gone.jsonl"', "gone.jsonl"),
        ('{ path = "asked.jsonl" }', '{ path = "chat.jsonl" }', "round 'abstention': false_answers"),
        ('{ path = "asked.jsonl" }', '{ path = "text.txt" }', "text.txt:1: the row has no prompt"),
        ("max_tokens = 8 }", 'max_tokens = 8 }, { name = "test", path = "chat.jsonl" }', "the name 'test'"),
        ("tokens = 7680\n", "", "round[1]: source and tokens"),
        ("min_token_count = 32", "", "round[4]: a round needs"),
        ("false_answers = 0.1", "false_answers = 10", "round[3]: false_answers"),
    ],
)
def test_a_slip_in_any_round_is_refused_before_the_first(posttrain, old, new, named):
    assert named in posttrain(recipe=RECIPE.replace(old, new), status=1).err
    assert not list(Path().glob("model.work/round-*"))


def test_the_default_recipe_has_the_four_rounds():
    recipe = read_recipe(
        Path(__file__).parents[2] / "examples/recipes/instruct-posttrain.toml", PosttrainRecipe
    )
    assert [one.name for one in recipe.round] == ["instructions", "passages", "abstention", "vocabulary ban"]


def test_rows_without_an_answer_teach_abstention_even_without_false_answers(posttrain):
    rounds = json.loads(posttrain("--json", recipe=RECIPE.replace("false_answers = 0.1", "")).out)["rounds"]
    assert [row["scores"]["test"]["false_answers"] < 0.5 for row in rounds] == [False, False, True, True]
    models = sorted(Path("model.work").glob("round-*/model"))
    assert [LanguageModel.load(model).abstention_margin for model in models] == [None, None, 0, 0]

    before = folder.fingerprint("model")
    shutil.rmtree(models[1])
    posttrain(recipe=RECIPE.replace("false_answers = 0.1", ""))
    assert folder.fingerprint("model") == before


def test_the_starting_model_is_not_overwritten(posttrain):
    assert "of its own" in posttrain(output="start", status=2).err


def test_training_on_loops_makes_them_less_likely(posttrain):
    source = '[{ path = "chat.jsonl", use = "loops" }]'
    write("chat.jsonl", [{"prompt": f"Say {number}", "response": "it is big"} for number in range(400)])
    first_round = RECIPE.split("source =")[0].replace("checkpoint_steps = 20", "checkpoint_steps = 1")
    posttrain(recipe=f"{first_round}source = {source}")
    (log,) = Path().glob("model.work/round-1-*/log.jsonl")
    losses = [json.loads(line)["validation"]["chat.jsonl (loops)"] for line in log.read_text().splitlines()]
    assert 0 < losses[-1] < losses[0] / 2
    assert LanguageModel.load("model").token_counts.max() == 1


def test_calibration_rows_set_the_margin(posttrain):
    recipe = RECIPE.replace("false_answers = 0.1", 'false_answers = 0.7\ncalibration = "test.jsonl"')
    posttrain(recipe=recipe.replace("min_token_count = 32", "min_token_count = 0"))
    unanswerable = [row["context"] for row in asked(range(1000, 1040)) if not row["answers"]]
    model = amxsmall.load("model")
    answers = model.generate(["Colour?"] * 10, unanswerable)
    assert sum(answer is not None for answer in answers) == 7
    assert attempts(model, ["Colour?"] * 10, unanswerable)[1] == answers
