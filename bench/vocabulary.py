"""Which vocabulary should a student have? A short distillation with each, then two tasks. No test split."""

import argparse
import tempfile
from pathlib import Path

from sets import few_per_label, read_split

import amxsmall
from amxsmall.recipes.distil import distil
from amxsmall.recipes.distil_recipe import (
    DistilRecipe,
    DistilStudent,
    DistilTeacher,
    DistilTraining,
    PassageSource,
)
from amxsmall.recipes.work import CHECKPOINT

TEACHER = DistilTeacher("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
SOURCES = (
    PassageSource(path="pretrain/dialogue", passages=4000, strip="^(User|Agent): "),
    PassageSource(path="pretrain/stackexchange", passages=4000),
    PassageSource(path="pretrain/wikipedia_recent", passages=8000),
)
TRAINING = DistilTraining(
    epochs=1, batch_passages=64, learning_rate=0.01, embedding_rate=0.01, weight_decay=0.02
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "amxsmall-vocabulary"))
    args = parser.parse_args()
    few, rest = few_per_label(read_split(args.data, "banking77", "train"), 10, seed=0)
    entities, dev = read_split(args.data, "wnut17", "train"), read_split(args.data, "wnut17", "dev")
    print("vocabulary  sentence cosine  banking77, 10 a label  wnut17 dev F1")
    for vocabulary in "teacher", "bpe", "cased-bpe":
        recipe = DistilRecipe(TEACHER, SOURCES, DistilStudent(vocabulary=vocabulary), TRAINING)
        # The students share the teacher's readings, but not a checkpoint.
        student, shared = args.work / vocabulary, args.work / "shared"
        (shared / CHECKPOINT).unlink(missing_ok=True)
        cosine = distil(recipe, args.data, student, shared)["sentence_cosine"]
        accuracy = amxsmall.Classifier(start=student, epochs=10, cascade=False).fit(*few).score(*rest)
        f1 = amxsmall.Extractor(start=student, epochs=3).fit(*entities).score(*dev)
        print(f"{vocabulary:<10}  {cosine:>15.3f}  {accuracy:>21.3f}  {f1:>13.3f}", flush=True)


if __name__ == "__main__":
    main()
