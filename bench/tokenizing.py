"""Our tokenizers beside Hugging Face's, on one thread, in nanoseconds of CPU time a token.

    python bench/tokenizing.py DATA

DATA holds classify/banking77 (short rows) and classify/newsgroups20 (long ones). Ours gives ids,
offsets and features; Hugging Face's gives ids. The peer is tokenizers 1.0, which is far faster than the
versions with offsets that teachers need: `pip install 'tokenizers>=1'` in an environment of its own.
"""

import timing  # isort: split

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tokenizers
from sets import read_split

from amxsmall.model import folder
from amxsmall.text.bpe_training import train_bpe
from amxsmall.text.tokenizer_file import tokenizer_from_json
from amxsmall.text.tokens import Tokenizer
from amxsmall.text.unigram import MARKER, UnigramTokenizer

WORD_PIECES, UNIGRAM = (folder.SHIPPED / name / folder.TOKENIZER for name in ("base", "multilingual"))
BATCH_ROWS = 256


def encode_all(encode: Callable[[list[str]], object], batches: list[list[str]]) -> None:
    for batch in batches:
        encode(batch)


def compare(ours: Tokenizer, texts: list[str]) -> tuple[float, float]:
    """Our seconds a token and theirs: the best of five turns each, after checking the ids."""
    peer = tokenizers.Tokenizer.from_str(ours.to_json()).compile()
    theirs = partial(peer.encode_batch, add_special_tokens=False, encode_special_tokens=True)
    tokens = ours.encode(texts)
    left_out = ours.pieces().index(MARKER) if isinstance(ours, UnigramTokenizer) else None
    for row, encoded in enumerate(theirs(texts)):
        expected = [token for token in encoded.ids if token != left_out]
        if tokens.ids[tokens.bounds[row] : tokens.bounds[row + 1]].tolist() != expected:
            raise SystemExit(f"The ids differ on row {row}: {texts[row][:80]!r}")
    batches = [texts[start : start + BATCH_ROWS] for start in range(0, len(texts), BATCH_ROWS)]
    ways = {"ours": partial(encode_all, ours.encode, batches), "theirs": partial(encode_all, theirs, batches)}
    seconds = timing.fastest(ways, 5)
    return seconds["ours"] / len(tokens.ids), seconds["theirs"] / len(tokens.ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--word-pieces", type=Path, default=WORD_PIECES, help="a BERT-style tokenizer.json")
    parser.add_argument("--unigram", type=Path, default=UNIGRAM, help="an XLM-R-style tokenizer.json")
    parser.add_argument("--rows", type=int, help="read only so many rows of each set")
    args = parser.parse_args()
    tokenizers.set_max_threads(1)

    sets = {
        name: read_split(args.data, name, "train")[0][: args.rows] for name in ("banking77", "newsgroups20")
    }
    kinds = {
        "word pieces": tokenizer_from_json(args.word_pieces.read_text("utf-8")),
        "Unigram": tokenizer_from_json(args.unigram.read_text("utf-8")),
        "byte pairs": train_bpe(sets["newsgroups20"], 16_384),
    }
    print(f"| tokenizer | rows | ours, ns | tokenizers {tokenizers.__version__}, ns | speed-up |")
    print("| --- | --- | --- | --- | --- |")
    for kind, tokenizer in kinds.items():
        for name, texts in sets.items():
            ours, theirs = compare(tokenizer, texts)
            print(f"| {kind} | {name} | {ours * 1e9:.0f} | {theirs * 1e9:.0f} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
