import shutil
from dataclasses import replace

import pytest

import amxsmall
from amxsmall.model import folder
from tests import parrot, tiny
from tests.serve.running import running


@pytest.fixture(scope="session")
def models(tmp_path_factory, tiny_start, classifier, extractor, answerer):
    """A folder of tiny models, one of each kind."""
    home = tmp_path_factory.mktemp("models")
    for name, model in ("intent", classifier), ("spans", extractor), ("reader", answerer):
        model.save(home / name)
    amxsmall.Scorer(start=tiny_start, epochs=1).fit(tiny.TEXTS, list(map(len, tiny.TEXTS))).save(
        home / "length"
    )
    shutil.copytree(tiny_start, home / "encoder")
    folder.save(parrot.trained().stored(), home / "parrot")
    folder.save(replace(parrot.trained(), chat=False).stored(), home / "plain")
    return home


@pytest.fixture(scope="session")
def server(models, tmp_path_factory):
    arguments = [*sorted(models.iterdir()), f"topic={models / 'intent'}", "language"]
    with running(tmp_path_factory.mktemp("server"), *arguments) as server:
        yield server
