"""Training an extractor, and calling it from Python."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.autograd.losses import cross_entropy
from amxsmall.errors import DataError
from amxsmall.model.chunks import ChunkBatch
from amxsmall.model.folder import Location, Stored
from amxsmall.model.network import Network
from amxsmall.model.weights import new_head
from amxsmall.tasks.extraction.crf import crf_loss
from amxsmall.tasks.extraction.mentions import MentionReplacement
from amxsmall.tasks.extraction.predictor import SpanPredictor, tag_scores
from amxsmall.tasks.extraction.span_finder import SpanFinder, TagScores
from amxsmall.tasks.extraction.spans import Span, doubted_spans, respelt_spans, trimmed_spans
from amxsmall.tasks.extraction.tagging import Tagging
from amxsmall.tasks.extraction.update import SpanUpdate
from amxsmall.tasks.shared.annotation import chosen_labels, labelled_patterns
from amxsmall.tasks.shared.arguments import as_answers, as_texts
from amxsmall.tasks.shared.estimator import FineTuned
from amxsmall.tasks.shared.fine_tuning import Hyperparameters, TaskLoss
from amxsmall.tasks.shared.objective import Labelled, Objective, Setup, hold_out
from amxsmall.tasks.shared.predictor import HEAD
from amxsmall.tasks.shared.row_weights import or_ones
from amxsmall.tasks.shared.starting import choose_start
from amxsmall.text.token_store import token_blocks
from amxsmall.text.tokens import Tokens

PRETRAINED = Hyperparameters(
    rate=2e-3, embedding_rate=5, token_dropout=0.1, channel_dropout=0.1, budget=4500, int8=True
)
NEW = Hyperparameters(rate=3e-3, embedding_rate=5, token_dropout=0.1, channel_dropout=0.15, budget=4000)
MOST_UNSEEN_WORD_RATE = 0.3
MULTILINGUAL_EMBEDDING_RATE = 2
SPAN_ROW_WEIGHT = 3  # Against a row with no span, which is soon learnt.
CRF_SHARE = 0.7  # Of the loss. The rest is cross-entropy, since confidences come from single tokens' chances.


@dataclass(kw_only=True, eq=False, repr=False)
class Extractor(FineTuned[SpanPredictor]):
    """Finds labelled spans in a text. See docs/python.md.

    X holds texts. y holds a list of spans for each: {start, end, label}, in character offsets.
    """

    task = "extraction"
    _predictor_type = SpanPredictor

    labels: Sequence[str] | None = None  # Those to find, if not all.
    patterns: Mapping[str, str] | None = None  # Regular expressions by label, whose matches are spans too.
    update: bool | None = None  # Whether `start` is a model to update. None lets the rows decide.

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        return np.array(self._fitted().labels(self.patterns), object)

    def predict(self, X: Any) -> list[list[dict[str, Any]]]:
        """For each text, its spans in order, each {start, end, label, text, confidence}."""
        return self._fitted().annotate(as_texts(X), self._options()).columns["predicted_spans"]

    def certainty(self, X: Any) -> np.ndarray:
        """The chance of each text's likeliest tags. The lowest rows are the most useful to label next."""
        return self._fitted().certainty(as_texts(X), self._options())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """F1 over spans whose edges and label are all right."""
        return self.evaluate(X, y, sample_weight)["f1"]

    def _objective(self, X: Any, y: Any, update: SpanUpdate | None = None) -> "SpanObjective":
        objective = SpanObjective(X, y, update)
        # Now, or a slip in `labels` would show only after the training.
        marked = {label for spans in objective.rows.answers for *_, label in spans}
        marked.update(update.earlier.labels() if update else ())
        chosen_labels(self._options(), sorted(marked | dict(labelled_patterns(self.patterns)).keys()))
        return objective

    def _update(self, earlier: SpanPredictor, name: str, X: Any, y: Any) -> SpanUpdate:
        texts = as_texts(X)
        return SpanUpdate(earlier, name, Labelled(texts, trimmed_spans(texts, as_answers(y, "spans", texts))))

    def _labelled(self, X: Any, y: Any) -> Labelled:
        return _labelled(X, y, self._fitted().labels(self.patterns))


