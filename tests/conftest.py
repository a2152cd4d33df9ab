import pytest
from hypothesis import HealthCheck, settings

import amxsmall
from amxsmall.model import folder
from tests import facts, tiny
from tests.tiny import USUAL_EXAMPLES

# Seeded, so that a failure repeats. No deadline, because the first example pays for compilation.
SEEDED = settings(
    derandomize=True, deadline=None, max_examples=USUAL_EXAMPLES, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("amxsmall", SEEDED)
settings.register_profile("explore", SEEDED, derandomize=False, max_examples=1000, print_blob=True)
settings.load_profile("amxsmall")


@pytest.fixture(scope="session")
def tiny_start(tmp_path_factory):
    """A folder to start from that is far smaller than `base`."""
    path = tmp_path_factory.mktemp("tiny") / "start"
    folder.save(tiny.encoder(), path)
    return path


@pytest.fixture(scope="session")
def classifier(tiny_start):
    return amxsmall.Classifier(start=tiny_start, epochs=10).fit(tiny.TEXTS, tiny.LABELS)


@pytest.fixture(scope="session")
def extractor(tiny_start):
    return amxsmall.Extractor(start=tiny_start, epochs=40, learning_rate=0.01).fit(tiny.TEXTS, tiny.SPANS)


@pytest.fixture(scope="session")
def answerer(tiny_start):
    return amxsmall.Answerer(start=tiny_start, epochs=8, learning_rate=0.01).fit(*facts.questions(500, 0))
