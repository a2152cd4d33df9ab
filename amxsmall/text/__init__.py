"""Tokenizers (BPE, WordPiece, Unigram), the chat template, and word and n-gram features."""
