"""Distillation, from a teacher that is a small ONNX graph made here."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import amxsmall
from amxsmall.cli.main import main
from amxsmall.model import folder
from amxsmall.recipes.distillation.passages import draw_passages
from amxsmall.recipes.distillation.readings import read_once
from amxsmall.recipes.distillation.vocabulary import spelt_by
from amxsmall.tasks.embedding.sif import unit_rows
from amxsmall.teacher.encoder import Encoder
from amxsmall.training.optimiser import AdamW
from tests.hub_models import HubModel
from tests.tiny import LABELS, TEXTS

RECIPE = """
[teacher]
model = "teacher"
file = "model.onnx"
[training]
epochs = 3
batch_passages = 16
checkpoint_steps = 4
[[source]]
path = "rows.txt"
passages = 500
"""


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnx, *_ = map(pytest.importorskip, ("onnx", "onnxruntime", "tokenizers"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "teacher").mkdir()
    shutil.copy(folder.locate("base") / folder.TOKENIZER, "teacher")
    table = np.random.default_rng(0).standard_normal(
        (folder.load("base").config.vocabulary_size, 24), np.float32
    )
    make = onnx.helper
    graph = make.make_graph(
        [
            make.make_node("Gather", ["table", "input_ids"], ["rows"]),
            make.make_node("Tanh", ["rows"], ["states"]),
        ],
        "teacher",
        [make.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, ["B", "T"])],
        [make.make_tensor_value_info("states", onnx.TensorProto.FLOAT, ["B", "T", 24])],
        [onnx.numpy_helper.from_array(table, "table")],
    )
    onnx.save(
        make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 13)]), "teacher/model.onnx"
    )
    (tmp_path / "rows.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path


@pytest.mark.parametrize(("vocabulary", "least"), [("teacher", 0.85), ("bpe", 0.3)])
def test_the_student_comes_near_its_teacher_and_can_be_trained(place, capsys, vocabulary, least):
    (place / "recipe.toml").write_text(f'{RECIPE}[student]\nvocabulary = "{vocabulary}"')
    assert main(["distil", "recipe.toml", "-o", "student", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["token_cosine"] > least
    assert amxsmall.Classifier(start="student", epochs=1).fit(TEXTS, LABELS).score(TEXTS, LABELS) > 0.9


def test_an_interrupted_run_ends_as_an_unbroken_one(place, monkeypatch, capsys):
    assert main(["distil", "recipe.toml", "-o", "unbroken"]) == 0
    step, taken = AdamW.step, []

    def interrupted_once(optimiser, gradients):
        taken.append(optimiser.steps_done)
        if len(taken) == 11:
            raise KeyboardInterrupt
        step(optimiser, gradients)

    monkeypatch.setattr(AdamW, "step", interrupted_once)
    assert main(["distil", "recipe.toml", "-o", "broken"]) == 130
    assert not (place / "broken").exists()
    monkeypatch.setattr(Encoder, "read", None)  # The teacher must not be paid twice.
    assert main(["distil", "recipe.toml", "-o", "broken"]) == 0
    assert taken[10:12] == [10, 8]
    assert folder.fingerprint("broken") == folder.fingerprint("unbroken")

    (place / "recipe.toml").write_text(RECIPE.replace("epochs = 3", "epochs = 4"))
    assert main(["distil", "recipe.toml", "-o", "broken"]) == 1
    assert "other training" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs", "epocs", "unknown key training.epocs"),
        ("500", "0", "source[1].passages must be a whole number from 1 up"),
        ("500", '"many"', "must be a whole number"),
        ("500", '500\nstrip = "("', "not a regular expression"),
        ("500", "3", "at least 20"),
        ("rows.txt", "lost.txt", "lost.txt"),
        ("model.onnx", "lost.onnx", "has no lost.onnx"),
        ('model = "teacher"', "", "teacher.model is missing"),
        ("[training]", "[training", "recipe.toml"),
    ],
)
def test_a_slip_in_the_recipe_is_named(place, capsys, old, new, message):
    (place / "recipe.toml").write_text(RECIPE.replace(old, new))
    assert main(["distil", "recipe.toml", "-o", "student"]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_a_draw_ignores_order_and_repeats():
    drawn = draw_passages(TEXTS, 30, strip="", seed=1)
    assert len(set(drawn)) == 30
    assert (
        draw_passages(TEXTS[::-1] * 3, 30, strip="", seed=1)
        == drawn
        != draw_passages(TEXTS, 30, strip="", seed=2)
    )


def test_a_long_paragraph_in_another_alphabet_gives_its_sentences():
    sentences = [f"Это предложение номер {n} из длинного абзаца." for n in range(30)]
    assert set(draw_passages([" ".join(sentences)], 99, strip="", seed=0)) == set(sentences)


@pytest.mark.parametrize("work", ["out/student/work", "out/student", "out"])
def test_the_work_folder_must_lie_apart_from_the_model(place, capsys, work):
    assert main(["distil", "recipe.toml", "-o", "out/student", "--work", work]) == 2
    assert "must lie apart" in capsys.readouterr().err


def test_a_source_that_needs_a_flag_is_told_what_to_do_instead(place, capsys):
    (place / "rows.txt").write_text("Un café crème.", encoding="cp1252")
    assert main(["distil", "recipe.toml", "-o", "student"]) == 1
    assert "save it as UTF-8" in capsys.readouterr().err


ON_OUR_KERNELS = """
[teacher]
model = "hub"
[student]
vocabulary = "{vocabulary}"
vocabulary_size = {size}
[method]
middle_layer = 1
masked_share = 0.05
factorised_embeddings = true
keep_projection = true
[training]
epochs = 4
batch_passages = 16
[[source]]
path = "rows.txt"
passages = 500
"""


@pytest.mark.parametrize(
    ("family", "vocabulary", "size"), [("xlm-roberta", "pruned", 90), ("roberta", "cased-bpe", 400)]
)
def test_a_saved_student_embeds_as_its_teacher_does(place, capsys, family, vocabulary, size):
    HubModel(place / "hub", family, positions=200)
    (place / "recipe.toml").write_text(ON_OUR_KERNELS.format(vocabulary=vocabulary, size=size))
    assert main(["distil", "recipe.toml", "-o", "student", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["middle_cosine"] > 0.3
    assert folder.load("student").config.vocabulary_size <= size
    ours = amxsmall.load("student").transform(TEXTS[::3])
    theirs = Encoder("hub").read(TEXTS[::3]).sentences_NE.astype(float)
    theirs /= np.linalg.norm(theirs, axis=1, keepdims=True)
    pairs = np.triu_indices(len(ours), 1)
    assert np.corrcoef((ours @ ours.T)[pairs], (theirs @ theirs.T)[pairs])[0, 1] > 0.6


def test_sif_is_added_to_a_finished_student_with_no_more_training(place, capsys):
    HubModel(place / "hub", "xlm-roberta", positions=200)
    recipe = ON_OUR_KERNELS.format(vocabulary="pruned", size=90).replace("epochs = 4", "epochs = 0.5")
    (place / "recipe.toml").write_text(recipe)
    assert main(["distil", "recipe.toml", "-o", "student"]) == 0
    before = folder.load("student").weights
    (place / "recipe.toml").write_text(recipe.replace("[method]", "[method]\nsif_share = 0.5"))
    capsys.readouterr()
    assert main(["distil", "recipe.toml", "-o", "student", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tokens_per_second"] == 0
    after = folder.load("student").weights
    assert after["sif.share"] == 0.5
    assert all(np.array_equal(before[name], after[name]) for name in before)


def test_centred_targets_lose_the_direction_that_all_of_the_teachers_states_share(place):
    HubModel(place / "hub", "bert", positions=200)
    shared = {}
    for centre in False, True:
        (shard,) = read_once(Encoder("hub"), TEXTS, place / f"states-{centre}", centre=centre)
        shared[centre] = [
            np.linalg.norm(unit_rows(x_ND.astype(float)).mean(axis=0))
            for x_ND in (shard.states_TE, shard.sentences_NE)
        ]
    assert max(shared[True]) < 0.1 < min(shared[False])


def test_a_vocabulary_that_we_cannot_run_is_met_with_advice(place, capsys):
    HubModel(place / "hub", "roberta", positions=200)
    (place / "recipe.toml").write_text(ON_OUR_KERNELS.format(vocabulary="teacher", size=1))
    assert main(["distil", "recipe.toml", "-o", "student"]) == 1
    assert 'Set student.vocabulary to "bpe"' in capsys.readouterr().err


def test_a_recipe_with_no_file_still_finds_the_usual_graph_and_sends_no_telemetry(place, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    (place / "teacher/onnx").mkdir()
    (place / "teacher/model.onnx").rename(place / "teacher/onnx/model.onnx")
    assert Encoder("teacher").read(["one two"]).states_TE.shape == (2, 24)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_recipe_with_no_new_key_has_the_identity_that_released_checkpoints_hold(place, monkeypatch):
    def seen(path, identity):
        identities.append(identity)
        raise KeyboardInterrupt

    identities = []
    monkeypatch.setattr("amxsmall.recipes.distil.Checkpoint", seen)
    assert main(["distil", "recipe.toml", "-o", "student"]) == 130
    (identity,) = identities
    files = b"".join((place / "teacher" / name).read_bytes() for name in ("model.onnx", "tokenizer.json"))
    assert identity["teacher"] == hashlib.sha256(files).hexdigest()
    assert identity.keys() == {"teacher", "passages", "student", "seed", "threads", "training"}
    assert (len(identity["student"]), len(identity["training"])) == (3, 7)


def test_a_word_that_the_teacher_cuts_up_learns_all_of_its_pieces(place):
    words = [f"{first}{last}" for first in ("zorb", "quix") for last in ("ulate", "andro")]
    (place / "rows.txt").write_text("\n".join(f"{text} {words[n % 4]}" for n, text in enumerate(TEXTS)))
    size = folder.load("base").config.vocabulary_size + 100
    student = (
        f'[student]\nvocabulary = "extended"\nvocabulary_size = {size}\n[method]\nkeep_projection = true'
    )
    (place / "recipe.toml").write_text(RECIPE.replace("epochs = 3", "epochs = 8") + student)
    assert main(["distil", "recipe.toml", "-o", "student"]) == 0
    assert len(folder.load_tokenizer("student").encode(words).ids) == len(words)
    vectors_ND = amxsmall.load("student").transform(words)
    cosines_NN = vectors_ND @ vectors_ND.T
    assert cosines_NN[0, 1] > cosines_NN[0, 3] + 0.1  # These two share only their first pieces.


@pytest.mark.parametrize(
    ("family", "vocabulary", "size"),
    [("xlm-roberta", "pruned", 90), ("bert", "extended", 5000), ("roberta", "cased-bpe", 400)],
)
def test_a_second_stage_goes_on_from_the_first(place, capsys, family, vocabulary, size):
    HubModel(place / "hub", family, positions=200)
    first = ON_OUR_KERNELS.format(vocabulary=vocabulary, size=size)
    (place / "first.toml").write_text(first)
    one_step = first.replace("epochs = 4", "epochs = 0.01\nlearning_rate = 1e-6\nembedding_rate = 1e-6")
    (place / "second.toml").write_text(re.sub(r"\[student][^[]*", "", one_step))
    figures = []
    for arguments in ["first.toml", "-o", "first"], ["second.toml", "-o", "second", "--from", "first"]:
        assert main(["distil", *arguments, "--json"]) == 0
        figures.append(json.loads(capsys.readouterr().out))
    for name in "token_cosine", "middle_cosine":
        assert figures[1][name] > figures[0][name] - 0.02
    before, after = folder.load("first"), folder.load("second")
    assert after.tokenizer.to_json() == before.tokenizer.to_json()
    assert np.allclose(after.weights["embedding"], before.weights["embedding"], atol=0.01)
    assert [stage["recipe"] for stage in after.details["earlier_stages"]] == [before.details["recipe"]]

    assert main(["distil", "first.toml", "-o", "third", "--from", "first"]) == 2
    assert "leave [student] out" in capsys.readouterr().err
    assert main(["distil", "second.toml", "-o", "second", "--from", "base"]) == 1
    assert "other start" in capsys.readouterr().err


def test_a_piece_that_the_teacher_has_is_spelt_by_itself(place):
    HubModel(place / "hub", "xlm-roberta", positions=200)
    teacher = Encoder("hub")
    pruned, teacher_ids = teacher.tokenizer.pruned(TEXTS, 90)
    assert [ids.tolist() for ids in spelt_by(teacher, pruned)] == teacher_ids[:, None].tolist()


def test_the_hubs_client_is_imported_with_its_telemetry_off(monkeypatch):
    pytest.importorskip("huggingface_hub")
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    code = (
        "from amxsmall.errors import import_extra\n"
        "import_extra('huggingface_hub', 'teacher')\n"
        "from huggingface_hub import constants\n"
        "print(constants.HF_HUB_DISABLE_TELEMETRY)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"
