import pytest

from tests.corpus.stand_in import make_small


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    make_small(monkeypatch.setattr)
