"""What Label Studio, doccano and Prodigy export, and SQuAD's own files."""

import logging
from typing import Any

from amxsmall.errors import DataError
from amxsmall.rows.cells import parsed_cell
from amxsmall.rows.fields import field_value
from amxsmall.rows.labelled.labels import one_or_list
from amxsmall.rows.row import Row, split_place

log = logging.getLogger(__name__)

VERDICTS = ("accept", "reject", "ignore")


def unnested(row: Row) -> list[Row]:
    try:
        match row.fields:
            case {"data": [{"paragraphs": _}, *_] as articles}:
                tool = "SQuAD"
                return _questions(articles, split_place(row.place)[0])
            case {"data": dict(), "annotations": list()}:
                tool = "Label Studio"
                return _annotations(row)
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{row.place}: it begins like a file of {tool}'s, but is not ({error!r}).") from None
    return [row]


def _questions(articles: list[Any], file: str) -> list[Row]:
    """The file is one object, of articles of paragraphs of questions. Places count questions."""
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    asked = [{"context": x["context"], **question} for x in paragraphs for question in x["qas"]]
    return [Row(fields, f"{file}:{number}") for number, fields in enumerate(asked, 1)]


def _annotations(task: Row) -> list[Row]:
    """A row for each of a task's annotations, shaped as Label Studio's JSON-MIN export has them."""
    done = [x for x in task.fields["annotations"] if not x.get("was_cancelled")]
    rows = []
    for annotation in [x for x in done if x.get("ground_truth")] or done or [None]:
        controls: dict[str, Any] = {}
        for result in annotation["result"] if annotation else []:
            match result:
                case {"from_name": name, "value": {"start": _, "labels": _} as span}:
                    controls.setdefault(name, []).append(span)
                case {"from_name": name, "value": {"choices": _} as choices} if "start" not in choices:
                    controls[name] = choices
                case {"from_name": name, "value": {"rating": score} | {"number": score}}:
                    controls[name] = score
        if len(controls) == 1:  # Whatever the project calls it.
            (controls["label"],) = controls.values()
        number = annotation.get("id", 0) if annotation else None
        rows.append(Row(task.fields | task.fields["data"] | controls | {"annotation_id": number}, task.place))
    return rows


def annotated(rows: list[Row], field: str) -> list[Row]:
    """Label Studio writes nothing both for a task that nobody has done and for a text with no spans."""
    if not any("annotation_id" in row.fields for row in rows):
        return rows
    values = [parsed_cell(field_value(row.fields, field)) for row in rows]
    has_spans = any(isinstance(value, list) and value and isinstance(value[0], dict) for value in values)
    kept = []
    for row, value in zip(rows, values, strict=True):
        if value is None and "annotation_id" in row.fields:
            if not has_spans or row.fields["annotation_id"] in (None, ""):
                continue
            row.fields[field] = []
        kept.append(row)
    if len(kept) < len(rows):
        log.warning("Tasks with no annotation, which are left out: %d.", len(rows) - len(kept))
    return kept


def accepted(rows: list[Row]) -> list[Row]:
    """Prodigy keeps what the annotator saw, with their verdict on it in `answer`."""
    judged = [row for row in rows if row.fields.get("answer") in VERDICTS and "question" not in row.fields]
    keys = {key for row in judged for key in row.fields}
    if keys.isdisjoint(["label", "accept", "spans", "_task_hash"]):
        return rows
    # Where every row was asked the one label, a rejection is the other class. Elsewhere it names none.
    is_binary = "label" in keys and len({str(row.fields.get("label")) for row in judged}) == 1
    left_out = set()
    for row in judged:
        fields = row.fields
        if fields["answer"] == "reject" and is_binary:
            fields["label"] = f"not {fields['label']}"
        elif fields["answer"] != "accept":
            left_out.add(id(row))
        elif "accept" in keys:
            fields["label"] = one_or_list(parsed_cell(fields.get("accept")) or [])
        elif "spans" in keys and parsed_cell(fields.get("spans")) is None:
            fields["spans"] = []
        del fields["answer"]
    if left_out:
        log.warning("Rows whose answer is reject or ignore, which are left out: %d.", len(left_out))
    return [row for row in rows if id(row) not in left_out]


def plain_spans(value: Any) -> Any:
    """doccano has its own names for the edges, and Label Studio a list of labels for each span."""
    if not (isinstance(value, list) and any(isinstance(span, dict) for span in value)):
        return value
    spans = []
    for span in value:
        match span:
            case {"start_offset": start, "end_offset": end}:
                spans.append({"start": start, "end": end} | span)
            case {"labels": [_, *_] as names} if "label" not in span:
                spans += [span | {"label": name} for name in names]
            case _:
                spans.append(span)
    return spans
