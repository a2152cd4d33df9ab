"""Under-trained tokens: do barely trained rows of the vocabulary win the argmax?

Training pushes down the rows that it draws. One that it seldom draws keeps its first logit, and wins
wherever the model has no better answer.
"""

from collections.abc import Iterable

import numpy as np

from amxsmall.lab.diagnostics.finding import Finding
from amxsmall.lab.diagnostics.teacher_forcing import forced_logits
from amxsmall.model.language import MIN_TOKEN_COUNT, LanguageModel
from amxsmall.model.network import Batch, Network

MOST_WINS = 0.005  # Of places. Where the text itself has a larger share of rare tokens, that is the limit.
_WINNERS_SHOWN = 5


def check_vocabulary(model: LanguageModel, network: Network, batches: Iterable[Batch]) -> Finding:
    counts_V, least = model.token_counts, max(MIN_TOKEN_COUNT, model.min_token_count)
    is_rare_V = counts_V < least
    rare, V = int(is_rare_V.sum()), len(counts_V)
    figures: dict[str, float] = {"rare_rows": rare, "unseen_rows": int(np.sum(counts_V == 0))}
    if rare == 0:
        return Finding("ok", f"Training saw each of the {V:,} tokens at least {least} times.", figures)
    if rare == V:
        return Finding("failed", f"Training saw no token {least} times. Train for longer.", figures)

    next_N, best_N, best_allowed_N, wrong_logits_V = _greedy_choices(model, network, batches)
    wrong_win_N, wrong_win_after_ban_N = (
        is_rare_V[ids_N] & (ids_N != next_N) for ids_N in (best_N, best_allowed_N)
    )
    figures |= {
        "rare_text_share": float(is_rare_V[next_N].mean()),
        "win_share": float(wrong_win_N.mean()),
        "win_share_after_ban": float(wrong_win_after_ban_N.mean()),
        "rare_logit": float(np.median(wrong_logits_V[is_rare_V])),
        "trained_logit": float(np.median(wrong_logits_V[~is_rare_V])),
    }
    wins_V = np.bincount(best_N[wrong_win_N], minlength=V)
    rows = [
        {"token": model.tokenizer.decode([row]), "count": int(counts_V[row]), "wins": int(wins_V[row])}
        for row in np.argsort(-wins_V, kind="stable")[:_WINNERS_SHOWN].tolist()
        if wins_V[row]
    ]

    seen = (
        f"Training saw {rare:,} of {V:,} tokens fewer than {least} times. "
        f"They wrongly win the argmax at {figures['win_share']:.1%} of places."
    )
    limit = max(MOST_WINS, figures["rare_text_share"])
    remedy = "Raise the floor of the negatives' proposal, or use a smaller vocabulary."
    if figures["win_share_after_ban"] > limit:
        return Finding("failed", f"{seen} Decoding does not ban them. {remedy}", figures, rows)
    if figures["win_share"] > limit:
        return Finding("warning", f"{seen} Only the ban keeps them out of answers. {remedy}", figures, rows)
    if figures["rare_logit"] > figures["trained_logit"]:
        above = "They sit above trained rows that are wrong, so they may win where the model is unsure."
        return Finding("warning", f"{seen} {above}", figures, rows)
    return Finding("ok", seen, figures, rows)


def _greedy_choices(
    model: LanguageModel, network: Network, batches: Iterable[Batch]
) -> tuple[np.ndarray, ...]:
    """At each place: the next token, and what greedy decoding would write without its ban and with it.
    Last, for each row, its mean logit over the places where it is wrong.
    """
    V = len(model.token_counts)
    without_ban_V, with_ban_V = model.allowed_tokens(0), model.allowed_tokens(model.min_token_count)
    columns, wrong_sums_V = [], np.zeros(V)
    for logits_RV, next_R in forced_logits(network, batches):
        wrong_sums_V += np.where(next_R[:, None] == np.arange(V), 0, logits_RV).sum(axis=0)
        best_R = np.where(without_ban_V, logits_RV, -np.inf).argmax(axis=1)
        best_allowed_R = np.where(with_ban_V, logits_RV, -np.inf).argmax(axis=1)
        columns.append((next_R, best_R, best_allowed_R))
    next_N, best_N, best_allowed_N = np.concatenate(columns, axis=1)
    wrong_places_V = len(next_N) - np.bincount(next_N, minlength=V)
    return next_N, best_N, best_allowed_N, wrong_sums_V / np.maximum(wrong_places_V, 1)
