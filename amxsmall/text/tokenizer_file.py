"""Reading a tokenizer.json."""

import json

from amxsmall.errors import ModelError
from amxsmall.text.bpe import BytePairTokenizer
from amxsmall.text.tokens import Tokenizer
from amxsmall.text.wordpiece import WordPieceTokenizer


def tokenizer_from_json(text: str) -> Tokenizer:
    """Read BERT-style word pieces, or a BPE that `train_bpe` made."""
    try:
        document = json.loads(text)
        kind = document["model"]["type"]
        if kind == "WordPiece":
            return WordPieceTokenizer(document)
        if kind == "BPE":
            return BytePairTokenizer.from_document(document)
        raise ValueError(f"its model is {kind!r}")
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(
            f"tokenizer.json is damaged or unsupported: {cause}. "
            "Use one that amxsmall wrote, or that of a BERT-style model."
        ) from error
