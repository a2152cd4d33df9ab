"""A recipe that trains in a moment."""

import json
from pathlib import Path

MODEL = """
[model]
vocabulary_size = 300
width = 16
layers = ["swa", "lin"]
heads = 1
key_value_heads = 1
head_width = 16
mlp_width = 16
experts = { count = 4, chosen = 2, block = 16 }
"""
REST = """
[budget]
tokens = 7680
[training]
batch_tokens = 256
document_tokens = 64
negatives = 64
learning_rate = 0.02
validation_tokens = 300
checkpoint_steps = 8
[[phase]]
name = "foundation"
share = 2
source = [{ path = "prose.jsonl", weight = 3 }, { probe = "add" }]
[[phase]]
name = "anneal"
source = [{ path = "prose.jsonl" }]
"""


def log_of(name):
    return [json.loads(line) for line in Path(f"{name}.work/log.jsonl").read_text().splitlines()]
