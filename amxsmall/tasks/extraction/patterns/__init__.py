"""Spans that a rule finds, with no network: the built-in kinds of personal data, and users' own expressions.

Every built-in expression takes linear time. Each repeat is either bounded, or possessive and behind a
look-behind that stops the search from starting again inside the same run.
"""
