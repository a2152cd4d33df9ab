"""Classifier, Extractor, Answerer and Generator, with their metrics."""
