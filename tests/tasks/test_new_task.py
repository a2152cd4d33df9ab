"""A task that amxsmall has never heard of needs its own classes and one registration, and nothing else."""

import json
from dataclasses import replace

import numpy as np
import pytest

import amxsmall
from amxsmall.autograd.losses import cross_entropy
from amxsmall.cli.main import main
from amxsmall.model.weights import new_head
from amxsmall.tasks import TASKS, Registration
from amxsmall.tasks.classification.classifier import PRETRAINED
from amxsmall.tasks.lexical.early_exit import network_scores
from amxsmall.tasks.shared.annotation import Annotations
from amxsmall.tasks.shared.estimator import FineTuned
from amxsmall.tasks.shared.objective import Labelled, Objective, Setup
from amxsmall.tasks.shared.predictor import HEAD, Chunks, Predictor, example_means
from amxsmall.tasks.shared.starting import choose_start
from amxsmall.tasks.shared.task import ReportTable, Task
from tests.tiny import TEXTS


class CountPredictor(Predictor):
    def _unpack(self, stored):
        self._check_head(stored.details["most"] + 1)

    def figures(self):
        return {"most": self.stored.details["most"]}

    def output_fields(self, options):
        return {"predicted_count": "number"}

    def annotate(self, texts, options):
        chunks = Chunks(self.stored.tokenizer.encode(texts), self.stored.tokenizer.start_id)
        counts_N = network_scores(self.network(options.precision), chunks).argmax(axis=1)
        return Annotations({"predicted_count": counts_N.astype(float).tolist()}, len(chunks.tokens.ids))

    def evaluate(self, texts, true, options, weight_N=None):
        hit_N = np.equal(self.annotate(texts, options).columns["predicted_count"], true)
        return {"rows": len(texts), "hits": hit_N.mean()}


class CountObjective(Objective):
    def __init__(self, X, y):
        self.rows = Labelled(X, y)

    def checked_validation(self, X, y):
        return Labelled(X, y)

    def set_up(self, start, preset, seed):
        self.body, count_N = choose_start(start, preset, self.rows.inputs, seed), np.array(self.rows.answers)
        rng = np.random.default_rng(seed)
        self.body.weights.update(new_head(HEAD, self.body.config.width, count_N.max() + 1, rng))

        def loss(network, states_TD, read, text_B, example_K):
            return cross_entropy(
                network.head(example_means(states_TD, read, example_K), HEAD), count_N[text_B]
            )

        return Setup(self.body, self.body.chunks(self.rows.inputs), loss, PRETRAINED)

    def validate(self, network):
        texts, true = self.validation
        return np.mean(network_scores(network, self.body.chunks(texts)).argmax(axis=1) == true), len(true)

    def predictor(self, network):
        return CountPredictor(replace(network, details={"most": max(self.rows.answers)}))


class QuestionCounter(FineTuned):
    task = "counting"
    _predictor_type = CountPredictor
    _objective = staticmethod(CountObjective)
    _labelled = staticmethod(Labelled)


class Counting(Task):
    model = QuestionCounter
    answer_fields = ("count",)
    main_score = "hits"
    headline = (("hits", "share of hits"),)

    def tables(self, scores):
        return [ReportTable(["kind", "share"], [["misses", 1 - scores["hits"]]])]


@pytest.mark.parametrize("flags", [[], ["--task", "count", "--label", "marks"]])
def test_every_command_serves_a_new_task(flags, tiny_start, tmp_path, monkeypatch, capsys):
    def call(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    monkeypatch.setitem(TASKS, "counting", Registration(f"{__name__}:Counting", "count"))
    monkeypatch.chdir(tmp_path)
    counts = [min(text.count("?"), 1) for text in TEXTS]
    rows = ({"text": x, "marks" if flags else "count": n} for x, n in zip(TEXTS, counts, strict=True))
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))

    trained = call("train", "in.jsonl", "-o", "m", "--from", tiny_start, "--learning-rate", 0.01, *flags)
    assert "share of hits" in trained
    assert isinstance(amxsmall.load("m"), QuestionCounter)
    assert json.loads(call("info", "m", "--json")).items() >= {"task": "counting", "most": 1}.items()
    assert "misses" in call("eval", "m", "in.jsonl")
    call("run", "m", "in.jsonl", "-o", "out.jsonl", "--workers", 1)
    predicted = [json.loads(x)["predicted_count"] for x in (tmp_path / "out.jsonl").read_text().splitlines()]
    hits = json.loads(call("eval", "m", "in.jsonl", "--json"))["hits"]
    assert hits == np.equal(predicted, counts).mean() > 0.9
