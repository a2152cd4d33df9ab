import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from amxsmall.model import folder
from amxsmall.model.config import PRESETS
from amxsmall.model.language import LanguageModel
from amxsmall.model.tensor_file import read_tensors
from amxsmall.recipes.pretrain import Pretraining, most_experts
from amxsmall.recipes.pretrain_recipe import PretrainRecipe
from amxsmall.recipes.recipe import read_recipe
from amxsmall.training.checkpoint import Checkpoint
from amxsmall.training.optimiser import AdamW
from tests.recipes.pretraining import MODEL, REST, log_of

RECIPES = Path(__file__).parents[2] / "examples" / "recipes"


def test_it_learns_within_its_budget_and_keeps_its_counts(pretrain):
    figures, messages = pretrain()
    log, model = log_of("model"), LanguageModel.load("model")
    assert [entry["step"] for entry in log] == [8, 16, 24, 30]
    assert (
        log[-1]["validation"]["prose.jsonl"] < log[0]["validation"]["prose.jsonl"] - 0.4 < np.log(300) - 0.4
    )
    assert 7680 - 100 < figures["tokens"] == model.history["tokens"] <= 7680
    assert model.history["source_tokens"]["add"] == pytest.approx(7680 / 6, abs=100)
    assert 0.8 * figures["tokens"] < model.token_counts.sum() < figures["tokens"]
    assert model.token_counts[ord("+")] == model.token_counts[model.tokenizer.start_id] == 0
    assert figures["first_block_share"] == pytest.approx(0.25, abs=0.03)
    assert "4 experts are more than" in messages


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize(("victim", "method", "calls"), [(AdamW, "step", 21), (Checkpoint, "save", 2)])
def test_a_killed_run_resumes_bit_for_bit(pretrain, monkeypatch, threads, victim, method, calls):
    pretrain("--threads", threads, output="unbroken")
    original, made = getattr(victim, method), []

    def counted(*arguments):
        made.append(1)
        if len(made) == calls:
            raise KeyboardInterrupt
        original(*arguments)

    monkeypatch.setattr(victim, method, counted)
    pretrain("--threads", threads, status=130)
    assert not Path("model").exists()
    pretrain("--threads", threads)
    assert len(made) == {"step": 21 + 14, "save": 2 + 3}[method]
    assert folder.fingerprint("model") == folder.fingerprint("unbroken")
    assert [x["training_loss"] for x in log_of("model")] == [x["training_loss"] for x in log_of("unbroken")]


def test_it_refuses_to_resume_under_other_data_or_settings(pretrain):
    pretrain()
    before = folder.fingerprint("model")
    for old, new, named in [
        ("0.02", "0.03", "training"),
        ("weight = 3", "weight = 4", "sources or weights"),
        ("7680", "9000", "budget"),
        ("block = 16", "block = 8", "model"),
    ]:
        assert named in pretrain(recipe=(MODEL + REST).replace(old, new), status=1)[1].splitlines()[-1]
    assert "other threads" in pretrain("--threads", "2", status=1)[1]
    with open("prose.jsonl", "a") as file:
        file.write('{"text": "One more."}\n')
    assert "other data" in pretrain(status=1)[1]
    assert folder.fingerprint("model") == before


