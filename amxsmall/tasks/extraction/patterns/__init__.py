"""Spans that a rule finds, with no network: built-in kinds of personal data (PII), and users' own regexes.

Every built-in expression takes linear time. Each repeat is either bounded, or possessive and behind a
look-behind that stops the search from starting again inside the same run.
"""
