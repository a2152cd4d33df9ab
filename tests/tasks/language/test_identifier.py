import json
import pickle
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import amxsmall
from amxsmall import LanguageIdentifier, Pipeline, PredictionOptions
from amxsmall.cli.main import main
from amxsmall.errors import DataError, ModelError, UsageError
from amxsmall.model.folder import SHIPPED
from amxsmall.tasks.language.evidence import LEAST_OF_LONG, MOST_WIDTH, PASSAGE
from amxsmall.tasks.language.fitting import fit_profile
from amxsmall.tasks.language.predictor import Temperature
from amxsmall.tasks.language.table import DENSE, NAT, ProfileTable, ProfileWeights
from amxsmall.tasks.shared.estimator import predictor_of
from tests import tiny

SENTENCES = {
    "en": "The children walked home along the river because the last bus had already left.",
    "de": "Die Kinder gingen am Fluss entlang nach Hause, weil der letzte Bus schon weg war.",
    "fr": "Les enfants sont rentrés à pied le long de la rivière, car le dernier bus était déjà parti.",
    "es": "Los niños volvieron a casa por la orilla del río porque el último autobús ya se había ido.",
    "tr": "Son otobüs çoktan gittiği için çocuklar nehir boyunca yürüyerek eve döndüler.",
    "vi": "Bọn trẻ đi bộ về nhà dọc theo bờ sông vì chuyến xe buýt cuối cùng đã rời đi.",
    "ru": "Дети пошли домой вдоль реки, потому что последний автобус уже ушёл.",
    "sr": "Деца су пешке отишла кући поред реке јер је последњи аутобус већ отишао.",
    "ar": "عاد الأطفال إلى المنزل سيرا على طول النهر لأن الحافلة الأخيرة كانت قد غادرت.",
    "hi": "बच्चे नदी के किनारे पैदल घर गए क्योंकि आखिरी बस पहले ही जा चुकी थी।",
    "th": "เด็กๆ เดินกลับบ้านตามริมแม่น้ำเพราะรถเมล์คันสุดท้ายออกไปแล้ว",
    "zh": "孩子们沿着河边走回家，因为最后一班公交车已经开走了。",
    "ja": "最終バスがもう出てしまったので、子どもたちは川沿いを歩いて帰りました。",
    "ko": "막차가 이미 떠나서 아이들은 강을 따라 집으로 걸어갔다.",
}
ENGLISH, GERMAN = SENTENCES["en"], SENTENCES["de"]
DISGUISES = {
    "plain": lambda text: text,
    "capitals": str.upper,
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "no punctuation": lambda text: "".join(c for c in text if unicodedata.category(c)[0] != "P"),
    "links": lambda text: (
        f"https://example.com/the-best-news-of-the-day/{'read-more-' * 9} {text} help@shop.com"
    ),
    "html": lambda text: (
        f"<html><style>{'body { color: black; text-align: center }' * 40}</style><!-- {ENGLISH * 9} -->"
        f"<p class='the main story of the day' title='read all about it'>{text}</p></html>"
    ),
    "entities": lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
    "foreign words": lambda text: f"{text} (free download, Microsoft Office)",
    "among numbers": lambda text: "1024, 7.5; " * 3001 + text + " 88 12" * 9000,
}


@pytest.fixture(scope="module")
def model():
    return amxsmall.load("language")


def test_it_is_small_and_knows_over_200_languages(model):
    assert len(model.classes_) > 200 and model.classes_[-1] == "und"
    assert sum(file.stat().st_size for file in (SHIPPED / "language").iterdir()) < 8_000_000


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_sentence_keeps_its_language_however_it_is_dressed(model, disguise):
    assert model.predict(list(map(DISGUISES[disguise], SENTENCES.values()))).tolist() == list(SENTENCES)


def test_a_text_without_words_is_undetermined(model):
    texts = ["", " \n", "12:30, 4.5%", "🙂🙂", "https://example.com/news", "<br/>", "\u0301", "7 " * 50_000]
    assert set(model.predict(texts)) == {"und"}


def test_less_text_gives_less_confidence(model):
    assert model.predict(["Merci beaucoup", "thank you", "谢谢你"]).tolist() == ["fr", "en", "zh"]
    word, sentence = model.predict_proba(["no", ENGLISH]).max(axis=1)
    assert word < 0.6 and sentence > 0.95


def test_a_long_text_is_read_only_as_far_as_needed_but_not_just_at_its_start(model):
    texts = [f"{GERMAN} " * 20_000, f"{ENGLISH} " * 30 + f"{GERMAN} " * 120, f"{GERMAN} {ENGLISH} " * 500]
    assert model.predict(texts[:2]).tolist() == ["de", "de"]
    clear, _, mixed = predictor_of(model).evidence(texts).width_N
    assert (
        LEAST_OF_LONG <= clear < LEAST_OF_LONG + 2 * PASSAGE
        and MOST_WIDTH <= mixed < MOST_WIDTH + 2 * PASSAGE
    )


@given(st.lists(st.lists(st.text() | st.sampled_from(list(SENTENCES.values()))).map("".join), max_size=5))
def test_chances_add_up_and_do_not_depend_on_batch_mates(model, texts):
    for text, p_C in zip(texts, model.predict_proba(texts), strict=True):
        assert np.array_equal(model.predict_proba([text])[0], p_C)
        assert p_C.sum() == pytest.approx(1, abs=1e-4)


