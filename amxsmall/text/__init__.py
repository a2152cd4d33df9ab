"""Tokenizers, n-gram features, and reading and writing rows."""
