"""Classifier and Extractor, with their metrics."""
