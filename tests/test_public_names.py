"""What programs may rely on. A release may add a name, or an argument with a default, and nothing else."""

import ast
import inspect
import re
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path

import pytest

import amxsmall

SETTINGS = (
    "start=None, preset=None, epochs=None, minutes=None, learning_rate=None, seed=0, threads=1, "
    "training_precision=None, precision='int8'"
)
FIT = "fit(X, y, *, validation=None, sample_weight=None, checkpoint=None)"
METHODS = [
    "evaluate(X, y, sample_weight=None)",
    "score(X, y, sample_weight=None)",
    "set_fit_request(**aliases)",
    "set_score_request(**aliases)",
    "save(path)",
    "get_params(deep=True)",
    "set_params(**settings)",
    "get_metadata_routing()",
    "task",
    "text_field",
    "label_field",
    "question_field",
]
# `...` stands for a default that is not a plain value.
PUBLIC = {
    "amxsmall": {
        f"Classifier(*, {SETTINGS}, cascade=True, effort='default', update=None)": [
            *METHODS,
            "fit(X, y, *, validation=None, probabilities=None, sample_weight=None, checkpoint=None)",
            *(
                "predict(X)",
                "predict_proba(X)",
                "certainty(X)",
                "explain(X)",
                "novelty(X)",
                "suspects(X, y)",
                "classes_",
            ),
        ],
        f"Extractor(*, {SETTINGS}, labels=None, patterns=None, update=None)": [
            FIT,
            *METHODS,
            "predict(X)",
            "certainty(X)",
            "classes_",
        ],
        "LanguageIdentifier(*, labels=None)": [
            *METHODS,
            "fit(X, y, *, validation=None, priors=None, sample_weight=None)",
            *("predict(X)", "predict_proba(X)", "classes_"),
        ],
        f"Answerer(*, {SETTINGS}, false_answers=None, min_confidence=None)": [
            *METHODS,
            FIT,
            "predict(X, question=None)",
            "predict_spans(X, question=None)",
            "certainty(X, question=None)",
            "min_confidence_",
        ],
        "Generator(model, *, precision='int8', batch_size=64)": [
            "generate(prompts, context=None, *, abstain=True, **settings)",
            "complete(prompts, context=None, *, abstain=True, **settings)",
            "stream(prompt, context=None, *, abstain=True, **settings)",
            "evaluate(X, y, sample_weight=None, **settings)",
            "save(path)",
            "task",
        ],
        f"Scorer(*, {SETTINGS}, cascade=True, effort='default', update=None)": [
            FIT,
            *METHODS,
            *("predict(X)", "explain(X)", "novelty(X)", "suspects(X, y)"),
        ],
        "Embedder(*, start='base', precision='int8', labels=None)": [
            *METHODS,
            *("fit(X=None, y=None)", "transform(X)", "fit_transform(X, y=None)"),
            *("predict(X)", "predict_proba(X)", "classes_"),
        ],
        "load(name_or_folder)": [],
        "AmxsmallError": [],
        "run_corpus(model, inputs, output, settings=None)": [],
        "RunSettings(text=None, question=None, question_field=None, keep=None, prefix='', "
        "output_format=None, shard=(0, 1), reading=..., prediction=..., workers=None, scheduler=None, "
        "rejects=None, strict=False, restart=False, where=None, dropped=None, split_by=None, redact=False, "
        "limit=None)": [],
        "Pipeline(models, *, text=None, question=None, question_field=None, keep=None, prefix='', "
        "prediction=..., where=None, redact=False, keep_dropped=False)": ["apply(rows)"],
        "PredictionOptions(precision='int8', cascade=True, min_confidence=None, top_k=None, labels=None, "
        "cutoffs=(), patterns=None, effort='default', explain=False, novelty=False)": [],
        "read_rows(inputs, options=...)": [],
        "ReadOptions(encoding='utf-8', delimiter=None, format=None, header_line=None, has_flags=True, "
        "partitions=True, columns=None, quoting=None, sheet=None, with_source=False, label_columns=None, "
        "label_separator=None, label_names=None, offsets=None)": [],
        "Row": ["fields", "place"],
        "Reject": ["place", "reason"],
        "read_questions(files)": [],
        "answer_scores(predicted, answers)": [],
        "train_bpe(texts, vocabulary_size, *, fold_case=False)": [],
    },
    "amxsmall.autograd": {
        "Tensor(data, requires_grad=False)": ["backward()", "shape", "sum", "mean", "reshape", "transpose"],
        "RowGradient(rows_R, values_RD, shape)": [],
        "op(forward)": [],
        "gradients(loss)": [],
        "no_grad()": [],
        "gradcheck(function, *inputs, tolerance=1e-05, seed=0)": [],
        "pool(x_TD, slot_T, slots)": [],
        "cross_entropy(logits_NC, target_N, weight_N=None, *, smoothing=0.0)": [],
    },
    "amxsmall.model": {
        "load(name_or_folder)": [],
        "Stored": ["task", "config", "tokenizer", "weights"],
        "Config(vocabulary_size, width, layers, heads, key_value_heads, head_width, mlp_width, window, "
        "causal=False, token_features=False, neighbour_mixing=False, experts=None)": ["layer_kinds"],
        "Batch": ["from_texts(texts, tokenizer)", "from_ids(documents)", "ids_T", "bounds", "position_T"],
        "Network(config, weights, precision=None)": [
            "for_training(config, arrays, precision=None)",
            "for_inference(config, arrays, precision)",
            "states(batch, noise=None, routes=None)",
            "add_attention(x_TD, layer, batch, noise)",
            "add_mlp(x_TD, layer, batch, noise)",
        ],
        "Dropout(share, rng)": [],
    },
    "amxsmall.training": {
        "Schedule(steps, rate, rates=..., *, warm_up=0.05, cool_down=0.95, weight_decay=0.01, "
        "table_decay=0.0, betas=(0.9, 0.98), clip=1.0, muon=False)": [],
        "AdamW(weights, schedule)": ["step(gradients)", "settled()"],
        "train(optimiser, loss, batches, *, seed, threads=1)": [],
    },
}
# What the public calls take as `**settings` or give back, under names that are not themselves public.
RECORDS = {
    "model.sampling.Sampling": "max_tokens temperature top_k top_p min_p no_repeat min_token_count seed",
    "tasks.generation.scores.Completion": "ids text stopped abstained lead prompt_tokens",
    "stages.pipeline.Applied": "rows dropped rejects",
    "corpus.runner.Summary": "totals backend seconds resumed_rows rejects stages",
    "corpus.job.Totals": "rows rejected tokens skipped_network label_counts dropped samples",
    "tasks.examples.Question": "context question answers",
    "text.tokens.Tokens": "ids bounds starts ends features",
}


