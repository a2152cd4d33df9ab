import copy
import pickle

import pytest

from amxsmall import Classifier
from amxsmall.errors import NotFittedError
from tests import facts, tiny

ROWS = {
    "classifier": (tiny.TEXTS, tiny.LABELS),
    "extractor": (tiny.TEXTS, tiny.SPANS),
    "answerer": facts.questions(20, 1),
}


@pytest.mark.parametrize("name", ROWS)
def test_every_task_follows_scikit_learns_conventions(request, name, tmp_path):
    base = pytest.importorskip("sklearn.base")
    fitted, (X, y) = request.getfixturevalue(name), ROWS[name]
    model = base.clone(fitted)
    assert vars(model) == model.get_params() == fitted.get_params()
    for call in model.predict, model.certainty, lambda X: model.score(X, y), lambda _: model.save(tmp_path):
        with pytest.raises(NotFittedError):
            call(X)

    settings = copy.deepcopy(model.set_params(epochs=1).get_params())
    assert model.fit(X=X, y=y) is model
    assert model.get_params() == settings
    assert len(model.predict(X=X)) == len(model.certainty(X=X)) == model.evaluate(X=X, y=y)["rows"] == len(X)


def test_the_error_of_an_untrained_model_is_also_scikit_learns():
    theirs = pytest.importorskip("sklearn.exceptions").NotFittedError
    with pytest.raises(theirs) as caught:
        Classifier().predict(["a"])
    copied = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copied, theirs) and isinstance(copied, NotFittedError)
    assert str(copied) == str(caught.value)


def test_a_pipeline_scores_with_metadata_routing_on(classifier):
    sklearn, pipeline = pytest.importorskip("sklearn"), pytest.importorskip("sklearn.pipeline")
    with sklearn.config_context(enable_metadata_routing=True):
        assert pipeline.make_pipeline(classifier).score(*ROWS["classifier"]) > 0.95


def test_the_first_releases_pickle_of_training_still_opens():
    pickled = (
        b"camxsmall.tasks.shared.fine_tuning\nTraining\n)\x81"
        b"(Vrows\nI40\nVepochs\nI2\nVtokens\nI900\nVseconds\nF1.5\nVvalidation\n}db."
    )
    training = pickle.loads(pickled)
    assert (training.rows, training.tokens, training.efforts, training.update) == (40, 900, {}, None)
