import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import amxsmall
from amxsmall import Generator
from amxsmall.autograd import no_grad
from amxsmall.errors import DataError, UsageError
from amxsmall.kernels import backend
from amxsmall.kernels.drawing import Filters
from amxsmall.model.generation import END, START, UNKNOWN
from amxsmall.model.language import readout
from amxsmall.model.network import Batch
from amxsmall.tasks.generation.scores import generation_scores, is_loop
from tests import parrot, tiny
from tests.parrot import GREETING, RAINED, SIGNED
from tests.tiny import usual_examples

WHO = "Who signed it?"


@pytest.fixture(scope="module")
def chatting():
    return Generator(parrot.trained())


def changed(generator, **changes):
    return Generator(replace(generator.model, **changes))


def test_it_answers_stops_and_abstains(chatting):
    assert chatting.generate(WHO, SIGNED) == "Ada signed it"
    assert chatting.generate([WHO, "Greet me", WHO], [RAINED, None, SIGNED]) == [
        None,
        GREETING,
        "Ada signed it",
    ]
    assert chatting.generate(np.array([WHO, WHO]), RAINED) == [None, None]
    assert chatting.generate([]) == []


def test_it_abstains_only_with_a_passage_and_a_lead_above_its_margin(chatting):
    (guess,) = chatting.complete([WHO], RAINED, abstain=False)
    assert guess.lead > 0 and guess.ids and UNKNOWN not in guess.ids and not guess.abstained
    assert changed(chatting, abstention_margin=guess.lead - 0.01).generate(WHO, RAINED) is None
    for margin in guess.lead, None:
        assert changed(chatting, abstention_margin=margin).complete([WHO], RAINED) == [guess]
    for done in chatting.complete(["Guess"] * 3, [None, "", " \n"]):
        assert done.lead > 0 and not done.abstained
    assert changed(chatting, chat=False, abstention_margin=-1e9).generate(WHO, RAINED) is not None


@pytest.mark.parametrize("prompt", ["", "My card", tiny.TEXTS[0] * 5])
def test_a_pretrained_model_continues_with_the_best_tokens_of_the_full_pass(prompt):
    model = parrot.untrained()
    (done,) = Generator(model, precision="fp32").complete([prompt], max_tokens=50)
    ids = np.concatenate([[START], model.tokenizer.encode([prompt]).ids, done.ids])
    network = model.network()
    with no_grad():
        logits = readout(network, network.states(Batch(ids, 0 * ids, np.array([0, len(ids)])))).data
    logits, written = logits[done.prompt_tokens - 1 :][:50], [*done.ids, *[END] * done.stopped]
    unknown, logits[:, [START, UNKNOWN]] = logits[0, UNKNOWN], -np.inf
    assert written == logits.argmax(axis=1).tolist() and len(written) > 10
    assert done.lead == pytest.approx(unknown - logits[0].max(), abs=1e-3)
    assert done.prompt_tokens == len(ids) - len(done.ids)


@usual_examples(15)
@given(
    st.lists(st.sampled_from([WHO, "Sing", "Greet me", *tiny.TEXTS[:9]]), min_size=2, max_size=20),
    st.sampled_from([2, 9, 64]),
    st.sampled_from(["fp32", "bf16", "int8"]),
    st.sampled_from([{}, {"temperature": 2, "seed": 3}, {"top_k": 9, "top_p": 0.99, "no_repeat": 2}]),
)
def test_an_answer_does_not_depend_on_its_batch_mates(prompts, batch_size, precision, sampling):
    generator = Generator(parrot.trained(), precision=precision, batch_size=batch_size)
    alone = {prompt: generator.complete([prompt], max_tokens=20, **sampling)[0] for prompt in set(prompts)}
    assert generator.complete(prompts, max_tokens=20, **sampling) == [alone[prompt] for prompt in prompts]


def test_the_seed_decides_what_is_drawn_and_a_filter_implies_drawing():
    generator = Generator(parrot.untrained())
    assert generator.generate("a", seed=1) == generator.generate("a", seed=2)
    assert generator.generate("a", top_k=50, seed=1) == generator.generate(
        "a", top_k=50, temperature=1, seed=1
    )
    assert generator.generate("a", top_k=50, seed=1) != generator.generate("a", top_k=50, seed=2)
    for narrow in {"top_k": 1}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-300}:
        assert generator.generate("a", **narrow) == generator.generate("a")


@pytest.mark.parametrize("kernels", [backend.NUMPY, backend.NUMBA])
@pytest.mark.parametrize(
    ("filters", "weights"),
    [
        (Filters(1.0, 5, 1.0, 0.0), [1, 4, 0, 2, 3]),
        (Filters(0.5, 5, 1.0, 0.0), [1, 16, 0, 4, 9]),
        (Filters(1.0, 3, 1.0, 0.0), [0, 4, 0, 2, 3]),
        (Filters(1.0, 5, 0.75, 0.0), [0, 4, 0, 2, 3]),
        (Filters(1.0, 3, 0.75, 0.0), [0, 4, 0, 0, 3]),
        (Filters(1.0, 5, 1.0, 0.6), [0, 4, 0, 0, 3]),
    ],
)
def test_tokens_are_drawn_in_proportion_to_what_the_filters_leave(kernels, filters, weights):
    logits = np.float32([0, np.log(4), -np.inf, np.log(2), np.log(3)])
    draws = 10 * sum(weights)
    drawn = kernels.draw(
        np.tile(logits, (draws, 1)), np.zeros(5, np.float32), (np.arange(draws) + 0.5) / draws, filters
    )
    assert np.bincount(drawn).tolist() == [10 * weight for weight in weights]


