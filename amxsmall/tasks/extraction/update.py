"""Updating an extractor. With few rows the whole network learns, while it keeps its tags on made-up texts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from amxsmall.autograd import Tensor
from amxsmall.autograd.losses import soft_cross_entropy
from amxsmall.model.chunks import ChunkBatch
from amxsmall.model.network import Network
from amxsmall.model.weights import Arrays
from amxsmall.tasks.extraction.predictor import SpanPredictor, tag_scores
from amxsmall.tasks.extraction.scores import span_scores
from amxsmall.tasks.extraction.spans import Span
from amxsmall.tasks.extraction.tagging import Tagging
from amxsmall.tasks.shared.annotation import PredictionOptions
from amxsmall.tasks.shared.fine_tuning import FineTuning, FitSettings, Hyperparameters
from amxsmall.tasks.shared.metrics import Scores
from amxsmall.tasks.shared.objective import Labelled, Objective
from amxsmall.tasks.shared.predictor import HEAD
from amxsmall.tasks.shared.row_weights import or_ones
from amxsmall.tasks.shared.spellings import known_spellings
from amxsmall.tasks.shared.starting import Start
from amxsmall.tasks.shared.updating import LEAST_ROWS_A_LABEL, Update

AMPLE_ROWS = 1000
REHEARSING = Hyperparameters(
    rate=1e-3, head_rate=5, embedding_rate=5, token_dropout=0, channel_dropout=0.05, budget=0
)
NEW_SHARES = 0.25, 0.75  # The least and the most of a batch that are new rows.
LEAST_PASSES = 4  # Over the new rows.
REHEARSED, CHECKED = 2000, 500
SEARCH_ROUNDS, SEARCHED = 3, 1200
TEMPLATE_WORDS, CONTEXT_WORDS, MOST_PHRASES = 20, 2, 200
LONGEST_WORD = 30  # Where a script has no blanks, a whole paragraph may lie between two.
NEW_TAG_HANDICAP = 6  # A new tag's logit starts this far below that of "outside".
LEAST_CHECKED = 10  # Made-up spans of a label, to judge it by itself.


class SpanUpdate(Update[SpanPredictor]):
    """Rows are taken to mark only the labels that some row has. They keep the earlier spans of the others."""

    main_score = "f1"
    most_forgotten = 0.1  # Spans in made-up texts are far less steady than those in real ones.

    def __init__(self, earlier: SpanPredictor, name: str, rows: Labelled) -> None:
        super().__init__(earlier, name)
        self.old_labels = earlier.tagging.labels
        meant = known_spellings(self.labels_in(rows), self.old_labels)
        spans = [frozenset((a, b, meant.get(label, label)) for a, b, label in row) for row in rows.answers]
        self.rows, self.counts = Labelled(rows.inputs, spans), Counter(x[2] for row in spans for x in row)

    @cached_property
    def tagging(self) -> Tagging:
        """A new label joins the first layer whose labels it seldom overlaps."""
        old, own = self.earlier.tagging, Tagging.of(*self.rows)
        layer_of = {label: at for at, layer in enumerate(own.layers) for label in layer}
        layers = [list(layer) for layer in old.layers]
        for label in sorted(self.counts.keys() - set(self.old_labels)):
            fitting = (
                x
                for x in layers
                if all(layer_of.get(other, layer_of[label]) == layer_of[label] for other in x)
            )
            if (layer := next(fitting, None)) is None:
                layers.append(layer := [])
            layer.append(label)
        return replace(own if self.is_ample() else old, layers=layers)

    @cached_property
    def _column_C(self) -> np.ndarray:
        """Where each old tag now is."""
        layers = zip(self.earlier.tagging.columns, self.tagging.columns, strict=False)
        return np.concatenate([new.start + np.arange(old.stop - old.start) for old, new in layers])

    def is_ample(self) -> bool:
        has_all = all(self.counts[label] >= LEAST_ROWS_A_LABEL for label in self.old_labels)
        return has_all and len(self.rows.inputs) >= AMPLE_ROWS

    def labels_in(self, rows: Labelled) -> set[Any]:
        return {label for spans in rows.answers for *_, label in spans}

    def head(self) -> Arrays:
        """The earlier one, which gives the same tags."""
        head, columns = {}, self.tagging.columns
        outside_C = np.concatenate([np.full(layer.stop - layer.start, layer.start) for layer in columns])
        is_new_C = ~np.isin(np.arange(len(outside_C)), [*self._column_C, *outside_C])
        for name in f"{HEAD}.matrix", f"{HEAD}.bias":
            old = self.earlier.stored.weights[name]
            head[name] = new = np.zeros((*old.shape[:-1], len(outside_C)), np.float32)
            new[..., self._column_C] = old
            new[..., is_new_C] = new[..., outside_C[is_new_C]]
        head[f"{HEAD}.bias"][is_new_C] -= NEW_TAG_HANDICAP
        return head

    def evaluate(
        self, model: SpanPredictor, rows: Labelled, weight_N: np.ndarray | None, options: PredictionOptions
    ) -> Scores:
        """On the labels that these rows mark."""
        marked, tagged = self.labels_in(rows), model.tagged(rows.inputs, options.precision)
        found = [{span: chance for span, chance in spans.items() if span[2] in marked} for spans in tagged]
        return span_scores(*rows, found, weight_N)

    def prepare(self, objective: Objective[SpanPredictor], settings: FitSettings) -> None:
        self._settings, self._weight_N = settings, or_ones(objective.weight_N, len(self.rows.inputs))
        maker = _MadeUpSpans(self.earlier, self.rows, np.random.default_rng(settings.seed))
        rehearsed, self._checked = maker.draw(REHEARSED), maker.draw(CHECKED)
        stored, texts = self.earlier.stored, self.rows.inputs
        self._start = Start(stored.config, stored.tokenizer, stored.weights | self.head(), True, self.name)
        self._chunks = self._start.chunks([*texts, *rehearsed])
        network = Network.for_inference(stored.config, self._start.weights, "int8")
        layers = tag_scores(network, stored.tokenizer, self.tagging, rehearsed).layers
        self._anchors_TC = np.hstack([layer.p_TC for layer in layers])
        marked = [
            spans | {x for x in found if x[2] not in self.counts and not _overlaps(x, spans)}
            for spans, found in zip(self.rows.answers, self.earlier.tagged(texts), strict=True)
        ]
        self._tags_LT = self.tagging.tags(texts, stored.tokenizer.encode(texts), marked)

    def learn(self, wanted_N: np.ndarray, strength: float) -> SpanPredictor:
        weight_N, N = self._weight_N * wanted_N, len(wanted_N)
        share = np.clip(N / (N + REHEARSED), *NEW_SHARES)
        weights = np.append(share * weight_N / weight_N.sum(), np.full(REHEARSED, (1 - share) / REHEARSED))
        passes = float(share * (N + REHEARSED) / N)  # Over the new rows, in an epoch.
        epochs = int(np.ceil(strength * max((self._settings.epochs or LEAST_PASSES) / passes, 1)))
        settings = replace(self._settings, epochs=epochs, rate=self._settings.rate or REHEARSING.rate)
        copies = {
            name: x.copy() if isinstance(x, np.ndarray) else x for name, x in self._start.weights.items()
        }
        start = replace(self._start, weights=copies)
        tuning = FineTuning(start, self._chunks, self._loss, REHEARSING, None, settings, weight_N=weights)
        tuning.learn(weights > 0, None)
        self.epochs, self.tokens = round(epochs * passes), self.tokens + tuning.tokens
        stored = self.earlier.stored
        details = stored.details | {"tagging": self.tagging.as_json()}
        return SpanPredictor(replace(stored, weights=tuning.stored(stored.task).weights, details=details))

    def forgetting(self, model: SpanPredictor) -> dict[Any, float]:
        """A lost span counts for as much as it was likelier to be right than wrong."""
        counts: Counter[str] = Counter()
        lost: dict[str, float] = defaultdict(float)
        for was, now in zip(self.earlier.tagged(self._checked), model.tagged(self._checked), strict=True):
            for span, confidence in was.items():
                counts[span[2]] += 1
                lost[span[2]] += (span not in now) * max(2 * confidence - 1, 0)
        return {label: lost[label] / max(count, LEAST_CHECKED) for label, count in counts.items()}

    def _loss(self, network: Network, states_TD: Tensor, read: ChunkBatch, *_: np.ndarray) -> Tensor:
        logits_TC, total, new_tokens = network.head(states_TD, HEAD), Tensor(0), self._tags_LT.shape[1]
        is_new_T, wanted_TC = read.token_T < new_tokens, np.zeros(logits_TC.shape, np.float32)
        new, made_up = np.flatnonzero(read.owned_T & is_new_T), np.flatnonzero(read.owned_T & ~is_new_T)
        wanted_TC[made_up] = self._anchors_TC[read.token_T[made_up] - new_tokens]
        for tags_T, columns in zip(self._tags_LT, self.tagging.columns, strict=True):
            wanted_TC[new, columns.start + tags_T[read.token_T[new]]] = 1
            total = total + soft_cross_entropy(logits_TC[:, columns], wanted_TC[:, columns], read.owned_T)
        return total


class _MadeUpSpans:
    """New rows whose own spans give way to phrases in which the model finds its labels.

    The phrases are searched for: random words first, and then changes to the best so far.
    """

    def __init__(self, model: SpanPredictor, rows: Labelled, rng: np.random.Generator) -> None:
        tokenizer, self._rng = model.stored.tokenizer, rng
        pieces = (tokenizer.decode([token]).strip() for token in range(tokenizer.vocabulary_size))
        self._words = [word for word in dict.fromkeys(pieces) if word.isalnum()] or ["a"]
        # Short words are the common ones.
        self._ends_W = np.cumsum([0.6 ** len(word.encode()) for word in self._words])
        chosen = rng.permutation(len(rows.inputs))[:REHEARSED]
        self._templates = [_unmarked_words(rows.inputs[row], rows.answers[row]) for row in chosen]
        self._phrases: dict[str, list[list[str]]] = {}
        best: dict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
        for _ in range(SEARCH_ROUNDS):
            texts = self.draw(SEARCHED)
            for text, spans in zip(texts, model.tagged(texts), strict=True):
                for (start, end, label), confidence in spans.items():
                    before, after = rng.integers(CONTEXT_WORDS + 1, size=2)
                    context = text[:start].split()[::-1][:before][::-1], text[end:].split()[:after]
                    best[label][(*context[0], *text[start:end].split(), *context[1])] = confidence
            self._phrases = {
                label: list(map(list, sorted(found, key=found.__getitem__)[-MOST_PHRASES:]))
                for label, found in best.items()
            }

    def draw(self, count: int) -> list[str]:
        return [self._text() for _ in range(count)]

    def _text(self) -> str:
        rng, template = self._rng, self._pick(self._templates)
        length = int(rng.integers(1, TEMPLATE_WORDS + 1))
        first = rng.integers(max(len(template) - length, 0) + 1)
        words = list(template[first : first + length])
        words.insert(rng.integers(len(words) + 1), None)
        parts = (
            self._phrase() if word is None else [self._word() if rng.random() < 0.2 else word]
            for word in words
        )
        return " ".join(word for part in parts for word in part)

    def _phrase(self) -> list[str]:
        if not self._phrases or self._rng.random() < 0.2:
            return [self._word() for _ in range(self._rng.integers(1, 4))]
        phrase = self._pick(self._pick(list(self._phrases.values())))
        return [self._word() if self._rng.random() < 0.25 else word for word in phrase]

    def _word(self) -> str:
        kind, place = self._rng.random(2)
        if kind < 0.1:
            return str(int(100**place))
        word = self._words[int(self._ends_W.searchsorted(place * self._ends_W[-1]))]
        return word.capitalize() if kind < 0.4 else word

    def _pick(self, items: Sequence[Any]) -> Any:
        return items[int(self._rng.integers(len(items)))]


def _unmarked_words(text: str, spans: frozenset[Span]) -> list[str | None]:
    """With None in the place of each span."""
    words: list[str | None] = []
    done = 0
    for start, end, _ in sorted(spans):
        if start >= done:
            words += [*text[done:start].split(), None]
        done = max(done, end)
    return [word and word[:LONGEST_WORD] for word in (*words, *text[done:].split())]


def _overlaps(span: Span, others: frozenset[Span]) -> bool:
    return any(start < span[1] and span[0] < end for start, end, _ in others)
