"""Draw training data out of a teacher: grow a tree of topics, and ask for examples at each node.

One prompt asked a thousand times gives much the same reply. A thousand topics give a thousand prompts.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from amxsmall.rows.cells import guarded
from amxsmall.rows.fields import fold
from amxsmall.teacher.guidance import LABEL_FIELDS, files_among, read_examples, read_names
from amxsmall.teacher.harvest import Harvest, harvesting
from amxsmall.teacher.questions import Question
from amxsmall.teacher.schemes import OneLabel
from amxsmall.teacher.settings import Synthesis, TeacherSettings
from amxsmall.teacher.writing import SUBTOPICS, TASKS, TEXTS, Item, Kind

log = logging.getLogger(__name__)

FRUITLESS_TRIES = 3  # Then the teacher has no more to say on a topic.
REMINDERS, REMINDER_CHARACTERS = 20, 200  # How much of what a topic already has goes back in the prompt.


@dataclass
class Slot:
    """A place in the tree that is to be filled with items."""

    path: tuple[str, ...]
    label: str | None = None
    items: list[Item] = field(default_factory=list)
    requests: int = 0
    tries_left: int = FRUITLESS_TRIES

    @property
    def topic(self) -> str:
        return " > ".join(self.path)


def synthesize(output: str, job: Synthesis, settings: TeacherSettings) -> dict[str, Any]:
    """What `amxsmall synthesize` does. Returns its figures."""
    topics = read_names(job.topics, "--topics", ["topic"])
    labels = {} if job.labels is None else read_names(job.labels, "--labels", LABEL_FIELDS)
    examples = read_examples(job.examples, OneLabel(labels)) if job.examples else []
    identity = {
        "the labels": ["synthesis", labels],
        "--instructions": job.instructions,
        "--examples": examples,
    }
    files = [*files_among(job.topics, job.labels), *filter(None, [job.examples])]
    planned_topics = len(topics) * sum(job.breadth**level for level in range(job.depth + 1))
    wanted = planned_topics * (len(labels) or 1) * job.per_topic
    with harvesting(output, files, settings, identity) as harvest:
        log.info("Asking for %s rows on %s topics.", f"{wanted:,}", f"{planned_topics:,}")
        filler = Filler(harvest, topics, labels, examples, job.instructions)
        paths = _grow_tree(list(topics), job.breadth, job.depth, filler)
        if labels:
            kind, slots = TEXTS, [Slot(path, label) for path in paths for label in labels]
        else:
            kind, slots = TASKS, [Slot(path) for path in paths]
        filler.fill(slots, kind, job.per_topic, seen={_essence(text) for text, _ in examples})
        harvest.label_counts.update(dict.fromkeys(labels, 0))
        for slot in slots:
            _keep(slot, harvest)
        return harvest.finish(wanted, topics=len(paths), duplicates=filler.duplicates)


@dataclass
class Filler:
    harvest: Harvest
    topics: dict[str, str]  # The seeds, each with its description, as are the labels.
    labels: dict[str, str]
    examples: list[tuple[str, dict[str, Any]]]
    instructions: str
    duplicates: int = 0

    def fill(self, slots: Sequence[Slot], kind: Kind, size: int, seen: set[str]) -> None:
        """Bring each slot to `size` items that are not in `seen`, a request each in every round.

        Replies are taken in the slots' order, not as they arrive, so a resumed run keeps the same items.
        """
        while short := [slot for slot in slots if len(slot.items) < size and slot.tries_left]:
            questions = [self._question(slot, kind, size) for slot in short]
            for slot, outcome in zip(short, self.harvest.teacher.ask(questions, kind.name), strict=True):
                had = len(slot.items)
                for item in outcome.answer or []:
                    if (essence := _essence(item[kind.fields[0]])) in seen:
                        self.duplicates += 1
                    elif len(slot.items) < size:
                        seen.add(essence)
                        slot.items.append(item)
                if outcome.problem:
                    where = {"topic": slot.topic, "label": slot.label, "asked_for": kind.name}
                    self.harvest.reject(**where, reason=outcome.problem, reply=outcome.reply)
                slot.requests += 1
                if outcome.reply is None:
                    slot.tries_left = 0  # The client has already tried enough.
                elif len(slot.items) == had:
                    slot.tries_left -= 1

    def _question(self, slot: Slot, kind: Kind, size: int) -> Question:
        count = min(size - len(slot.items), kind.per_request)
        avoid = [item[kind.fields[0]][:REMINDER_CHARACTERS] for item in slot.items[-REMINDERS:]]
        data = self._describe(slot) | {"avoid": avoid, "count": count}
        name = [kind.name, slot.path, data.get("scope"), slot.label, slot.requests]
        return Question(name, kind.prompt(self.instructions), data, kind.schema(), kind.items_in)

    def _describe(self, slot: Slot) -> dict[str, Any]:
        about: dict[str, Any] = {"topic": slot.path, "scope": self.topics[slot.path[0]]}
        if slot.label:
            about |= {
                "label": slot.label,
                "meaning": self.labels[slot.label],
                "other_labels": [label for label in self.labels if label != slot.label],
                "examples": [text for text, reply in self.examples if reply["label"] == slot.label],
            }
        return {name: value for name, value in about.items() if value}


def _grow_tree(seeds: Sequence[str], breadth: int, depth: int, filler: Filler) -> list[tuple[str, ...]]:
    """The path to each node, level by level. No name occurs twice in the tree."""
    level: list[tuple[str, ...]] = [(seed,) for seed in seeds]
    paths, seen = list(level), {_essence(seed) for seed in seeds}
    for _ in range(depth):
        slots = [Slot(path) for path in level]
        filler.fill(slots, SUBTOPICS, breadth, seen)
        level = [(*slot.path, item["name"]) for slot in slots for item in slot.items]
        paths += level
    return paths


def _keep(slot: Slot, harvest: Harvest) -> None:
    for item in slot.items:
        written = [*item.values(), slot.topic]
        *texts, topic = guarded(written) if harvest.format.is_table else written
        fields = dict(zip(item, texts, strict=True))
        if slot.label:
            fields["label"] = slot.label
            harvest.label_counts[slot.label] += 1
        harvest.keep(fields | {"topic": topic}, "model-written")


def _essence(text: str) -> str:
    """What duplicates share. Marks within a text count, since 2+3 is not 2-3."""
    return " ".join(fold(text).split()).rstrip(".?!")
