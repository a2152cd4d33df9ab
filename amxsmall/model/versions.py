"""Which format a model needs. It is written in the oldest that holds it, which older releases can run."""

from collections.abc import Mapping
from typing import Any

from amxsmall.model.weights import LINE_BREAK, Arrays
from amxsmall.text.tokens import Tokenizer
from amxsmall.text.unigram import UnigramTokenizer

# All that a reader of format 1 knows, by task. It would refuse anything else as damage, or overlook it.
_SETTINGS = "start preset epochs learning_rate seed threads training_precision precision"
_FIELDS = dict.fromkeys(("text_field", "label_field", "question_field"), "")
_FORMAT_1_DETAILS = {
    "classification": {
        "labels": "names multi_label as_matrix",
        "joining": "network_weight ngram_weight bias alone_weight alone_bias threshold",
        "settings": f"{_SETTINGS} cascade",
        **_FIELDS,
    },
    "extraction": {
        "tagging": "layers whole_words",
        "span_finder": "span_cost eagerness weight bias",
        "settings": _SETTINGS,
        **_FIELDS,
    },
    "answering": {
        "abstention": "weight bias min_confidence",
        "settings": f"{_SETTINGS} false_answers min_confidence",
        **_FIELDS,
    },
}
_FORMAT_1_EXTRAS = {f"ngrams.{name}" for name in ("format", "hashes", "idf", "scales", "weights", "bias")}
_FORMAT_1_NGRAMS = 1


def task_fits_format_1(task: str, details: Mapping[str, Any], extras: Arrays) -> bool:
    if task in ("encoder", "generation"):
        return True
    if task not in _FORMAT_1_DETAILS or not extras.keys() <= _FORMAT_1_EXTRAS:
        return False
    if "ngrams.format" in extras and extras["ngrams.format"].item() != _FORMAT_1_NGRAMS:
        return False
    known = _FORMAT_1_DETAILS[task]
    return all(
        _is_known(value, known[name]) if name in known else not value for name, value in details.items()
    )


def network_fits_format_1(tokenizer: Tokenizer | None, tensors: Arrays) -> bool:
    """`tensors` are as they are written."""
    if tokenizer is None or isinstance(tokenizer, UnigramTokenizer) or tensors["embedding"].dtype.kind == "i":
        return False
    return LINE_BREAK not in tensors or not tensors[LINE_BREAK].any()


def _is_known(value: Any, keys: str) -> bool:
    return value.keys() <= set(keys.split()) if isinstance(value, dict) else isinstance(value, str | None)
