"""Each check passes a sound model, and catches its own failure when that is planted."""

from dataclasses import replace

import numpy as np
import pytest

from amxsmall.lab.diagnostics.branches import branch_shares
from amxsmall.lab.diagnostics.examination import examine
from amxsmall.lab.diagnostics.expert_use import check_expert_use, evenness
from amxsmall.lab.diagnostics.free_running import check_free_running
from amxsmall.lab.diagnostics.gains import check_gains, participation_ratio
from amxsmall.lab.diagnostics.vocabulary import check_vocabulary
from amxsmall.model.decoding import Decoder, PackedModel
from tests.lab.patients import CONFIG, TEXTS, sample_for, trained

EXPERTS, ROUTER = "layers.1.experts", "layers.1.router"


def planted(name, change, model=None):
    model = model or trained()
    return replace(model, weights=model.weights | {name: change(model.weights[name]).astype(np.float32)})


def examined(model, texts=TEXTS):
    return examine(sample_for(model.stored(), texts), model)


def verdicts(findings, *names):
    return [findings[name].verdict for name in names]


def vocabulary(model):
    return check_vocabulary(model, model.network(), sample_for(model.stored()).batches())


def free_running(model, texts=TEXTS):
    return check_free_running(model, model.network(), sample_for(model.stored(), texts).documents)


def test_a_sound_model_passes_every_check():
    findings = examined(trained())
    assert verdicts(findings, *findings) == ["ok"] * 9


@pytest.mark.parametrize(("gain", "ratio"), [([3, -3, 3, 0], 3), ([0, 0], 0), ([1, 2], 25 / 17)])
def test_the_participation_ratio_counts_channels(gain, ratio):
    assert participation_ratio(np.array(gain, np.float32) * 1e12) == pytest.approx(ratio)


@pytest.mark.parametrize("name", ["final_norm", "layers.0.attention_norm", "layers.1.head_norm"])
@pytest.mark.parametrize(("share", "verdict"), [(1 / 16, "failed"), (3 / 16, "warning")])
def test_a_narrow_gain_is_caught_and_named(name, share, verdict):
    model = planted(name, lambda gain: np.arange(len(gain)) < share * len(gain))
    finding = check_gains(CONFIG, model.weights)
    assert finding.verdict == verdict
    assert name in finding.summary


def test_the_published_collapse_shows_in_the_gain_the_branch_and_the_ablation():
    findings = examined(planted("layers.1.mlp_norm", lambda gain: 0.01 * (np.arange(len(gain)) == 3)))
    assert verdicts(findings, "gains", "branches", "reassign") == ["failed"] * 3
    assert "layers.1.experts, makes 0.00%" in findings["branches"].summary


@pytest.mark.parametrize("branch", ["layers.0.attention", "layers.0.mlp", "layers.1.attention"])
def test_only_the_silenced_branch_is_silent(branch):
    model = planted(f"{branch}_out", np.zeros_like)
    shares = branch_shares(model.network(), sample_for(model.stored()).batches())
    assert [name for name, share in shares.items() if share < 0.01] == [branch]


def test_a_faint_branch_is_a_warning():
    assert examined(planted("layers.0.mlp_out", lambda x: x / 50))["branches"].verdict == "warning"


def test_experts_that_are_one_function_fool_all_but_the_ablations():
    findings = examined(planted(EXPERTS, lambda bank: bank[[0] * len(bank)]))
    assert verdicts(findings, "gains", "branches", "expert_use") == ["ok"] * 3
    assert verdicts(findings, "reassign", "permute", "swap") == ["failed", "warning", "warning"]
    assert findings["reassign"].figures["spread"] < 1e-5


def test_a_router_that_chooses_the_wrong_experts_is_told_from_experts_that_are_alike():
    findings = examined(planted(ROUTER, np.negative))
    assert verdicts(findings, "expert_use", "reassign", "swap") == ["ok", "warning", "warning"]


def test_a_router_that_ignores_the_text_is_caught():
    findings = examined(planted(ROUTER, np.zeros_like))
    assert verdicts(findings, "expert_use", "permute") == ["failed", "skipped"]
    (row,) = findings["expert_use"].rows
    assert row["shares"] == [0.5, 0.5, 0, 0, 0, 0, 0, 0]
    assert (row["effective_experts"], row["routing_entropy"]) == pytest.approx((2, np.log(8)))


def test_a_router_that_seldom_varies_is_a_warning():
    # The copies all make one choice, and outnumber the varied blocks fifteen to one.
    sample = sample_for(trained().stored(), ["z" * 12] * 250 + TEXTS[:2])
    assert check_expert_use(trained().network(), list(sample.batches())).verdict == "warning"


