"""Train a tiny language model on a CPU and run it over a whole corpus."""

from typing import TYPE_CHECKING

from amxsmall.lazy import importer

if TYPE_CHECKING:
    from amxsmall.corpus.runner import run_corpus as run_corpus
    from amxsmall.corpus.settings import RunSettings as RunSettings
    from amxsmall.errors import AmxsmallError as AmxsmallError
    from amxsmall.rows.options import ReadOptions as ReadOptions
    from amxsmall.rows.reader import read_rows as read_rows
    from amxsmall.rows.row import Reject as Reject
    from amxsmall.rows.row import Row as Row
    from amxsmall.stages.pipeline import Pipeline as Pipeline
    from amxsmall.tasks.answering.answerer import Answerer as Answerer
    from amxsmall.tasks.answering.scores import answer_scores as answer_scores
    from amxsmall.tasks.classification.classifier import Classifier as Classifier
    from amxsmall.tasks.embedding.embedder import Embedder as Embedder
    from amxsmall.tasks.examples import read_questions as read_questions
    from amxsmall.tasks.extraction.extractor import Extractor as Extractor
    from amxsmall.tasks.generation.generator import Generator as Generator
    from amxsmall.tasks.language.identifier import LanguageIdentifier as LanguageIdentifier
    from amxsmall.tasks.loading import load as load
    from amxsmall.tasks.scoring.scorer import Scorer as Scorer
    from amxsmall.tasks.shared.annotation import PredictionOptions as PredictionOptions
    from amxsmall.text.bpe_training import train_bpe as train_bpe

__version__ = "0.1.0"

_HOMES = {
    "Classifier": "amxsmall.tasks.classification.classifier",
    "Scorer": "amxsmall.tasks.scoring.scorer",
    "Embedder": "amxsmall.tasks.embedding.embedder",
    "Extractor": "amxsmall.tasks.extraction.extractor",
    "Answerer": "amxsmall.tasks.answering.answerer",
    "LanguageIdentifier": "amxsmall.tasks.language.identifier",
    "Generator": "amxsmall.tasks.generation.generator",
    "load": "amxsmall.tasks.loading",
    "AmxsmallError": "amxsmall.errors",
    "run_corpus": "amxsmall.corpus.runner",
    "RunSettings": "amxsmall.corpus.settings",
    "Pipeline": "amxsmall.stages.pipeline",
    "PredictionOptions": "amxsmall.tasks.shared.annotation",
    "read_rows": "amxsmall.rows.reader",
    "ReadOptions": "amxsmall.rows.options",
    "Row": "amxsmall.rows.row",
    "Reject": "amxsmall.rows.row",
    "read_questions": "amxsmall.tasks.examples",
    "answer_scores": "amxsmall.tasks.answering.scores",
    "train_bpe": "amxsmall.text.bpe_training",
}
__all__ = list(_HOMES)
if not TYPE_CHECKING:  # A type checker that saw this would accept any name.
    __getattr__ = importer(__name__, _HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