def test_a_vocabulary_is_learnt_again_when_the_rows_are_read_another_way(pretrain):
    rows = [{"text": "ab ab", "context": "cd cd", "question": f"{n}?", "answers": ["cd"]} for n in range(9)]
    rows += [{"text": "ab ab", "context": "ef ef", "question": f"{n}?", "answers": []} for n in range(9)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def merges(way, work):
        phase = f'[[phase]]\nname = "one"\nsource = [{{ path = "rows.jsonl", {way} }}]'
        Path("recipe.toml").write_text(f"[budget]\ntokens = 1\n{phase}")
        job = Pretraining(read_recipe(Path("recipe.toml"), PretrainRecipe), Path(), Path(work))
        return tuple(job.model.tokenizer.merges)

    ways = ['use = "text"', 'use = "chat"', 'use = "chat", unanswerable = false']
    fresh = [merges(way, f"fresh-{number}") for number, way in enumerate(ways)]
    assert len(set(fresh)) == 3
    assert [merges(way, "reused") for way in ways] == fresh


def test_minutes_become_tokens_once(pretrain, monkeypatch):
    recipe = MODEL + REST.replace("tokens = 7680", "minutes = 0.002")
    first = pretrain(recipe=recipe)[0]
    (record,) = Path("model.work").glob("tokens-in-0.002-minutes-*.json")
    recorded = json.loads(record.read_text())
    assert first["tokens"] <= max(recorded, 256) < first["tokens"] + 256 + 100
    monkeypatch.setattr(Pretraining, "_tokens_per_second", pytest.fail)
    assert pretrain(recipe=recipe)[0]["tokens"] == first["tokens"]

    Path("model.work/checkpoint.safetensors").unlink()
    monkeypatch.setattr(Pretraining, "_tokens_per_second", lambda job: 5000)
    assert 512 - 100 < pretrain(recipe=recipe.replace("\nwidth = 16", "\nwidth = 32"))[0]["tokens"] <= 512
    assert len(list(Path("model.work").glob("tokens-in-*"))) == 2


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("negatives", "negativs", "unknown key training.negativs"),
        ("weight = 3", "wieght = 3", "unknown key phase[1].source[1].wieght"),
        ("weight = 3", "weight = 0", "phase[1].source[1].weight must be a number above 0"),
        ('[{ path = "prose.jsonl" }]', '[{ path = "gone.jsonl" }]', "gone.jsonl"),
        ('probe = "add"', 'probe = "sort"', "phase[1].source[2].probe must be one of"),
        ('probe = "add"', "weight = 2", "phase[1].source[2]: a source needs either path or probe"),
        ('probe = "add"', 'probe = "add", use = "cloze"', "phase[1].source[2]: text and use"),
        ("tokens = 7680", "tokens = 7680.5", "budget.tokens must be a whole number"),
        ("tokens = 7680", "tokens = 7680\nminutes = 1", "budget: give either"),
        ("chosen = 2", "chosen = 5", "model.experts: chosen"),
        ("chosen = 2", "chosen = 2, family = 2", "experts.family is for `amxsmall grow`"),
        ('"swa", ', '"rnn", ', "layers"),
        ("document_tokens = 64", "document_tokens = 999", "document_tokens"),
    ],
)
def test_a_slip_in_the_recipe_is_refused_by_name_before_any_work(pretrain, old, new, named):
    assert named in pretrain(recipe=(MODEL + REST).replace(old, new), status=1)[1]
    assert not Path("model.work").exists()


def test_the_budget_rule_gives_the_published_figure():
    published = replace(PRESETS["paper-moe"], width=384, mlp_width=4 * 112)
    assert most_experts(published, 2.07e9) == pytest.approx(128, abs=0.5)


@pytest.mark.parametrize("name", ["minute", "paper", "instruct-pretrain"])
def test_the_example_recipes_read(name):
    recipe = read_recipe(RECIPES / f"{name}.toml", PretrainRecipe)
    assert [phase.name for phase in recipe.phase] == ["foundation", "anneal"]


def test_a_grown_model_trains_on_with_its_parents_optimiser(pretrain, command):
    pretrain()
    figures = command("grow", "model", "-o", "grown")[0]
    assert (figures["experts"], figures["optimiser_state"]) == (8, True)
    parent, child = (LanguageModel.load(name) for name in ("model", "grown"))
    assert_array_equal(child.weights["layers.1.experts"], np.repeat(parent.weights["layers.1.experts"], 2, 0))
    twins = child.weights["layers.1.router"].reshape(16, 4, 2)
    assert_allclose(twins.mean(axis=2), parent.weights["layers.1.router"], atol=2e-3)
    assert (twins[..., 0] != twins[..., 1]).any()

    assert "leave [model] out" in pretrain("--from", "grown", output="more", status=2)[1]
    pretrain("--from", "grown", recipe=REST, output="more")
    assert read_tensors(Path("more.work/checkpoint.safetensors"))["age"] == 60
    assert log_of("more")[-1]["training_loss"] < log_of("model")[-1]["training_loss"]
    assert LanguageModel.load("more").token_counts.sum() > 1.9 * parent.token_counts.sum()


def test_growth_without_the_optimiser_says_so_and_a_dense_model_is_refused(pretrain, command):
    pretrain()
    pretrain(recipe="seed = 1\n" + MODEL + REST, output="other")
    shutil.copy("other.work/checkpoint.safetensors", "model.work")
    figures, messages = command("grow", "model", "-o", "grown")
    assert not figures["optimiser_state"]
    assert "no optimiser state" in messages
    assert "dense" in command("grow", "base", "-o", "no", status=2)[1]
    assert "of its own" in command("grow", "model", "-o", "model", status=2)[1]


def test_probe_and_info_on_the_result(pretrain, command):
    pretrain()
    figures, messages = command("probe", "model", "--per-task", "50")
    assert "lacked induct and shift." in messages
    assert [figures[name]["n"] for name in ("induct", "shift", "add")] == [50] * 3
    assert figures["repetition"]["n"] > 100
    assert "not a language model" in command("probe", "base", status=1)[1]

    info, weights = command("info", "model")[0], folder.load("model").weights
    assert info["readout_parameters"] == 300 * 16
    assert info["stored_parameters"] == sum(array.size for array in weights.values())
    assert info["active_parameters"] == info["stored_parameters"] - 2 * 3 * 8 * 16
