import json

import pytest

from amxsmall.errors import DataError
from amxsmall.recipes.mix.conversations import Turn, turns_of
from amxsmall.recipes.mix.prepared import TokenisedSource
from amxsmall.recipes.mix.token_files import ANSWER, AVOIDED, GIVEN
from amxsmall.recipes.mix.weighted_source import WeightedSource
from amxsmall.rows.reader import Row
from amxsmall.text.bpe import BytePairTokenizer
from amxsmall.text.chat import prompt_ids

TOKENIZER = BytePairTokenizer([(32, 97)])
MESSAGES = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Ada"}]


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": "Who?", "response": "Ada"},
        {"Prompt ": "Who?\n", "completion": " Ada"},
        {"instruction": "Who?", "input": "", "output": "Ada"},
        {"instruction": "Who?", "context": None, "response": "Ada", "category": "open_qa"},
        {"question": "Who?", "answer": "Ada"},
        {"messages": MESSAGES},
        {"messages": json.dumps(MESSAGES)},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Who?"}]}, MESSAGES[1]]},
        {"conversations": [{"from": "human", "value": "Who?"}, {"from": "gpt", "value": "Ada"}]},
    ],
)
def test_the_usual_shapes_read_alike(fields):
    assert turns_of(Row(fields, "f:1")) == [Turn("Who?", "", ("Ada",))]


def test_a_system_field_and_a_second_passage_are_not_dropped():
    fields = {"system": "Be brief.", "prompt": "Who?", "context": "One.", "input": "Two.", "response": "Ada"}
    assert turns_of(Row(fields, "f:1")) == [Turn("Be brief.\n\nWho?", "One.\n\nTwo.", ("Ada",))]


@pytest.mark.parametrize("name", ["context", "paragraph", "text"])
def test_a_question_keeps_its_passage_under_any_name_that_train_knows(name):
    fields = {name: "Ada is 36.", "question": "Age?", "answers": ["36"]}
    assert turns_of(Row(fields, "f:1")) == [Turn("Age?", "Ada is 36.", ("36",))]


def test_passages_numbers_and_unanswerable_questions():
    asked = {"context": "Ada is 36.", "question": "Age?"}
    assert turns_of(Row(asked | {"answers": [{"text": "36", "start": 7}]}, "f:1")) == [
        Turn("Age?", "Ada is 36.", ("36",))
    ]
    assert turns_of(Row(asked | {"answers": []}, "f:1"))[0].answers == ()
    assert turns_of(Row({"prompt": "1-1?", "response": 0}, "f:1"))[0].answers == ("0",)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": "Who?"}, "no answer"),
        ({"text": "Plain."}, 'use = "text"'),
        ({"prompt": " ", "response": "Ada"}, "'prompt' is empty"),
        ({"prompt": "Who?", "response": None}, "'response' is empty"),
        ({"question": "Who?", "answers": []}, "'answers' is empty, and there is no passage"),
        ({"messages": MESSAGES[:1]}, "no answer"),
        ({"messages": MESSAGES[::-1]}, "before it"),
        ({"messages": "Who?"}, "must be a list"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "'tool'"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "only text"),
    ],
)
def test_a_row_that_cannot_be_taught_is_named(fields, cause):
    with pytest.raises(DataError, match=f"^f:7: .*{cause}"):
        turns_of(Row(fields, "f:7"))


def tokenised(tmp_path, rows, length=200, use="chat", **settings):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    source = TokenisedSource(
        WeightedSource(path="rows.jsonl", use=use, **settings), tmp_path, TOKENIZER, length, tmp_path
    )
    return [source[number] for number in range(len(source.training))]


def answers(documents):
    return [TOKENIZER.decode(ids[roles == ANSWER]) for ids, roles in documents]


def test_only_answers_are_learnt_and_they_follow_the_prompt_that_generation_uses(tmp_path):
    messages = [{"role": "system", "content": "Be brief."}, *MESSAGES, *MESSAGES]
    (document,) = tokenised(tmp_path, [{"messages": messages}])
    assert answers([document]) == [" Ada<|end|> Ada<|end|>"]
    (prompt,) = prompt_ids(TOKENIZER, ["Be brief.\n\nWho?"])
    assert document.ids_T[: document.role_T.argmax()].tolist() == prompt.tolist()


def test_abstention_is_one_token_and_may_be_left_out(tmp_path):
    rows = [{"context": "Ada.", "question": "Who?", "answers": found} for found in (["Ada", "She"], [])]
    assert answers(tokenised(tmp_path, rows)) == [" Ada<|end|>", "<|unknown|><|end|>"]
    assert answers(tokenised(tmp_path, rows, unanswerable=False)) == [" Ada<|end|>"]


def test_nothing_is_cut_in_mid_sentence_and_what_is_left_out_is_counted(tmp_path, caplog):
    rows = [{"prompt": "Who?", "response": text} for text in ("One. Two too. Three.", "A" * 14, "Yes.")]
    rows.append({"prompt": "Who?" * 99, "response": "No."})
    assert answers(tokenised(tmp_path, rows, answer_characters=13)) == [
        " One. Two too.<|end|>",
        " Yes.<|end|>",
    ]
    assert "left out 2 of 4 rows" in caplog.text


def test_a_made_up_loop_starts_as_the_answer_and_only_its_repeats_are_avoided(tmp_path):
    rows = [{"prompt": f"Spell {number}", "response": "bcdefghijklm"} for number in range(30)]
    for ids, roles in tokenised(tmp_path, rows, use="loops"):
        assert set(roles) == {GIVEN, AVOIDED}
        first = roles.argmax()
        assert (roles[first:] == AVOIDED).all()
        assert " bcdefghijklm".startswith(TOKENIZER.decode(ids[: first - 1]).split("Agent:")[1])
        period = next(back for back in range(1, 9) if ids[first - 1 - back] == ids[first - 1])
        assert ids[first:].tolist() == ids[first - period : -period].tolist()


def test_squads_own_nested_file_is_a_source(tmp_path):
    questions = [{"question": "Who?", "answers": [{"text": "Ada", "answer_start": 0}]}]
    nested = {"data": [{"paragraphs": [{"context": "Ada.", "qas": questions * 2}]}]}
    assert answers(tokenised(tmp_path, [nested])) == [" Ada<|end|>"] * 2