def name_in(entry):
    return entry.partition("(")[0]


def members(kind):
    declared = [field.name for field in fields(kind)] if is_dataclass(kind) else []
    return {*dir(kind), *declared}


def spelt(owner, entry):
    """The entry as the code has it today."""
    name = name_in(entry)
    if name == entry:
        return name if name in members(owner) else None
    signature = inspect.signature(getattr(owner, name))
    plain = (type(None), bool, int, float, str, tuple, type)
    parameters = [
        one.replace(annotation=one.empty, default=one.default if isinstance(one.default, plain) else ...)
        for one in signature.parameters.values()
        if one.name != "self"
    ]
    return name + str(inspect.Signature(parameters)).replace("Ellipsis", "...")


@pytest.mark.parametrize("package", PUBLIC)
def test_a_package_exports_these_names_with_these_signatures(package):
    module = import_module(package)
    assert sorted(module.__all__) == sorted(map(name_in, PUBLIC[package]))
    for entry, inner in PUBLIC[package].items():
        assert spelt(module, entry) == entry
        assert [spelt(getattr(module, name_in(entry)), one) for one in inner] == inner


@pytest.mark.parametrize("entry", list(PUBLIC["amxsmall"])[:6], ids=name_in)
def test_a_model_shows_nothing_that_is_not_listed(entry):
    kind = getattr(amxsmall, name_in(entry))
    shown = {name for name in dir(kind) if name[0] != "_"} - set(inspect.signature(kind).parameters)
    assert shown == set(map(name_in, PUBLIC["amxsmall"][entry]))


@pytest.mark.parametrize("path", RECORDS)
def test_a_record_keeps_its_fields(path):
    module, _, name = path.rpartition(".")
    assert set(RECORDS[path].split()) <= members(getattr(import_module(f"amxsmall.{module}"), name))


@pytest.mark.parametrize("package", ["amxsmall", "amxsmall.model"])
def test_a_type_checker_sees_each_name_that_is_imported_on_first_use(package):
    module = import_module(package)
    block = next(node for node in ast.parse(inspect.getsource(module)).body if isinstance(node, ast.If))
    assert {alias.name: node.module for node in block.body for alias in node.names} == module._HOMES


def test_the_python_page_names_all_that_amxsmall_exports():
    page = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")
    assert set(amxsmall.__all__) <= set(re.findall(r"`(\w+)", page))
