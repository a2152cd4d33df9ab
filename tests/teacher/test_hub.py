"""Models from the hub, on our kernels, against the textbook forward pass."""

import json

import numpy as np
import pytest
from scipy.special import expit, softmax

from amxsmall.errors import ModelError
from amxsmall.kernels import bert
from amxsmall.model.tensor_file import write_tensors
from amxsmall.teacher.encoder import Encoder
from amxsmall.teacher.hub.heads import TaskTeacher, spans_of
from amxsmall.teacher.hub.tokenizer import Pieces
from tests.hub_models import FAMILIES, WIDTH, HubModel

SHORT = ["Hello there, Ann.", "a", "two words"]
LONG = " ".join(f"word {n} again" for n in range(12))


@pytest.mark.parametrize("width", [1, 7, 64, 100])
def test_the_kernels_agree_with_their_references(width):
    rng = np.random.default_rng(width)
    x, shift = 3 * rng.standard_normal((5, width), np.float32), rng.standard_normal(width, np.float32)
    np.testing.assert_allclose(bert.gelu(x, shift), bert.gelu_reference(x, shift), atol=1e-5)
    np.testing.assert_allclose(
        bert.standardise(x, shift, 1e-5), bert.standardise_reference(x, shift, 1e-5), atol=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("precision", "error"), [("fp32", 0.003), ("int8", 0.12)])
def test_each_family_gives_the_states_of_the_textbook(tmp_path, family, precision, error):
    model = HubModel(tmp_path / "model", family)
    encoder = Encoder(str(model.folder), precision=precision)
    read = encoder.read(SHORT, middle_layer=1)
    for number, text in enumerate(SHORT):
        encoding, own = model.tokenizer.encode(text), slice(*read.bounds[number : number + 2])
        last_at_each_end = list({end: n for n, (_, end) in enumerate(encoding.offsets[1:-1], 1)}.values())
        np.testing.assert_allclose(
            read.states_TE[own], model.states(encoding.ids)[last_at_each_end], atol=error
        )
        np.testing.assert_allclose(
            read.middle_TE[own], model.states(encoding.ids, 1)[last_at_each_end], atol=error
        )
        np.testing.assert_allclose(
            read.sentences_NE[number], model.states(encoding.ids).mean(axis=0), atol=error
        )
        assert np.array_equal(encoder.read([text]).states_TE, read.states_TE[own])


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True}, lambda x: x[0]),
        ({"pooling_mode": "max"}, lambda x: x.max(axis=0)),
        ({"pooling_mode_mean_tokens": True, "include_prompt": False}, lambda x: x[3:].mean(axis=0)),
    ],
)
def test_a_sentence_is_pooled_as_the_models_files_say(tmp_path, config, pool):
    model = HubModel(tmp_path / "model")
    kinds = {"": "Transformer", "1": "Pooling", "2": "Dense", "3": "Normalize"}
    model.write("modules.json", [{"path": path, "type": f"st.models.{kind}"} for path, kind in kinds.items()])
    model.write("1/config.json", config)
    model.write("2/config.json", {"activation_function": "torch.nn.modules.activation.Tanh"})
    model.write("config_sentence_transformers.json", {"prompts": {"q": "a a "}, "default_prompt_name": "q"})
    matrix = np.random.default_rng(0).standard_normal((5, WIDTH), np.float32) / 5
    write_tensors(model.folder / "2/model.safetensors", {"linear.weight": matrix})
    read = Encoder(str(model.folder), precision="fp32").read(["two words"])
    states = model.states(model.tokenizer.encode("a a two words").ids)
    np.testing.assert_allclose(read.sentences_NE[0], np.tanh(matrix @ pool(states)), atol=0.003)
    np.testing.assert_allclose(read.states_TE, states[3:-1], atol=0.003)


def test_a_vocabulary_file_serves_where_there_is_no_tokenizer_json(tmp_path):
    model = HubModel(tmp_path / "model")
    before = Encoder(str(model.folder)).read(["Two [SEP] words"])
    model.tokenizer.save_model(str(model.folder))
    (model.folder / "tokenizer.json").unlink()
    assert np.array_equal(Encoder(str(model.folder)).read(["Two [SEP] words"]).states_TE, before.states_TE)
    assert 8 in before.ends_T  # The marker was read as text.


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "deberta-v2"}, "its architecture is 'deberta-v2'"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ({"position_embedding_type": "relative_key"}, "not absolute"),
        ({"hidden_act": "relu"}, "not GELU"),
        ({"num_hidden_layers": 3}, "do not fit its config.json"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(tmp_path, settings, message):
    with pytest.raises(ModelError, match=message):
        Encoder(str(HubModel(tmp_path / "model", **settings).folder))


def test_pickled_weights_are_not_loaded(tmp_path):
    folder = HubModel(tmp_path / "model").folder
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match="Pickled weights"):
        Encoder(str(folder))