def test_evenness_does_not_blame_a_router_for_a_small_sample():
    random_BK = np.random.default_rng(1).random((16, 128)).argsort(axis=1)[:, :4]
    assert evenness(random_BK, 128) == pytest.approx(1, abs=0.05)
    assert 0.1 < evenness(random_BK[[0, 1] * 8], 128) < 0.5


def test_text_that_does_not_span_the_block_is_a_warning():
    findings = examined(trained(), ["abc", "qq", "z" * 9])
    assert verdicts(findings, "block_length", "expert_use", "permute") == ["warning", "skipped", "skipped"]
    lengths = np.array([*map(len, sample_for(trained().stored(), ["abc", "qq", "z" * 9]).documents)])
    assert findings["block_length"].figures["first_block_share"] == (lengths.sum() - 2) / lengths.sum()


def test_one_document_gives_no_verdict_on_the_ablations():
    assert verdicts(examined(trained(), TEXTS[:1]), "reassign", "permute", "swap") == ["skipped"] * 3


def test_rows_that_are_never_drawn_end_above_trained_ones():
    finding = vocabulary(trained(least_draws=0))
    assert finding.verdict == "warning"
    assert "sit above trained rows" in finding.summary


def shadowing_the_commas(row, ban):
    """A model in which this row was never counted, and wins wherever a comma should."""

    def shadow(table_VD):
        table_VD = table_VD.copy()
        table_VD[row] = 1.5 * table_VD[ord(",")]
        return table_VD

    counts_V = np.where(np.arange(CONFIG.vocabulary_size) == row, 0, trained().token_counts)
    return replace(planted("embedding", shadow), token_counts=counts_V, min_token_count=ban)


@pytest.mark.parametrize("ban", [0, 32])
@pytest.mark.parametrize("marker", ["start_id", "unknown_id", "end_id"])
def test_a_rare_marker_wins_only_if_decoding_would_write_it(marker, ban):
    figures = vocabulary(shadowing_the_commas(getattr(trained().tokenizer, marker), ban)).figures
    assert figures["win_share_after_ban"] == figures["win_share"]
    assert (figures["win_share"] > 0.005) == (marker == "end_id")


@pytest.mark.parametrize(("ban", "verdict"), [(32, "warning"), (0, "failed")])
def test_an_unseen_row_that_wins_is_caught_and_named(ban, verdict):
    finding = vocabulary(shadowing_the_commas(ord("~"), ban))
    (row,) = finding.rows
    assert (finding.verdict, row["token"], row["count"]) == (verdict, "~", 0)
    assert row["wins"] >= "".join(TEXTS).count(",")


@pytest.mark.parametrize(("count", "expected"), [(31, ["failed", "skipped"]), (32, ["ok", "ok"])])
def test_a_vocabulary_that_is_all_rare_or_all_trained(count, expected):
    model = replace(trained(), token_counts=np.full(CONFIG.vocabulary_size, count))
    assert [vocabulary(model).verdict, free_running(model).verdict] == expected


@pytest.mark.parametrize(("sharpness", "verdict"), [(1, "warning"), (20, "failed")])
def test_loops_are_told_from_collapse(sharpness, verdict):
    # With no branches, the tied readout finds the token that it has just read.
    weights = {k: x * (not k.endswith(("_out", "experts"))) for k, x in trained().weights.items()}
    model = planted(
        "final_norm", lambda gain: np.full_like(gain, sharpness), replace(trained(), weights=weights)
    )
    finding = free_running(model)
    assert (finding.verdict, finding.figures["loop_share"]) == (verdict, 1)


def test_the_figures_of_a_generation_are_those_of_its_steps():
    model, sample = trained(), sample_for(trained().stored(), TEXTS[:1])
    (row,) = free_running(model, TEXTS[:1]).rows
    assert row["prompt"] + row["generation"] == TEXTS[0]
    decoder, slot = Decoder(PackedModel.pack(CONFIG, model.weights, "fp32"), 1), np.array([0])
    decoder.begin(slot, [sample.documents[0][:32]])
    chances = [np.exp(decoder.step(slot, np.array([token]))[0]) for token in sample.documents[0][32:]]
    assert row["top_probability"] == pytest.approx(np.mean([x.max() / x.sum() for x in chances]), abs=1e-4)


def test_a_chat_model_is_prompted_through_its_template():
    (row,) = free_running(replace(trained(), chat=True), ["Why?"]).rows
    assert row["prompt"] == "User: Why?\nAgent:"
