"""Which language a text is in, from a character n-gram model and a word list for each."""
