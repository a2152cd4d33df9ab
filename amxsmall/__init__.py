"""Train a tiny language model on a CPU and run it over a whole corpus."""

from amxsmall.lazy import importer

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
__getattr__ = importer(__name__, _HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
