import pytest

import amxsmall
from amxsmall.lab.probes import probe
from amxsmall.model.folder import SHIPPED


def test_the_shipped_models_have_cards_and_stay_small():
    assert sorted(card.parent.name for card in SHIPPED.glob("*/README.md")) == [
        "base",
        "entities",
        "instruct",
        "language",
        "multilingual",
        "pii",
        "qa",
    ]
    assert sum(file.stat().st_size for file in SHIPPED.glob("*/*")) < 70_000_000


def test_instruct_copies_an_answer_and_keeps_its_probe_skills():
    model = amxsmall.load("instruct")
    (done,) = model.complete(["When was the letter signed?"], "Ada signed the letter in 1843.", abstain=False)
    assert (done.text, done.stopped) == ("1843", True)
    assert min(found["accuracy"] for found in probe(model.model, 100).values()) >= 0.95


@pytest.mark.parametrize("case", [str, str.lower, str.upper])
@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("I met Maria Lopez of Siemens in Lisbon.", ["Maria Lopez", "Siemens", "Lisbon"]),
        ("Attendees:\nAda Obi\nTomasz Nowak\nLi Wei", ["Ada Obi", "Tomasz Nowak", "Li Wei"]),
        ("The kettle arrived broken.", []),
    ],
)
def test_entities_finds_names_in_any_case_and_in_lists(text, names, case):
    (spans,) = amxsmall.load("entities").predict([case(text)])
    assert [span["text"] for span in spans] == [case(name) for name in names]


def test_multilingual_puts_a_sentence_nearest_to_its_translations():
    model = amxsmall.load("multilingual")
    english = model.transform(["The dog is asleep.", "Prices rose last year.", "I want to learn music."])
    for translations in [
        ["Собака спит.", "В прошлом году цены выросли.", "Я хочу учиться музыке."],
        ["狗在睡觉。", "去年物价上涨了。", "我想学音乐。"],
        ["El perro está dormido.", "Los precios subieron el año pasado.", "Quiero aprender música."],
    ]:
        assert (model.transform(translations) @ english.T).argmax(axis=1).tolist() == [0, 1, 2]
