"""Hub models on our kernels against the same models in transformers: their agreement and their speeds.

python bench/teachers.py DATA [--models NAME ...]
"""

import timing  # isort: split

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

from amxsmall.recipes.sources import Source
from amxsmall.teacher.encoder import Encoder

MODELS = [
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
BATCH_TEXTS = 16


def torch_passes(name: str, texts: Sequence[str]) -> dict[str, Callable[[], list[np.ndarray]]]:
    """PyTorch in each precision, on texts that were tokenised beforehand. Give them sorted by length."""
    torch.set_num_threads(1)
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()
    batches = [
        tokenizer(
            list(texts[first : first + BATCH_TEXTS]), padding=True, truncation=True, return_tensors="pt"
        )
        for first in range(0, len(texts), BATCH_TEXTS)
    ]
    models = {
        "fp32": model,
        "bf16": AutoModel.from_pretrained(name, dtype=torch.bfloat16).eval(),
        "int8": torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}),
    }

    @torch.inference_mode()
    def states(model: torch.nn.Module) -> list[np.ndarray]:
        outputs = ((model(**batch).last_hidden_state, batch["attention_mask"] > 0) for batch in batches)
        return [x[real].float().numpy() for xs, reals in outputs for x, real in zip(xs, reals, strict=True)]

    return {f"PyTorch {precision}": partial(states, model) for precision, model in models.items()}


def our_states(encoder: Encoder, documents: list[np.ndarray]) -> list[np.ndarray]:
    return encoder.body.states(documents)[0]


def mean_cosine(a_ND: np.ndarray, b_ND: np.ndarray) -> float:
    return float(np.mean((a_ND * b_ND).sum(1) / np.linalg.norm(a_ND, axis=1) / np.linalg.norm(b_ND, axis=1)))


def compare(name: str, texts: list[str]) -> None:
    ours = {precision: Encoder(name, precision=precision) for precision in ("fp32", "int8")}
    pieces = ours["int8"].pieces
    texts = sorted(texts, key=lambda text: len(pieces.split([text])[0].ids))
    documents = [pieces.marked(split.ids) for split in pieces.split(texts)]
    assert [ids.tolist() for ids in documents] == AutoTokenizer.from_pretrained(name)(texts)["input_ids"]
    ways = torch_passes(name, texts)
    for precision, encoder in ours.items():
        encoder.body.states(documents[:1])
        ways[f"amxsmall {precision}"] = partial(our_states, encoder, documents)
    results = {way: timing.timed(work) for way, work in ways.items()}
    truth_TD = np.concatenate(results["PyTorch fp32"][0])
    for way, (states, seconds) in results.items():
        cosine = mean_cosine(np.concatenate(states), truth_TD)
        print(f"| {name} | {way} | {cosine:.5f} | {len(truth_TD) / seconds:,.0f} |")
    if name.startswith("sentence-transformers/"):
        vectors_NE = ours["int8"].read(texts).sentences_NE.astype(np.float32)
        print(f"Sentence vectors: {mean_cosine(vectors_NE, SentenceTransformer(name).encode(texts)):.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--texts", type=int, default=64)
    args = parser.parse_args()
    sentences = Source(path="multilingual/en.jsonl.gz").documents(args.data)
    texts = list(islice((text for text in sentences if len(text) < 300), args.texts))
    print("| Model | Run by | Cosine to PyTorch's fp32 | Tokens/s |\n| --- | --- | --- | --- |")
    for name in args.models:
        compare(name, texts)


if __name__ == "__main__":
    main()
