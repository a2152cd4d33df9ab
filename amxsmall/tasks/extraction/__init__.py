"""Named-entity recognition (NER) and other span extraction, by token classification."""
