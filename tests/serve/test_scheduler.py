"""The order of work in one worker, with arrivals that the test times."""

import json

import pytest

from amxsmall.errors import UsageError
from amxsmall.serve.messages import CHAT, COMPLETIONS, PREDICT, Call, Cancel
from amxsmall.serve.settings import ServeSettings
from amxsmall.serve.worker import plans, predicting
from amxsmall.serve.worker.catalogue import Catalogue
from amxsmall.serve.worker.scheduler import Scheduler
from tests import tiny

LONG = " ".join(tiny.TEXTS * 8)


@pytest.fixture(scope="module")
def catalogue(models):
    return Catalogue(ServeSettings([str(path) for path in models.iterdir()]))


@pytest.fixture(autouse=True)
def turns_of_one_size(monkeypatch):
    monkeypatch.setattr(predicting, "TURN_SECONDS", 0)
    plans.predict_plan.cache_clear()


def predict(id, texts, model="encoder", **more):
    return Call(
        id, PREDICT, json.dumps({"model": model, "rows": [{"text": text} for text in texts], **more}).encode()
    )


def complete(id, prompt, **more):
    return Call(id, COMPLETIONS, json.dumps({"model": "parrot", "prompt": prompt, **more}).encode())


def serve(catalogue, first, *later):
    """Each of `later` arrives at one look for messages. Gives the last replies, in order, and the work."""
    sent, arrivals = [], iter(later)
    scheduler = Scheduler(catalogue, lambda: next(arrivals, []), sent.append)
    scheduler.take(first)
    scheduler.run()
    replies = {reply.id: reply for progress in sent for reply in progress.replies if reply.is_last}
    return replies, [work for progress in sent for work in progress.work]


def answer(reply):
    body = json.loads(reply.body)
    return body.get("rows") or body["choices"]


def test_requests_that_arrive_together_share_a_batch_unless_their_options_differ(catalogue):
    calls = [predict(id, tiny.TEXTS[id : id + 2], "intent", top_k=1 + (id == 2)) for id in range(5)]
    replies, work = serve(catalogue, calls[0], calls[1:])
    assert [one.rows for one in work] == [8, 2]
    assert replies == {call.id: serve(catalogue, call)[0][call.id] for call in calls}


def test_a_fast_model_takes_larger_turns_up_to_a_limit(catalogue, monkeypatch):
    monkeypatch.setattr(predicting, "TURN_SECONDS", 1000)
    rows = [one.rows for one in serve(catalogue, predict(0, ["Hello"] * 10_000, "intent"))[1]]
    assert [round(count / rows[0]) for count in rows[:5]] == [1, 2, 4, 8, 8]


def test_a_prompt_joins_a_decoder_that_is_under_way(catalogue):
    calls = complete(0, "Sing"), complete(1, "Greet me")
    replies, work = serve(catalogue, calls[0], [], calls[1:])
    alone = [serve(catalogue, call) for call in calls]
    assert len(work) == len(alone[0][1])
    assert [answer(replies[id]) for id in (0, 1)] == [answer(alone[id][0][id]) for id in (0, 1)]


HUGE = {
    "many rows": predict(0, tiny.TEXTS * 8),
    "one text": predict(0, [LONG]),
    "one text for spans": predict(0, [LONG], "spans"),
    "one passage": predict(0, [LONG], "reader", question="Who?"),
    "one prompt": complete(0, LONG, max_tokens=1),
    "many tokens": complete(0, "Sing", n=64),
}


@pytest.mark.parametrize("huge", HUGE.values(), ids=HUGE)
def test_a_huge_request_lets_small_ones_pass_and_neither_changes(catalogue, huge):
    small = [predict(1, ["Hello"]), complete(2, "Greet me", max_tokens=1)]
    replies, _ = serve(catalogue, huge, [], small)
    assert list(replies)[-1] == 0
    for call in huge, *small:
        assert answer(replies[call.id]) == answer(serve(catalogue, call)[0][call.id])


def test_small_requests_without_end_do_not_starve_a_huge_one(catalogue):
    replies, _ = serve(catalogue, HUGE["many rows"], *([predict(id, ["a"], "intent")] for id in range(1, 40)))
    assert list(replies).index(0) < 20


@pytest.mark.parametrize("huge", HUGE.values(), ids=HUGE)
def test_a_cancelled_request_gets_no_more_work(catalogue, huge):
    replies, work = serve(catalogue, huge, [], [Cancel(0)])
    assert not replies and len(work) <= 1
    assert sum(one.tokens for one in work) < sum(one.tokens for one in serve(catalogue, huge)[1]) / 2


def test_a_cancelled_prompt_leaves_the_decoder_to_its_mates(catalogue):
    replies, work = serve(catalogue, complete(0, "Sing"), [complete(1, "Sing")], [Cancel(0)])
    alone, _ = serve(catalogue, complete(1, "Sing"))
    assert list(replies) == [1] and answer(replies[1]) == answer(alone[1])
    assert {one.tokens for one in work[1:]} == {1}


def test_a_fault_on_one_text_fails_only_its_request_and_is_logged_without_it(catalogue, monkeypatch, caplog):
    annotator, secret = catalogue.predictors["intent"].annotator, "a secret"
    annotate = annotator.annotate
    monkeypatch.setattr(
        annotator, "annotate", lambda texts, how: {}[secret] if secret in texts else annotate(texts, how)
    )
    replies, _ = serve(catalogue, predict(0, ["a"], "intent"), [predict(1, [secret], "intent")])
    assert (replies[0].status, replies[1].status) == (200, 500)
    assert "KeyError" in caplog.text and secret not in caplog.text


def test_a_reply_has_a_limit_too(catalogue, monkeypatch):
    monkeypatch.setattr(ServeSettings, "max_reply_bytes", 10_000)
    assert serve(catalogue, predict(0, tiny.TEXTS))[0][0].status == 413


def test_the_servers_options_apply_to_the_models_that_take_them_unless_a_request_says(models):
    names = [str(models / name) for name in ("intent", "spans", "parrot")]
    catalogue = Catalogue(ServeSettings(names, prediction={"top_k": 2}))
    calls = predict(0, ["a"], "intent"), predict(1, ["a"], "intent", top_k=1), predict(2, ["a"], "spans")
    replies, _ = serve(catalogue, calls[0], calls[1:])
    assert [len(answer(replies[id])[0].get("top_labels", [])) for id in range(3)] == [2, 1, 0]
    assert catalogue.endpoints["parrot"] == [CHAT, COMPLETIONS]
    with pytest.raises(UsageError, match="--top-k"):
        Catalogue(ServeSettings(names[1:], prediction={"top_k": 2}))


def test_a_pattern_can_come_from_the_command_line(models):
    catalogue = Catalogue(
        ServeSettings([str(models / "spans")], prediction={"patterns": [("order", r"#\d+")]})
    )
    (row,) = answer(serve(catalogue, predict(0, ["Where is #123?"], "spans"))[0][0])
    assert ("order", "#123") in [(span["label"], span["text"]) for span in row["predicted_spans"]]


def test_a_folder_is_served_under_its_own_name_which_must_be_its_alone(models, tmp_path):
    (odd := tmp_path / "lr=0.1").symlink_to(models / "spans")
    names = [f"{models / 'spans'}/", str(odd), f"other={odd}"]
    assert list(Catalogue(ServeSettings(names)).endpoints) == ["spans", "lr=0.1", "other"]
    with pytest.raises(UsageError, match="Two models would be called 'spans'"):
        Catalogue(ServeSettings([names[0], f"spans={odd}"]))
