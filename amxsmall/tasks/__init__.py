"""What a model can be trained to do. Each task has a package, and a line in TASKS.

`loading.py` opens a model folder as the class that made it, and `examples.py` reads labelled rows from files.
"""

from typing import NamedTuple


class Registration(NamedTuple):
    home: str  # Of its `Task`, as module:class. It is imported on first use.
    flag: str | None = None  # What `train --task` calls it, if `train` can learn it.


# By the name that a model folder gives its task. Rows go to the last task that claims them, or to the first.
TASKS = {
    "classification": Registration("amxsmall.tasks.classification.task:Classification", "labels"),
    "extraction": Registration("amxsmall.tasks.extraction.task:Extraction", "spans"),
    "scoring": Registration("amxsmall.tasks.scoring.task:Scoring", "score"),
    "answering": Registration("amxsmall.tasks.answering.task:Answering", "answers"),
    "encoder": Registration("amxsmall.tasks.embedding.task:Embedding"),
    "language": Registration("amxsmall.tasks.language.identifier:Identification"),
    "generation": Registration("amxsmall.tasks.generation.task:Generation"),
}


def trainable() -> dict[str, str]:
    """The names of the tasks that `train` can learn, by their flags."""
    return {task.flag: name for name, task in TASKS.items() if task.flag}
