"""Extractive question answering, as in SQuAD 2.0: a span of the passage, or an abstention."""
