"""The old home of these names."""

from amxsmall.tasks.shared.inputs import Pair, checked_question, one_question

__all__ = ["ANSWERING", "Pair", "checked_question", "one_question"]
ANSWERING = "answering"  # The task's name.
