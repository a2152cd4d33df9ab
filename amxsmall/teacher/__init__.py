"""Getting knowledge out of a larger model."""
