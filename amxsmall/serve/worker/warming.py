"""Warm-up: requests of every kind before the first client's, so that no client waits for the compiler."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from amxsmall.errors import AmxsmallError
from amxsmall.serve.messages import COMPLETIONS, EMBEDDINGS, PREDICT, Call, TurnReport
from amxsmall.serve.worker.catalogue import Catalogue
from amxsmall.serve.worker.scheduler import Scheduler
from amxsmall.serve.worker.schemas import OPTIONS
from amxsmall.tasks.shared.inputs import asks_question

SHORT = "On 3 May, Zoë Smith wrote to zoe@example.com from Paris."
LONG = f"{SHORT}\n" * 100  # More than one chunk, and more than one piece of a prompt.


def warm(catalogue: Catalogue) -> None:
    def check(report: TurnReport) -> None:
        if any(reply.status >= 500 for reply in report.replies):
            raise AmxsmallError(f"The model {fields['model']!r} failed on a first text, as shown above.")

    scheduler = Scheduler(catalogue, list, check)
    for endpoint, fields in _requests(catalogue):
        scheduler.take(Call(0, endpoint, json.dumps(fields).encode()))
        scheduler.run()


def _requests(catalogue: Catalogue) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in catalogue.generators:
        for prompt, temperature in (SHORT, 0), ([SHORT, LONG], 1):
            yield COMPLETIONS, {"model": name, "prompt": prompt, "temperature": temperature, "max_tokens": 1}
    for name, model in catalogue.predictors.items():
        fields = {"model": name, "text": "text"}
        if asks_question(model.annotator.roles):
            fields["question"] = "Who wrote?"
        for options in _variations(catalogue, name):
            for texts in [SHORT], [SHORT, LONG]:
                yield PREDICT, {**fields, **options, "rows": [{"text": text} for text in texts]}
        if EMBEDDINGS in catalogue.endpoints[name]:
            yield EMBEDDINGS, {"model": name, "input": SHORT}


def _variations(catalogue: Catalogue, name: str) -> Iterator[dict[str, Any]]:
    """The defaults, then each value of each switch or choice, since any may call other kernels."""
    yield {}
    taken = catalogue.options_taken(name, {})
    through_network = {"cascade": False} if "cascade" in taken else {}
    for option, kind in OPTIONS.items():
        values = (False, True) if kind is bool else get_args(kind) if get_origin(kind) is Literal else ()
        for value in values if option in taken else ():
            yield {option: value} | (through_network if option == "precision" else {})
