import amxsmall
from amxsmall.lab.probes import probe
from amxsmall.model.folder import SHIPPED


def test_the_shipped_models_have_cards_and_stay_small():
    assert sorted(card.parent.name for card in SHIPPED.glob("*/README.md")) == [
        "base",
        "instruct",
        "language",
        "qa",
    ]
    assert sum(file.stat().st_size for file in SHIPPED.glob("*/*")) < 70_000_000


def test_instruct_copies_an_answer_and_keeps_its_probe_skills():
    model = amxsmall.load("instruct")
    (done,) = model.complete(["When was the letter signed?"], "Ada signed the letter in 1843.", abstain=False)
    assert (done.text, done.stopped) == ("1843", True)
    assert min(found["accuracy"] for found in probe(model.model, 100).values()) >= 0.95
