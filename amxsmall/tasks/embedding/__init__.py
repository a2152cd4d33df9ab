"""Sentence embeddings, and zero-shot classification by them."""
