"""Language identification, from a character n-gram model and a word list for each language."""
