"""A run refuses to mix its rows with those made under another choice of fields or of output."""

import json

import pytest

from amxsmall.corpus.runner import run_corpus
from amxsmall.corpus.settings import RunSettings
from amxsmall.errors import UsageError
from amxsmall.tasks.shared.inputs import PASSAGE, QUESTION
from tests.corpus.stand_in import FirstWord, model


class FirstWordOfPassage(FirstWord):
    def annotate(self, pairs, options):
        return super().annotate([passage for passage, _ in pairs], options)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("text", "text", "title"),
        ("question", "Who?", "Why?"),
        ("question_field", "question", "title"),
        ("keep", ("text", "title"), ("title", "text")),
        ("prefix", "", "new_"),
        ("output_format", "jsonl", "csv"),
        ("text", "text", ["text", "title"]),
        ("where", None, "title"),
        ("where", "title", None),
        ("where", "title", "title and text"),
        ("split_by", None, "title"),
        ("limit", None, 5),
    ],
)
def test_a_changed_setting_is_refused_by_its_flag(tmp_path, name, before, after):
    corpus, answerer = tmp_path / "in.jsonl", model(FirstWordOfPassage(roles=(PASSAGE, QUESTION)))
    corpus.write_text(json.dumps({"text": "a b", "title": "c d", "question": "Who?"}))

    def run(value):
        return run_corpus(answerer, [corpus], f"{tmp_path}/out/", RunSettings(workers=1, **{name: value}))

    run(before)
    with pytest.raises(UsageError, match=f"different --{name.replace('_', '-')}\\."):
        run(after)
    assert run(before).resumed_rows == 1
