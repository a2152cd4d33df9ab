"""Text classification, from a network and a linear first tier whose scores are stacked."""
