"""What `train` does about a starting model that it may update, and what it says of the update."""

import argparse
import logging
from typing import TYPE_CHECKING, Any

from amxsmall.cli.report import figure, one_line
from amxsmall.errors import UsageError

if TYPE_CHECKING:
    from amxsmall.tasks.examples import Examples
    from amxsmall.tasks.shared.task import Task

log = logging.getLogger(__name__)

# They have no flag in `train`, so an update takes them from the model.
KEPT_SETTINGS = ("precision", "cascade", "effort", "patterns", "labels")
NAMED_LABELS = 5


def is_in_place(args: argparse.Namespace) -> bool:
    from amxsmall.model.folder import locate

    return args.start not in (None, "scratch") and locate(args.start).resolve() == args.output.resolve()


def wants_update(args: argparse.Namespace, examples: "Examples") -> bool | None:
    """To write over the starting model is to ask for an update of it, if the rows are for its task."""
    from amxsmall.tasks.loading import load

    if args.update is not None or not is_in_place(args):
        return args.update
    earlier = load(args.start)
    if earlier.task == examples.task:
        return True if hasattr(earlier, "update") else None
    if not args.task and getattr(earlier, "label_field", None) == examples.fields.label:
        raise UsageError(
            f"{args.start} is for {earlier.task}, but these rows were read as {examples.task}. "
            "Name its task with --task to update it, or pass --no-update to replace it."
        )
    log.warning(
        "%s, which is for %s, will be replaced by a model for %s.", args.start, earlier.task, examples.task
    )
    return None


def keep_settings(model: Any) -> None:
    """After an update, and before it is saved."""
    from amxsmall.tasks.loading import load

    kept = {name: x for name, x in load(model.start).get_params().items() if name in KEPT_SETTINGS}
    if kept.get("labels"):
        kept["labels"] = [*kept["labels"], *model.training_.update["added_labels"]]
    model.set_params(**kept)


def describe_update(task: "Task", figures: dict[str, Any]) -> str:
    update, names = figures["update"], dict(task.headline)
    lines = ["Updated {start} with {rows:,} rows in {seconds:,.0f} s.".format_map(figures)]
    if update["kept_labels"]:
        lines.append(
            f"Labels kept: {len(update['kept_labels']):,}. Added: {_listed(update['added_labels'])}."
        )
    if update["labels_without_rows"]:
        lines[-1] += f" Kept without new rows: {_listed(update['labels_without_rows'])}."
    if "score" in update:
        lines.append(
            f"On these rows, which it has now learnt, {names[update['score']]} went from "
            f"{figure(update['rows_before'])} to {figure(update['rows_after'])}."
        )
    return "\n".join(lines)


def qualify_validation(task: "Task", update: dict[str, Any], validation: str) -> str:
    """Adds to the first line of the validation scores what they were before, and what they leave out."""
    headline, *rest = validation.split("\n")
    notes, total = [], len(update["kept_labels"]) + len(update["added_labels"])
    if "validation_before" in update:
        name = dict(task.headline)[update["score"]]
        notes.append(f"Before the update, their {name} was {figure(update['validation_before'])}.")
    if unscored := update["labels_not_validated"]:
        notes.append(
            f"They have {total - len(unscored):,} of the {total:,} labels, and say nothing of the others. "
            "To score those, run eval on rows of every label."
        )
    return "\n".join([headline, *notes, *rest])


def _listed(labels: list[Any]) -> str:
    names, more = (
        ", ".join(one_line(str(label)) for label in labels[:NAMED_LABELS]),
        len(labels) - NAMED_LABELS,
    )
    return f"{names} and {more:,} more" if more > 0 else names or "none"
