"""Reading a tokenizer.json."""

import json
from typing import Any

from amxsmall.errors import ModelError
from amxsmall.text.bpe import BytePairTokenizer
from amxsmall.text.tokens import Tokenizer
from amxsmall.text.unigram import UnigramTokenizer
from amxsmall.text.wordpiece import WordPieceTokenizer


def tokenizer_from_json(text: str) -> Tokenizer:
    """Read BERT-style word pieces, XLM-R-style Unigram pieces, or a BPE that `train_bpe` made."""
    try:
        document = json.loads(text)
        kind = document["model"].get("type") or _untyped_kind(document["model"])
        if kind == "Unigram":
            return UnigramTokenizer.from_document(document)
        if kind == "WordPiece":
            return WordPieceTokenizer(document)
        if kind == "BPE":
            return BytePairTokenizer.from_document(document)
        raise ValueError(f"its model is {kind!r}")
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(
            f"tokenizer.json is damaged or unsupported: {cause}. "
            "Use one that amxsmall wrote, or that of a BERT-style or XLM-R-style model."
        ) from error


def _untyped_kind(model: dict[str, Any]) -> str:
    """Older files, such as those of XLM-R and BERT themselves, do not name their kind."""
    return "Unigram" if "unk_id" in model else "BPE" if "merges" in model else "WordPiece"