class SpanObjective(Objective[SpanPredictor]):
    def __init__(self, X: Any, y: Any, update: SpanUpdate | None = None) -> None:
        texts = as_texts(X)
        marked = as_answers(y, "spans", texts)
        self.rows = update.rows if update else Labelled(texts, trimmed_spans(texts, marked))
        if not any(self.rows.answers):
            raise DataError("No row has a span, so there is nothing to learn.")
        self._doubted = [tuple(doubted_spans(spans)) for spans in marked]
        self.update, self._tagging = update, update.tagging if update else Tagging.of(*self.rows)
        self._finder = update.earlier.finder if update else SpanFinder()

    def held_out(self, seed: int) -> np.ndarray:
        texts, spans = self.rows
        return hold_out(texts, [tuple(sorted({label for *_, label in row})) for row in spans], seed)

    def checked_validation(self, X: Any, y: Any) -> Labelled:
        rows = _labelled(X, y, self._tagging.labels)
        if not any(rows.answers):
            raise DataError("No validation row has a span, so there is nothing to judge by.")
        return rows

    def set_up(self, start: Location | None, preset: str | None, seed: int) -> Setup:
        (texts, spans), tagging = self.rows, self._tagging
        edges = [tuple({at for span in row for at in span[:2]}) for row in spans]
        body = choose_start(start, preset, texts, seed, span_edges=edges)
        head = new_head(HEAD, body.config.width, tagging.tag_count, np.random.default_rng(seed))
        body.weights.update(self.update.head() if self.update else head)
        self._tokenizer = body.tokenizer
        hyperparameters = PRETRAINED if body.pretrained else NEW
        if body.pretrained and unseen_word_rate(texts, spans) > MOST_UNSEEN_WORD_RATE:
            # Most spans to come will be of words that training never saw. Those keep their places in the
            # table, so the words that it does see must keep theirs. But a multilingual vocabulary cuts names
            # into pieces that recur, and those gain from gentle tuning.
            rate = MULTILINGUAL_EMBEDDING_RATE if body.is_multilingual else 0
            hyperparameters = replace(hyperparameters, embedding_rate=rate)
        chunks = body.chunks(texts)
        tags_LT = tagging.tags(texts, chunks.tokens, spans)
        ties = [tagging.tied(texts[rows], block) for rows, _, block in token_blocks(chunks.tokens)]
        loss = _loss(tagging, tags_LT, np.concatenate(ties), self._token_weights(chunks.tokens))
        # A span that cuts a word, or overlaps another, cannot be lifted out of its sentence.
        stand_alone = tagging.whole_words and len(tagging.layers) == 1
        mentions = MentionReplacement(chunks, tags_LT[0], ~self.held_N) if stand_alone else None
        return Setup(body, chunks, loss, hyperparameters, mentions)

    def drawing_weights(self) -> np.ndarray:
        has_span_N = np.fromiter(map(bool, self.rows.answers), bool)
        return or_ones(self.weight_N, len(has_span_N)) * np.where(has_span_N, SPAN_ROW_WEIGHT, 1)

    def can_validate(self) -> bool:
        return any(self.validation.answers)

    def validate(self, network: Network) -> tuple[float, int]:
        true = self.validation.answers
        return SpanFinder().f1(self._tag_scores(network), true), sum(map(len, true))

    def calibrate(self, network: Network) -> None:
        self._finder = SpanFinder.fit(self._tag_scores(network), self.validation.answers)

    def predictor(self, network: Stored) -> SpanPredictor:
        built_in = self.update.earlier.stored.details.get("built_in_patterns", ()) if self.update else ()
        return SpanPredictor.of(network, self._tagging, self._finder, built_in)

    def _tag_scores(self, network: Network) -> TagScores:
        return tag_scores(network, self._tokenizer, self._tagging, self.validation.inputs)

    def _token_weights(self, tokens: Tokens) -> np.ndarray:
        """The tokens of a teacher's span count for as much as it was sure of the span."""
        if not any(self._doubted):
            return np.broadcast_to(np.float32(1), len(tokens.ids))
        weight_T = np.ones(len(tokens.ids), np.float32)
        for rows, own, block in token_blocks(tokens):
            for spans, (first, last) in zip(self._doubted[rows], pairwise(block.bounds), strict=True):
                for start, end, confidence in spans:
                    left = first + block.ends[first:last].searchsorted(start, "right")
                    weight_T[own][left : first + block.starts[first:last].searchsorted(end)] = confidence
        return weight_T


def unseen_word_rate(texts: Sequence[str], rows: Sequence[frozenset[Span]]) -> float:
    """Good and Turing's estimate of the chance that a word in a new span was in no span before."""
    marked = (text[start:end] for text, spans in zip(texts, rows, strict=True) for start, end, _ in spans)
    counts = Counter(word for span in marked for word in span.casefold().split())
    return sum(count == 1 for count in counts.values()) / counts.total()


def _labelled(X: Any, y: Any, labels: Sequence[str]) -> Labelled:
    texts = as_texts(X)
    return Labelled(texts, respelt_spans(trimmed_spans(texts, as_answers(y, "spans", texts)), labels))


def _loss(tagging: Tagging, tags_LT: np.ndarray, tied_T: np.ndarray, weight_T: np.ndarray) -> TaskLoss:
    def loss(network: Network, states_TD: Tensor, chunked: ChunkBatch, *_: np.ndarray) -> Tensor:
        logits_TC, total, owned_T = network.head(states_TD, HEAD), Tensor(0), chunked.owned_T
        share_T, ties_T = chunked.of_owned(weight_T), chunked.of_owned(tied_T)
        begins_T = ~(owned_T & np.roll(owned_T, 1))
        for tags_T, columns in zip(tags_LT, tagging.columns, strict=True):
            layer_TC, wanted_T = logits_TC[:, columns], chunked.of_owned(tags_T)
            total = total + crf_loss(layer_TC, wanted_T, share_T, ties_T, begins_T) * CRF_SHARE
            total = total + cross_entropy(layer_TC, wanted_T, share_T) * (1 - CRF_SHARE)
        return total

    return loss