@pytest.mark.parametrize("run", [1, 2, 4])
def test_the_ngram_ban_ends_a_loop_at_its_first_repeat(chatting, run):
    (free,), (banned,) = chatting.complete(["Sing"]), chatting.complete(["Sing"], no_repeat=run)

    def repeats(ids):
        return max(Counter(ids[at : at + run] for at in range(len(ids) - run + 1)).values(), default=0) > 1

    assert is_loop(free.ids) and not repeats(banned.ids)
    first = next(end for end in range(len(free.ids)) if repeats(free.ids[: end + 1]))
    assert banned.ids[:first] == free.ids[:first]


def test_the_ngram_ban_lets_it_copy_the_passage(chatting):
    assert chatting.generate(WHO, SIGNED, no_repeat=2) == "Ada signed it"


def test_rare_tokens_are_banned_but_never_the_end_or_an_abstention(chatting):
    first, counts = chatting.complete(["Greet me"])[0].ids[0], chatting.model.token_counts.copy()
    counts[[first, END, UNKNOWN]] = 31, 0, 0
    strict = changed(chatting, token_counts=counts)
    assert first not in strict.complete(["Greet me"])[0].ids
    assert strict.generate("Greet me", min_token_count=31) == GREETING
    assert strict.generate(WHO, RAINED) is None
    with pytest.raises(UsageError, match=r"101 bans every token.*100 times"):
        strict.stream("Greet me", min_token_count=101)


def test_no_special_token_is_ever_written():
    drawn = Generator(parrot.untrained()).complete(tiny.TEXTS, temperature=100, max_tokens=60)
    assert set(range(400)) - {token for done in drawn for token in done.ids} == {START, UNKNOWN, END}


def test_a_stream_keeps_characters_whole_and_joins_up_to_the_answer(chatting):
    stream = chatting.stream("Greet me")
    pieces = list(stream)
    assert "".join(pieces) == GREETING and pieces[-1] == "🙂" and len(stream.completion.ids) > len(pieces)
    assert list(chatting.stream(WHO, RAINED)) == []
    for generator in chatting, Generator(parrot.untrained()):
        for tokens in range(1, 20):  # These stop inside characters, and write bytes that spell none.
            sampling = {"max_tokens": tokens, "temperature": 3 * (tokens % 2), "seed": tokens}
            assert "".join(generator.stream("Greet me", **sampling)) == generator.generate(
                "Greet me", **sampling
            )


def test_it_survives_saving_and_pickling(chatting, tmp_path):
    expected = chatting.complete([WHO, WHO], [SIGNED, RAINED])
    chatting.save(tmp_path / "model")
    for copy in pickle.loads(pickle.dumps(chatting)), amxsmall.load(tmp_path / "model"):
        assert copy.complete([WHO, WHO], [SIGNED, RAINED]) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "the prompt is empty"),
        ([["a", ""]], r"prompts\[1\] is empty"),
        ([["a", None]], r"prompts\[1\] is None"),
        ([["a"], [float("nan")]], r"context\[0\] is nan"),
        ([["a"], ["b", "c"]], "1 prompts but 2 contexts"),
        ([b"a"], "not a bytes"),
    ],
)
def test_wrong_prompts_are_named(chatting, arguments, message):
    with pytest.raises(DataError, match=message):
        chatting.generate(*arguments)


@pytest.mark.parametrize(
    "setting",
    [
        {"max_tokens": 0},
        {"temperature": float("nan")},
        {"top_k": 0.5},
        {"top_p": 2},
        {"seed": None},
        {"topk": 1},
    ],
)
def test_wrong_settings_are_named(chatting, setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        chatting.generate("a", **setting)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ("", False),
        ("aa", False),
        ("aaa", True),
        ("ababa", False),
        ("ababab", True),
        ("abcabcabc", True),
        ("xaaaaa", False),
        ("xaaaaaa", True),
        ("abcd1abcd2", False),
        ("abcd1abcd2abcd", True),
        ("abc1abc2abc3", False),
    ],
)
def test_what_counts_as_a_loop(tokens, expected):
    assert is_loop(tokens.encode()) is expected


def test_only_a_real_answer_counts_as_stopping(chatting):
    good, abstention, loop = chatting.complete([WHO, WHO, "Sing"], [SIGNED, RAINED, None])
    others = [replace(loop, stopped=True), replace(good, stopped=False), replace(good, text=" ")]
    assert generation_scores([good, abstention, *others]) == {"stop_rate": 0.2, "loop_rate": 0.2}


def test_evaluation_follows_squads_rules(chatting):
    rows = [(SIGNED, WHO), (SIGNED, WHO), (RAINED, WHO), (RAINED, WHO)]
    scores = chatting.evaluate(rows, [["Bob", "ada signed it!"], "Ada", [], "Ada"])
    assert scores["exact_match"] == 0.5
    assert scores["answerable_f1"] == pytest.approx(1.5 / 3)
    assert (scores["over_abstention"], scores["false_answers"]) == (pytest.approx(1 / 3), 0)
