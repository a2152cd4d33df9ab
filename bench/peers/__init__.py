"""What people would use instead. A peer's library is imported only when that peer is asked for."""

import pkgutil
from typing import NamedTuple

from sets import CLASSIFICATION, EXTRACTION, SCORING

from peers.peer import Peer


class Entry(NamedTuple):
    title: str
    location: str
    sets: tuple[str, ...]

    def kind(self) -> type[Peer]:
        return pkgutil.resolve_name(f"peers.{self.location}")


WHOLE_TEXTS = CLASSIFICATION + SCORING
PEERS = {
    "tfidf": Entry("TF-IDF", "tfidf:Tfidf", WHOLE_TEXTS),
    "tfidf-words": Entry("TF-IDF, words only", "tfidf:TfidfOfWords", WHOLE_TEXTS),
    "fasttext": Entry("fastText", "fast_text:FastText", CLASSIFICATION),
    "fasttext-words": Entry("fastText, words only", "fast_text:FastTextOfWords", CLASSIFICATION),
    "crf": Entry("CRF", "crf:Crf", EXTRACTION),
    "model2vec": Entry("model2vec", "static_embeddings:Model2Vec", WHOLE_TEXTS),
    "minilm-frozen": Entry("MiniLM, frozen", "minilm:FrozenMiniLm", WHOLE_TEXTS),
    "minilm-fine-tuned": Entry("MiniLM, fine-tuned", "minilm:FineTunedMiniLm", WHOLE_TEXTS + EXTRACTION),
}