def test_weights_may_lie_in_shards(tmp_path):
    model = HubModel(tmp_path / "model")
    whole, shard_of = Encoder(str(model.folder)).read(SHORT), {}
    for shard in (0, 1):
        names = list(model.weights)[shard::2]
        write_tensors(model.folder / f"{shard}.safetensors", {name: model.weights[name] for name in names})
        shard_of |= dict.fromkeys(names, f"{shard}.safetensors")
    (model.folder / "model.safetensors").unlink()
    (model.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert np.array_equal(Encoder(str(model.folder)).read(SHORT).states_TE, whole.states_TE)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_familys_classifier_gives_the_probabilities_of_the_textbook(tmp_path, family):
    model = HubModel(tmp_path / "model", family, "ForSequenceClassification", "xyz")
    one, many = (TaskTeacher(str(model.folder), multi_label=flag, precision="fp32") for flag in (False, True))
    for text, answer, answers in zip(SHORT, one.answer(SHORT), many.answer(SHORT), strict=True):
        logits = model.logits(model.tokenizer.encode(text).ids)
        assert answer["probabilities"] == pytest.approx(
            dict(zip("xyz", softmax(logits), strict=True)), abs=1e-3
        )
        assert answer["label"] == "xyz"[logits.argmax()]
        assert list(answers["probabilities"].values()) == pytest.approx(expit(logits), abs=1e-3)
        assert answers["label"] == [label for label, logit in zip("xyz", logits, strict=True) if logit > 0]


def logits_of_windows(model):
    first, *ids, last = model.tokenizer.encode(LONG).ids
    count = -(-len(ids) // 38)
    assert count > 2
    parts = [ids[n * len(ids) // count : (n + 1) * len(ids) // count] for n in range(count)]
    return np.array([model.logits([first, *part, last]) for part in parts])


def test_a_long_texts_score_is_the_mean_over_windows_that_cover_it(tmp_path):
    model = HubModel(tmp_path / "model", "bert", "ForSequenceClassification", ["quality"])
    assert TaskTeacher(str(model.folder), precision="fp32").answer([LONG]) == [
        {"score": pytest.approx(logits_of_windows(model).mean(), abs=1e-3)}
    ]


def test_a_long_texts_label_is_the_mean_of_its_windows_but_any_window_adds_one_of_several(tmp_path):
    model = HubModel(tmp_path / "model", "bert", "ForSequenceClassification", "xyz")
    logits_WL = logits_of_windows(model)
    for several, expected in (False, softmax(logits_WL, axis=1).mean(0)), (True, expit(logits_WL).max(0)):
        (answer,) = TaskTeacher(str(model.folder), multi_label=several, precision="fp32").answer([LONG])
        assert list(answer["probabilities"].values()) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tagger_reads_every_word_of_a_long_text_once(tmp_path, family):
    model = HubModel(tmp_path / "model", family, "ForTokenClassification", ["B-x", "B-y"])
    teacher = TaskTeacher(str(model.folder), precision="fp32")
    long, short, empty = teacher.answer([LONG, "two words", "\x00"])
    assert [LONG[span["start"] : span["end"]] for span in long["spans"]] == LONG.split()
    assert len(empty["spans"]) <= 1
    encoding = model.tokenizer.encode("two words")
    chances = softmax(model.linear(model.states(encoding.ids), "classifier"), axis=1)
    first_of_words = next(n for n, (_, end) in enumerate(encoding.offsets) if end > 4)
    assert short["spans"][1]["confidence"] == pytest.approx(chances[first_of_words].max(), abs=1e-3)


@pytest.mark.parametrize(
    ("tokens", "tags", "expected"),
    [
        ("Ann| Lee| Bo", "B-p I-p B-p", ["Ann Lee", "Bo"]),
        ("Ann| Lee| Bo| Di", "B-p E-p I-p S-p", ["Ann Lee", "Bo", "Di"]),
        ("Ann| Lee| in| Rome", "p p O q", ["Ann Lee", "Rome"]),
        ("Jo|hann|a|,| too", "B-p O B-q O O", ["Johanna"]),
        ("在|北京|住", "O B-p O", ["北京"]),
        ("र|ा|म| से", "B-p O O O", ["राम"]),
    ],
)
def test_tags_become_spans_of_whole_words(tokens, tags, expected):
    text, ends = tokens.replace("|", ""), np.cumsum([len(token) for token in tokens.split("|")])
    pieces = Pieces(ends, np.append(0, ends[:-1]), ends)
    spans = spans_of(text, pieces, np.eye(len(ends)), tags.split())
    assert [text[span["start"] : span["end"]] for span in spans] == expected
