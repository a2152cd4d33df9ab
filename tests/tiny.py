"""Networks and rows small enough to train in a moment."""

import base64
import json
import string
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from amxsmall.cli.demo import SAMPLES
from amxsmall.model import folder
from amxsmall.model.config import Config, Experts
from amxsmall.model.int8_table import Int8Table
from amxsmall.model.network import Batch
from amxsmall.model.weights import initial_weights
from amxsmall.text.bpe_training import train_bpe
from amxsmall.text.tokenizer_file import tokenizer_from_json
from amxsmall.text.tokens import special_token_entry

USUAL_EXAMPLES = 40  # Of a property test.
FIXTURES = Path(__file__).parent / "fixtures"
TICKETS = SAMPLES / "tickets.jsonl"
ROWS = [json.loads(line) for line in TICKETS.read_text(encoding="utf-8").splitlines()]
TEXTS, LABELS, SPANS = ([row[key] for row in ROWS] for key in ("text", "label", "spans"))

CONFIG = Config(50, 32, ("swa", "lin"), 2, 1, 16, 24, 8, token_features=True, neighbour_mixing=True)

dense_configs = st.builds(
    replace,
    st.just(CONFIG),
    layers=st.lists(st.sampled_from(["swa", "lin"]), min_size=1, max_size=3),
    key_value_heads=st.sampled_from([1, 2]),
    window=st.sampled_from([1, 5, 64]),
    causal=st.booleans(),
    token_features=st.booleans(),
    neighbour_mixing=st.booleans(),
)
expert_settings = st.builds(
    Experts,
    count=st.sampled_from([4, 6]),
    chosen=st.sampled_from([1, 2]),
    shared=st.sampled_from([0, 1]),
    block=st.sampled_from([1, 3, 16]),
    routing=st.sampled_from(["window", "prefix"]),
    family=st.sampled_from([1, 2]),
)
expert_configs = st.builds(
    lambda config, experts: replace(config, layers=(*config.layers[:2], "lin")[::-1], experts=experts),
    dense_configs,
    expert_settings,
)
configs = dense_configs | expert_configs
seeds = st.integers(0, 2**32 - 1)


def usual_examples(count, **more):
    """Settings for a property that is slower or quicker than most. A profile that explores scales them."""
    return settings(max_examples=count * settings.default.max_examples // USUAL_EXAMPLES, **more)


def lively_weights(config, rng):
    """A new network's branches are nearly silent, which would hide their faults."""
    weights = initial_weights(config, rng)
    return {name: x + 0.2 * rng.standard_normal(x.shape, np.float32) for name, x in weights.items()}


def random_batch(lengths, rng):
    T = sum(lengths)
    return Batch(rng.integers(0, 50, T), rng.integers(0, 16, T), np.cumsum([0, *lengths]))


def encoder():
    tokenizer = train_bpe(TEXTS, 600, fold_case=True)
    config = replace(CONFIG, vocabulary_size=tokenizer.vocabulary_size)
    return folder.Stored(folder.ENCODER, config, tokenizer, initial_weights(config, np.random.default_rng(0)))


def multilingual_encoder(words=()):
    """Stored as `multilingual` is: Unigram pieces, here the sample rows' and `words`, and an int8 table."""
    common = Counter(word for text in TEXTS for word in text.split() if word.isalpha()).most_common(140)
    pieces = [*string.ascii_letters, *string.digits, *".,?$'", *(f"▁{word}" for word, _ in common)]
    pieces += [piece for word in words for piece in (*word, word, f"▁{word}")]
    tokenizer = tokenizer_from_json(json.dumps(unigram_document(dict.fromkeys(pieces, -8.0))))
    config = replace(CONFIG, vocabulary_size=tokenizer.vocabulary_size)
    weights = initial_weights(config, np.random.default_rng(0))
    weights["embedding"] = Int8Table.of(weights["embedding"])
    return folder.Stored(folder.ENCODER, config, tokenizer, weights)


def unigram_document(scores):
    """A tokenizer.json laid out as XLM-R's, with a few rules of each kind that its normaliser has."""
    rules = {"\n": " ", "\t": " ", "\x01": "", "Ａ": "A", "ﬁ": "fi", "…": "...", "e\u0301": "é", "𝐚": "a"}
    special = ["<s>", "<pad>", "<unk>"]
    metaspace = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    return {
        "version": "1.0",
        "added_tokens": [special_token_entry(name, n) for n, name in enumerate(special)],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": charsmap(rules)},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]},
        "model": {"unk_id": 2, "vocab": list((dict.fromkeys(special, 0.0) | {"▁": -4.0} | scores).items())},
    }


def charsmap(rules):
    """SentencePiece's double array, wastefully: each prefix has 256 units of its own for its children."""
    keys = {key.encode(): replacement for key, replacement in rules.items()}
    prefixes = sorted({key[:length] for key in keys for length in range(len(key) + 1)})
    base = {prefix: 256 * number for number, prefix in enumerate(prefixes, 1)}
    units, replacements = np.zeros(256 * (len(prefixes) + 1), "<u4"), b""
    units[0] = base[b""] << 10
    for prefix in prefixes[1:]:
        place = base[prefix[:-1]] ^ prefix[-1]
        units[place] = (place ^ base[prefix]) << 10 | (prefix in keys) << 8 | prefix[-1]
        if prefix in keys:
            units[base[prefix]] = 1 << 31 | len(replacements)
            replacements += keys[prefix].encode() + b"\0"
    return base64.b64encode(units.nbytes.to_bytes(4, "little") + units.tobytes() + replacements).decode()
