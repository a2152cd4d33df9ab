"""`amxsmall run` from end to end, on models that are barely trained."""

import json
import multiprocessing
import subprocess
import sys

import pytest

import amxsmall
from amxsmall.corpus.runner import run_corpus
from amxsmall.corpus.settings import RunSettings
from amxsmall.errors import UsageError
from amxsmall.rows.reader import read_rows
from amxsmall.stages.models import Model
from amxsmall.tasks.shared.annotation import PredictionOptions
from tests.corpus.stand_in import read_jsonl, text_number, write_corpus

TEXTS = [text_number(i) for i in range(300)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    spans = [[{"start": 9, "end": len(text), "label": "number"}] for text in TEXTS]
    amxsmall.Classifier(start="scratch", epochs=1).fit(TEXTS, [t[0] for t in TEXTS]).save(folder / "labels")
    amxsmall.Extractor(start="scratch", epochs=1).fit(TEXTS, spans).save(folder / "spans")
    return folder


@pytest.mark.parametrize(
    ("name", "options"), [("labels", PredictionOptions(top_k=2)), ("spans", PredictionOptions())]
)
def test_workers_and_files_change_no_prediction(tmp_path, models, name, options):
    pytest.importorskip("pyarrow")
    corpus = write_corpus(tmp_path / "in.jsonl", len(TEXTS))
    expected = Model.load(str(models / name)).annotator.annotate(TEXTS, options)
    for out, workers in (tmp_path / "out.jsonl", 2), (tmp_path / "out.parquet", 1):
        summary = run_corpus(models / name, [corpus], out, RunSettings(prediction=options, workers=workers))
        rows = [row.fields for row in read_rows([out])]
        assert {field: [row[field] for row in rows] for field in expected.columns} == expected.columns
        assert summary.totals.tokens == expected.tokens


def test_one_name_or_a_generator_of_paths_serves_as_the_inputs(tmp_path, models, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus(corpus := tmp_path / "in.jsonl", 20)
    for inputs in "in.jsonl", corpus, tmp_path.glob("in.*"):
        assert run_corpus(models / "labels", inputs, "out.csv").totals.rows == 20
    with pytest.raises(UsageError, match="inside an input folder"):
        run_corpus(models / "labels", iter([tmp_path]), "again.csv")
    with pytest.raises(UsageError, match=r"not a Classifier\. Save"):
        run_corpus(amxsmall.load(models / "labels"), corpus, "out.csv")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("keep", "id"),
        ("shard", "0/2"),
        ("text", ["title", 2]),
        ("reading", {"format": "csv"}),
        ("min_confidence", 80),
        ("top_k", -1),
        ("precision", "fp16"),
        ("cascade", "no"),
    ],
)
def test_a_setting_that_no_flag_could_give_is_refused_by_name(name, value):
    is_prediction = hasattr(PredictionOptions, name)
    with pytest.raises(UsageError, match=f"^{name} must be"):
        RunSettings(**{"prediction": PredictionOptions(**{name: value})} if is_prediction else {name: value})


def test_the_command(tmp_path, models):
    corpus, out = write_corpus(tmp_path / "in.jsonl", 20), tmp_path / "out.jsonl"
    command = [sys.executable, "-m", "amxsmall", "run", models / "labels", corpus, "-o", out]
    figures = json.loads(subprocess.check_output([*command, "--no-cascade", "--json"]))
    assert (figures["rows"], figures["skipped_network"], figures["precision"]) == (20, 0, "int8")
    assert figures["tokens"] >= 60
    assert list(read_jsonl(out)[0]) == ["id", "text", "predicted_label", "confidence"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_model_that_has_been_used_works_after_fork(models):
    annotator, options = Model.load(str(models / "labels")).annotator, PredictionOptions(cascade=False)
    expected = annotator.annotate(TEXTS, options)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(annotator.annotate, (TEXTS, options)).get(timeout=120) == expected
