"""Degeneration: what happens when a model reads its own output, without teacher forcing?

One that predicts real text well can still fall into a loop, and be too certain for sampling to help.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import entr, softmax

from amxsmall.errors import AmxsmallError
from amxsmall.lab.diagnostics.finding import Finding
from amxsmall.lab.diagnostics.teacher_forcing import forced_logits
from amxsmall.model.decoding import PackedModel
from amxsmall.model.generation import PartialOutput, decode_steps
from amxsmall.model.language import LanguageModel
from amxsmall.model.network import Network
from amxsmall.model.sampling import Sampling
from amxsmall.model.scoring import batches_of
from amxsmall.tasks.generation.scores import is_loop
from amxsmall.text import chat

PROMPTS, PROMPT_TOKENS, NEW_TOKENS = 16, 32, 64
TAIL, CERTAIN = 16, 0.95  # A loop has collapsed if its last tokens have this mean probability.
MOST_PROMPTS = 0.25  # The share that may loop, or collapse.


def check_free_running(model: LanguageModel, network: Network, documents: Sequence[np.ndarray]) -> Finding:
    documents = documents[:: max(1, len(documents) // PROMPTS)][:PROMPTS]
    outputs = [PartialOutput(number, _prompt(model, document)) for number, document in enumerate(documents)]
    try:
        packed = PackedModel.pack(model.config, model.weights, "fp32")
        steps = decode_steps(model, packed, outputs, Sampling(max_tokens=NEW_TOKENS), len(outputs))
    except AmxsmallError as error:
        return Finding("skipped", f"It cannot write: {error}")
    for _ in steps:  # Each adds a token to the outputs.
        pass

    rows = [_judged(model, network, output) for output in outputs]
    forced_entropy_N, forced_top_N = certainty(network, documents)
    loops, collapses = (sum(row[key] for row in rows) for key in ("loops", "collapsed"))
    figures = {
        "forced_entropy": float(forced_entropy_N.mean()),
        "free_entropy": float(np.mean([row["entropy"] for row in rows])),
        "forced_top_probability": float(forced_top_N.mean()),
        "free_top_probability": float(np.mean([row["top_probability"] for row in rows])),
        "loop_share": loops / len(rows),
        "collapsed_share": collapses / len(rows),
    }
    seen = (
        f"Of {len(rows)} greedy generations, {loops} loop and {collapses} collapse. The entropy in nats is "
        f"{figures['free_entropy']:.2f} on its own text and {figures['forced_entropy']:.2f} on real text."
    )
    if figures["collapsed_share"] > MOST_PROMPTS:
        advice = "It is certain of its loops, so sampling will not free it. Post-train it."
        return Finding("failed", f"{seen} {advice}", figures, rows)
    if figures["loop_share"] > MOST_PROMPTS:
        advice = "Small pretrained models often loop. Generate with a temperature, or post-train it."
        return Finding("warning", f"{seen} {advice}", figures, rows)
    return Finding("ok", seen, figures, rows)


def certainty(network: Network, documents: Iterable[np.ndarray]) -> np.ndarray:
    """At each place, the entropy of the next token and the probability of the likeliest, (2, N)."""
    parts = []
    for logits_RV, _ in forced_logits(network, batches_of(list(documents))):
        chances_RV = softmax(logits_RV, axis=1)
        parts.append((entr(chances_RV).sum(axis=1), chances_RV.max(axis=1)))
    return np.concatenate(parts, axis=1)


def _prompt(model: LanguageModel, document: np.ndarray) -> np.ndarray:
    if model.chat:
        return chat.prompt_ids(model.tokenizer, [model.tokenizer.decode(document[1 : 1 + PROMPT_TOKENS])])[0]
    return document[: 1 + min(PROMPT_TOKENS, len(document) // 2)]  # A whole text would leave nothing to add.


def _judged(model: LanguageModel, network: Network, output: PartialOutput) -> dict[str, Any]:
    """Decoding gives the logits of a forward pass, so one pass over the result shows what each step saw."""
    written = output.ids + [model.tokenizer.end_id] * output.stopped
    entropy_N, top_N = certainty(network, [np.append(output.prompt, written)])[:, -len(written) :]
    loops = is_loop(output.ids)
    return {
        "prompt": model.tokenizer.decode(output.prompt[1:]),
        "generation": model.tokenizer.decode(output.ids),
        "entropy": float(entropy_N.mean()),
        "top_probability": float(top_N.mean()),
        "stopped": output.stopped,
        "loops": loops,
        "collapsed": bool(loops and not output.stopped and top_N[-TAIL:].mean() >= CERTAIN),
    }
