"""The student's vocabulary, and the teacher's tokens that spell each of its own."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from amxsmall.errors import UsageError
from amxsmall.recipes.distil_recipe import DistilRecipe
from amxsmall.recipes.distillation.embeddings import Spellings
from amxsmall.teacher.encoder import Encoder
from amxsmall.text.bpe_training import train_bpe
from amxsmall.text.tokens import Tokenizer
from amxsmall.text.unigram import UnigramTokenizer
from amxsmall.text.wordpiece import WordPieceTokenizer

VOCABULARY_CHARACTERS = 4_000_000


def chosen_vocabulary(
    recipe: DistilRecipe, data: Path, teacher: Encoder, passages: Sequence[str]
) -> tuple[Tokenizer, Spellings]:
    kind, size = recipe.student.vocabulary, recipe.student.vocabulary_size
    if kind == "teacher":
        return teacher.tokenizer, list(np.arange(teacher.tokenizer.vocabulary_size)[:, None])
    if kind == "extended":
        if not isinstance(teacher.tokenizer, WordPieceTokenizer):
            raise UsageError('student.vocabulary = "extended" needs a teacher with word pieces, as BERT has.')
        return teacher.tokenizer.extended(passages, size)
    if kind == "pruned":
        if not isinstance(teacher.tokenizer, UnigramTokenizer):
            raise UsageError(
                'student.vocabulary = "pruned" needs a teacher with Unigram pieces, as XLM-R has.'
            )
        # More than the passages, which would miss many pieces that a language uses.
        texts = (text for source in recipe.source for text in _opening(source.documents(data)))
        pruned, teacher_ids = teacher.tokenizer.pruned(texts, size)
        return pruned, list(teacher_ids[:, None])
    learnt = train_bpe(passages, size, fold_case=kind == "bpe")
    return learnt, spelt_by(teacher, learnt)


def spelt_by(teacher: Encoder, tokenizer: Tokenizer) -> Spellings:
    """A piece that the teacher has too is itself: decoding would lose whether it begins a word."""
    spelt = teacher.pieces.split([tokenizer.decode([token]) for token in range(tokenizer.vocabulary_size)])
    spellings = [pieces.ids[: teacher.max_tokens] for pieces in spelt]
    if isinstance(tokenizer, UnigramTokenizer | WordPieceTokenizer):
        teacher_ids = teacher.pieces.ids()
        for token, piece in enumerate(tokenizer.pieces()):
            if piece in teacher_ids:
                spellings[token] = np.array([teacher_ids[piece]])
    return spellings


def _opening(documents: Iterable[str]) -> Iterator[str]:
    """Only so much of a source, or a large one would fill the vocabulary with its own rare pieces."""
    characters = 0
    for document in documents:
        yield document
        if (characters := characters + len(document)) >= VOCABULARY_CHARACTERS:
            return
