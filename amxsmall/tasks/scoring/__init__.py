"""Regression: a number for each text, such as its quality or its stars."""
