"""Both tokenizers beside Hugging Face's, on one thread, in nanoseconds of CPU time a token.

    python bench/tokenizing.py DATA

DATA holds classify/banking77 (short rows) and classify/newsgroups20 (long ones). Ours gives ids,
offsets and features; Hugging Face's gives ids.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import tokenizers

from amxsmall.text.bpe_training import train_bpe
from amxsmall.text.rows.reader import read_rows
from amxsmall.text.rows.row import Row
from amxsmall.text.tokenizer_file import tokenizer_from_json
from amxsmall.text.tokens import Tokenizer

SHIPPED = Path(__file__).parents[1] / "amxsmall/shipped/base/tokenizer.json"
FILES = {"banking77": "train.csv", "newsgroups20": "train.jsonl.gz"}
BATCH_ROWS = 256


def read_texts(path: Path, most: int | None) -> list[str]:
    return [row.fields["text"] for row in islice(read_rows([str(path)]), most) if isinstance(row, Row)]


def cpu_seconds(encode: Callable[[list[str]], object], batches: list[list[str]]) -> float:
    start = time.process_time()
    for batch in batches:
        encode(batch)
    return time.process_time() - start


def compare(ours: Tokenizer, texts: list[str]) -> tuple[float, float]:
    """Our seconds a token and theirs: the best of five turns each, after checking the ids."""
    peer = tokenizers.Tokenizer.from_str(ours.to_json()).compile()
    theirs = partial(peer.encode_batch, add_special_tokens=False, encode_special_tokens=True)
    tokens = ours.encode(texts)
    for row, expected in enumerate(theirs(texts)):
        if tokens.ids[tokens.bounds[row] : tokens.bounds[row + 1]].tolist() != expected.ids:
            raise SystemExit(f"The ids differ on row {row}: {texts[row][:80]!r}")
    batches = [texts[start : start + BATCH_ROWS] for start in range(0, len(texts), BATCH_ROWS)]
    turns = [(cpu_seconds(ours.encode, batches), cpu_seconds(theirs, batches)) for _ in range(5)]
    return min(turn[0] for turn in turns) / len(tokens.ids), min(turn[1] for turn in turns) / len(tokens.ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--word-pieces", type=Path, default=SHIPPED, help="a BERT-style tokenizer.json")
    parser.add_argument("--rows", type=int, help="read only so many rows of each set")
    args = parser.parse_args()
    tokenizers.set_max_threads(1)

    sets = {name: read_texts(args.data / "classify" / name / file, args.rows) for name, file in FILES.items()}
    kinds = {
        "word pieces": tokenizer_from_json(args.word_pieces.read_text("utf-8")),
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