def test_labels_narrow_the_choice_unless_they_are_for_another_model(tiny_start):
    def run(models, labels):
        return Pipeline(models, prediction={"labels": labels}).apply([{"text": GERMAN}]).rows[0]

    assert run("lang=language", ["NL", "ja"])["lang"] == "nl"
    assert run({"lang": "language", "topic": tiny_start}, ["it", "legal"])["lang"] == "de"
    with pytest.raises(UsageError, match="no label 'german'"):
        run("language", ["en", "german"])


def test_the_commands_take_it(tmp_path, capsys):
    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(json.dumps({"text": text, "lang": x}) + "\n" for x, text in SENTENCES.items()))
    assert main(["eval", "language", str(rows), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert main(["info", "language", "--json"]) == 0
    assert "sw" in json.loads(capsys.readouterr().out)["labels"]
    assert main(["run", "language", str(rows), "-o", str(tmp_path / "out.jsonl"), "--workers", "1"]) == 0
    written = map(json.loads, (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines())
    assert [row["predicted_label"] for row in written] == list(SENTENCES)


def ciphered(text, alphabet):
    return text.lower().translate(str.maketrans("abcdefghijklmnopqrstuvwxyz", alphabet))


@pytest.fixture(scope="module")
def rows():
    """Two languages, the second in two scripts."""
    latin = [ciphered(text, "qwertyuiopasdfghjklzxcvbnm") for text in tiny.TEXTS]
    cyrillic = [ciphered(text, "абвгдежзиклмнопрстуфхцчшщы") for text in tiny.TEXTS]
    return [
        (text, name)
        for trio in zip(tiny.TEXTS, latin, cyrillic, strict=True)
        for text, name in zip(trio, "abb", strict=True)
    ]


def test_it_learns_new_languages_and_survives_saving(rows, tmp_path):
    training, held = list(zip(*rows[:300], strict=True)), list(zip(*rows[300:], strict=True))
    model = LanguageIdentifier().fit(*training, validation=held)
    assert model.score(*held) == 1
    assert predictor_of(model).stored.details["profiles"] == ["a", "b", "b"]
    model.save(tmp_path / "model")
    for copy in amxsmall.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict_proba(held[0]), model.predict_proba(held[0]))


def test_calibration_changes_no_answer_whatever_the_priors(rows):
    model = LanguageIdentifier().fit(*zip(*rows, strict=True), priors={"a": 20})
    words = sorted({word for text, _ in rows for word in text.split()})
    cold, hot = (
        predictor_of(model).at(Temperature(base)).chances(words, PredictionOptions()).argmax(axis=1)
        for base in (0.1, 30)
    )
    assert cold.tolist() == hot.tolist()
    assert {0, 1} <= set(cold)


def test_wrong_validation_labels_lower_the_confidence_and_priors_settle_a_tie():
    texts, languages = tiny.TEXTS[:60] * 2, ["a"] * 60 + ["b"] * 60
    sure = LanguageIdentifier().fit(texts, languages, priors={"b": 1.001})
    assert set(sure.predict(tiny.TEXTS[:9])) == {"b"}
    rows = [ENGLISH, GERMAN], ["en", "de"]
    doubtful = LanguageIdentifier().fit(*rows, validation=(["am"] * 200, ["de", "de", "de", "en"] * 50))
    assert doubtful.predict_proba(["am"]).max() == pytest.approx(0.75, abs=0.05)


def test_the_table_holds_each_profiles_weights():
    profiles = [fit_profile([text], 0) for text in tiny.TEXTS[:40]]
    weights = ProfileWeights.of(profiles)
    table = ProfileTable.of(weights)
    assert len(table.dense)
    packed_of = {key: packed for key, packed in table.slots.tolist() if packed}
    for number, profile in enumerate(profiles[:5]):
        for key, weight in zip(profile.keys.tolist(), profile.weights, strict=True):
            place, count = divmod(packed_of.get(key, 0), 256)
            found = sum(
                entry >> 8 for entry in table.entries[place : place + count].tolist() if entry & 255 == number
            )
            stored = table.dense[place, number] if count >= DENSE else found
            assert stored == np.rint(weight * NAT).clip(-127, 127)


@pytest.mark.parametrize(
    ("texts", "languages", "message"),
    [
        ([ENGLISH, GERMAN], ["en", "en"], "at least two"),
        ([ENGLISH, "123"], ["en", "de"], "'de' have no letters"),
        ([ENGLISH, GERMAN], ["en", ["de"]], r"labels\[1\]"),
        (["a"] * 256, list(map(str, range(256))), "room for 255"),
    ],
)
def test_rows_that_it_cannot_learn_are_refused(texts, languages, message):
    with pytest.raises(DataError, match=message):
        LanguageIdentifier().fit(texts, languages)


@pytest.mark.parametrize(
    "change",
    [
        {"profiles": ["de"]},
        {"priors": {"de": 0, "en": 1}},
        {"priors": ["de", "en"]},
        {"temperature": {"base": 0}},
    ],
)
def test_a_damaged_folder_is_refused(change, tmp_path):
    LanguageIdentifier().fit([ENGLISH, GERMAN], ["en", "de"]).save(tmp_path / "model")
    config = tmp_path / "model" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ModelError, match="damaged"):
        amxsmall.load(tmp_path / "model")
