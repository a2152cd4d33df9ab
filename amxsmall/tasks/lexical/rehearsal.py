"""Made-up texts that resemble a model's training rows, from what its first tier holds anyway.

An IDF says what share of the rows had a word, and the word's scores which labels they had. A made-up text is
a new row in which each word stays only as often as a label's old rows had it, and gives way to one of that
label's words otherwise. So the two kinds of text share their grammar, and differ only in what the new rows
are about. W counts words, and K the labels that texts are made for.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import softmax

from amxsmall.rows.fields import fold
from amxsmall.tasks.lexical.ngram_model import NgramModel
from amxsmall.tasks.lexical.word_model import WordModel
from amxsmall.text.tokens import Tokenizer
from amxsmall.text.words import word_spans

MOST_TEMPLATES, TEMPLATE_WORDS = 500, 100
# How sharply a word's scores pick its labels. Real rows range from plain to doubtful, and so must these.
SHARPNESSES = (1.5, 3.0, 5.0)
WORDS_AT_ONCE = 2048

Template = tuple[list[str], list[str]]  # Its words, and what follows each.


class MadeUpTexts:
    """`leanings` takes the tier's scores (B, C), without their bias, to those of the K labels."""

    def __init__(
        self,
        tier: WordModel | NgramModel,
        tokenizer: Tokenizer,
        texts: Sequence[str],
        leanings: Callable[[np.ndarray], np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self._rng = rng
        self._templates = [_template(texts[row], rng) for row in rng.permutation(len(texts))[:MOST_TEMPLATES]]
        found = Counter(word for words, _ in self._templates for word in dict.fromkeys(map(fold, words)))
        pieces = (fold(tokenizer.decode([token])) for token in range(tokenizer.vocabulary_size))
        words = list(dict.fromkeys([*found, *filter(str.isprintable, filter(None, pieces))]))
        share_W = tier.row_shares(words)
        kept = np.flatnonzero((share_W > 0) | (np.arange(len(words)) < len(found)))
        self._words, self._old_share_W = [words[at] for at in kept], share_W[kept]
        self._number = {word: at for at, word in enumerate(found)}
        self._new_share_W = np.array([found[word] for word in self._words]) / len(self._templates)
        blocks = (self._words[at : at + WORDS_AT_ONCE] for at in range(0, len(kept), WORDS_AT_ONCE))
        self._leaning_WK = np.concatenate([leanings(tier.scores(block) - tier.bias_C) for block in blocks])

    @property
    def words_a_text(self) -> float:
        return float(np.mean([len(words) for words, _ in self._templates]))

    def draw(self, count: int) -> list[str]:
        """About as many of each label."""
        K, texts = self._leaning_WK.shape[1], []
        kind_N = self._rng.permutation(max(count, K * len(SHARPNESSES)))[:count] % (K * len(SHARPNESSES))
        for level, sharpness in enumerate(SHARPNESSES):
            label_WK = softmax(sharpness * self._leaning_WK, axis=1)
            prior_K = self._old_share_W @ label_WK / (self._old_share_W.sum() or 1)
            for label in range(K):
                share_W = self._old_share_W * label_WK[:, label] / max(prior_K[label], 1e-9)
                texts += self._of_label(share_W, int(np.sum(kind_N == level * K + label)))
        return texts

    def _of_label(self, share_W: np.ndarray, count: int) -> list[str]:
        """`share_W` is of that label's old rows."""
        rng, texts = self._rng, []
        lacking_W = np.cumsum(np.maximum(share_W - self._new_share_W, 1e-12))
        for template in rng.integers(len(self._templates), size=count):
            words, gaps = self._templates[template]
            word_T = np.array([self._number[fold(word)] for word in words], int)
            different_U, kind_T = np.unique(word_T, return_inverse=True)
            stays_U = rng.random(len(different_U)) * self._new_share_W[different_U] < share_W[different_U]
            other_T = lacking_W.searchsorted(rng.random(len(words)) * lacking_W[-1])
            parts = zip(words, gaps, stays_U[kind_T], other_T, strict=True)
            texts.append(
                "".join((own if stays else self._words[other]) + gap for own, gap, stays, other in parts)
            )
        return texts


def _template(text: str, rng: np.random.Generator) -> Template:
    """From some of a long text. Where a script has no blanks, each character is a word."""
    spans = word_spans(text).tolist()
    if not spans:
        return ["."], [""]
    first = rng.integers(max(len(spans) - TEMPLATE_WORDS, 0) + 1)
    nexts = [start for start, _ in spans[1:]] + [len(text)]
    chosen = list(zip(spans, nexts, strict=True))[first : first + TEMPLATE_WORDS]
    return [text[a : min(b, after)] for (a, b), after in chosen], [text[b:after] for (_, b), after in chosen]
