import json
import logging

import pytest

import amxsmall
from amxsmall.cli.main import main
from amxsmall.tasks.shared.languages import default_start
from amxsmall.tasks.shared.starting import choose_start
from tests import tiny

FOREIGN = {
    "Russian": ["Где моя посылка?", "С моей карты дважды списали деньги."],
    "Greek": ["Πού είναι το δέμα μου;", "Θέλω να επιστρέψω το προϊόν."],
    "Arabic": ["أين طلبي؟ لم يصل حتى الآن", "أريد تغيير كلمة المرور"],
    "Chinese": ["我的包裹还没有到。", "请问怎么修改密码？"],
    "German": ["Meine Bestellung ist noch nicht angekommen.", "Ich möchte mein Passwort ändern."],
    "German in capitals": ["MEINE BESTELLUNG IST NOCH NICHT ANGEKOMMEN."],
    "Spanish": ["Todavía no he recibido mi pedido.", "Quiero cambiar la contraseña de mi cuenta."],
    "Indonesian": ["Pesanan saya belum sampai.", "Bagaimana cara mengganti kata sandi?"],
    "Swahili": ["Mzigo wangu bado haujafika.", "Nataka kubadilisha nenosiri langu."],
}
ENGLISH = {
    "tickets": tiny.TEXTS,
    "typos": ["my pakcage stil hasnt arived", "i forgt my pasword agian, plese hlep"],
    "tweets": ["@kwabena_o omg sooo good 😂😂🔥 #mondaymotivation https://t.co/x7Qz9LkP", "idk lol smh 🙏"],
    "code": ["def getattr_or(obj, kwargs): return isinstance(obj, str) and len(kwargs) or None"],
    "jargon": ["Acetylcholinesterase inhibitors and thrombocytopenia after cholecystectomy"],
    "no words": ["12 345", "", "?!"],
}


@pytest.mark.parametrize("name", FOREIGN)
def test_another_language_starts_from_multilingual_even_among_english_rows(name):
    assert default_start((FOREIGN[name] * 30)[:30] + tiny.TEXTS[:90]) == "multilingual"


@pytest.mark.parametrize("name", ENGLISH)
def test_english_starts_from_base_however_it_is_written(name):
    assert default_start(ENGLISH[name]) == "base"


def test_a_few_stray_rows_do_not_decide_and_nor_does_the_order():
    assert default_start(FOREIGN["Russian"] * 3 + tiny.TEXTS) == "base"
    assert default_start(tiny.TEXTS * 20 + FOREIGN["Russian"] * 400) == "multilingual"


def test_a_start_that_is_named_is_taken(caplog):
    with caplog.at_level(logging.INFO):
        assert choose_start("base", None, FOREIGN["Greek"], 0).name == "base"
        assert choose_start("multilingual", "small", tiny.TEXTS, 0).name == "multilingual"
    assert not caplog.text


def test_train_says_which_start_it_chose_and_why(tmp_path, capsys):
    texts, rows = FOREIGN["Russian"], tmp_path / "rows.jsonl"
    rows.write_text("".join(json.dumps({"text": text, "label": text[:1]}) + "\n" for text in texts))
    assert main(["train", str(rows), "-o", str(tmp_path / "model"), "--epochs", "1", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["start"] == "multilingual"
    assert "Starting from `multilingual`, since 100% of the rows do not look English" in err
    assert amxsmall.load(tmp_path / "model").start is None  # So that a refit chooses for its own rows.
