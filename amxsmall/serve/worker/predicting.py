"""Rows through the stages of `run`, for /predict and for /v1/embeddings."""

import base64
import json
import time
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, Self

import numpy as np

from amxsmall.rows.fields import dotted_names
from amxsmall.rows.row import Row
from amxsmall.rows.writer import OutputFormat, as_json
from amxsmall.serve.messages import Refusal, Work
from amxsmall.serve.worker.bodies import in_request_terms, load_json, parse, raw_items, settings_of, validate
from amxsmall.serve.worker.catalogue import Catalogue
from amxsmall.serve.worker.job import TURN, ScheduledJob
from amxsmall.serve.worker.plans import PLACE, RequestPlan, embedding_plan, predict_plan
from amxsmall.serve.worker.schemas import EmbeddingRequest, PredictRequest
from amxsmall.stages.prediction import Prediction
from amxsmall.stages.stage import RowBatch

SAMPLE_ROWS = 1000  # As in a run, the first rows settle which fields are read.
NAME_CHARACTERS = 1 << 18
ROW_COST = 16  # Besides its characters.
SMALL_BODY = 1 << 16
TURN_SECONDS, LARGEST_TURN = 0.04, 8 * TURN  # A fast model takes more at once, to hide the cost of a call.
JSON_LINES = OutputFormat("jsonl")


class RowsJob(ScheduledJob):
    """`sources` is each row's JSON. Without `rows`, it is parsed a turn at a time, to save memory."""

    def __init__(
        self, catalogue: Catalogue, plan: RequestPlan, sources: list[str], rows: list[dict[str, Any]] | None
    ) -> None:
        super().__init__()
        self._plan, self.key, self._sources, self._rows = plan, plan.key, sources, rows
        self._max_bytes = catalogue.settings.max_reply_bytes
        models, overhead = len(plan.models), ROW_COST + len(plan.key) // 16  # A long `where` is slow.
        self._edges = [0, *accumulate(models * len(source) + overhead for source in sources)]
        self._next = self._bytes = 0
        self._items: list[bytes] = []
        self._measure()

    @classmethod
    def advance(cls, jobs: Sequence[Self]) -> list[Work]:
        first, began = jobs[0], time.thread_time()
        if not first._sources:
            first._finish()
            return []
        rows: list[Row] = []
        shares, used, room = [], 0, max(first.step_cost, first._plan.room)
        for job in jobs:
            start = job._edges[job._next]
            end = bisect_right(job._edges, start + room - used) - 1
            if end > job._next:
                shares.append((job, range(len(rows), len(rows) + end - job._next)))
                rows += job._rows_until(end)
                used += job._edges[end] - start
            if end < len(job._sources):
                break
        plan = first._plan
        batch, tallies = plan.chain.apply(RowBatch(rows))
        for job, positions in shares:
            job._take(batch, positions)
        if used > room / 2:
            fitting = int(used * TURN_SECONDS / max(time.thread_time() - began, 1e-6))
            plan.room = min(max(fitting, TURN), 2 * room, LARGEST_TURN)
        staged = zip(plan.chain.stages, tallies, strict=True)
        read = (tally for stage, tally in staged if isinstance(stage, Prediction))
        return [Work(name, one.rows_read, one.tokens) for name, one in zip(plan.models, read, strict=True)]

    @abstractmethod
    def _encode(self, batch: RowBatch, positions: range) -> bytes:
        """This job's part of a batch, as items of a JSON list. The first is its row number `_next`."""

    @abstractmethod
    def _reply(self, items: bytes) -> bytes: ...

    def _rows_until(self, end: int) -> list[Row]:
        sources = self._sources[self._next : end]
        rows = self._rows[self._next : end] if self._rows else json.loads(f"[{','.join(sources)}]")
        return [Row(fields, PLACE, source) for fields, source in zip(rows, sources, strict=True)]

    def _measure(self) -> None:
        start, *after = self._edges[self._next : self._next + 2]
        self.cost, self.step_cost = self._edges[-1] - start, after[0] - start if after else 0

    def _take(self, batch: RowBatch, positions: range) -> None:
        if items := self._encode(batch, positions):
            self._items.append(items)
            self._bytes += len(items)
        self._next += len(positions)
        self._measure()
        if self._bytes > self._max_bytes:
            message = f"The reply would be over {self._max_bytes:,} bytes. Send fewer rows at a time."
            self.end(Refusal(413, message, "reply_too_large"))
        elif not self.cost and not self.is_done:
            self._finish()

    def _finish(self) -> None:
        self.outbox.append(self._reply(b", ".join(self._items)))
        self.end()


class PredictJob(RowsJob):
    def __init__(self, catalogue: Catalogue, body: bytes) -> None:
        text, fields = load_json(PredictRequest, body, catalogue.settings.max_rows)
        settings, rows = settings_of(PredictRequest, fields), fields.get("rows")
        if not isinstance(rows, list) or not set(map(type, rows)) <= {dict}:
            rows = validate(PredictRequest, fields).rows  # It says what is wrong.
        is_small = len(body) <= SMALL_BODY  # Nothing large is kept, in the cache or as objects.
        planned = predict_plan if is_small else predict_plan.__wrapped__
        plan = planned(catalogue, settings, _field_names(rows[:SAMPLE_ROWS]) if rows else None)
        self._left_out: dict[str, list[Any]] = {"dropped": []} if plan.filters else {}
        self._left_out |= {} if plan.is_strict else {"rejects": []}
        super().__init__(catalogue, plan, raw_items(text, "rows"), rows if is_small else None)

    def _encode(self, batch: RowBatch, positions: range) -> bytes:
        shift = self._next - positions.start
        for at in sorted(at for at in batch.rejects if at in positions):
            index, reason = at + shift, in_request_terms(batch.rejects[at].reason)
            if self._plan.is_strict:
                message = f'rows[{index}]: {reason}. With "strict": false, the other rows go on.'
                self.end(Refusal(400, message, "invalid_row", "rows"))
                return b""
            self._left_out["rejects"].append({"index": index, "reason": reason})
            self._bytes += len(reason)
        if batch.dropped:
            self._left_out["dropped"] += [at + shift for at in batch.dropped if at in positions]
        kept = batch.kept[bisect_left(batch.kept, positions.start) : bisect_left(batch.kept, positions.stop)]
        rows = [self._plan.chain.narrowed(batch.rows[at]) for at in kept]
        added = {name: [batch.added[name][at] for at in kept] for name in self._plan.chain.added}
        return JSON_LINES.encode(rows, (), added).rstrip().replace(b"\n", b", ")

    def _reply(self, items: bytes) -> bytes:
        return _object("rows", items, self._left_out)


class EmbeddingJob(RowsJob):
    def __init__(self, catalogue: Catalogue, body: bytes) -> None:
        request = parse(EmbeddingRequest, body, catalogue.settings.max_rows)
        plan = embedding_plan(catalogue, request.model)
        self._field, width = catalogue.vectors[request.model]
        if request.dimensions not in (None, width):
            message = f"Unsupported value: 'dimensions' can only be {width} for {request.model}."
            raise Refusal(400, message, "unsupported_value", "dimensions")
        self._is_base64, self._tokens = request.encoding_format == "base64", 0
        self._count_tokens = catalogue.token_counter(request.model)
        texts = [request.input] if isinstance(request.input, str) else request.input
        super().__init__(catalogue, plan, [f'{{"text": {as_json(text)}}}' for text in texts], None)

    def _encode(self, batch: RowBatch, positions: range) -> bytes:
        if rejected := [at for at in positions if at in batch.rejects]:
            self.end(
                Refusal(
                    400, f"Invalid 'input': {batch.rejects[rejected[0]].reason}.", "invalid_value", "input"
                )
            )
            return b""
        # The batch's own count includes other requests' texts.
        self._tokens += self._count_tokens([batch.rows[at].fields["text"] for at in positions])
        vectors = batch.added[self._field][positions.start : positions.stop]
        if self._is_base64:
            vectors = [base64.b64encode(np.array(vector, "<f4").tobytes()).decode() for vector in vectors]
        items = [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors, self._next)
        ]
        return json.dumps(items)[1:-1].encode()

    def _reply(self, items: bytes) -> bytes:
        usage = {"prompt_tokens": self._tokens, "total_tokens": self._tokens}
        return _object("data", items, {"object": "list", "model": self._plan.models[0], "usage": usage})


def _field_names(rows: list[dict[str, Any]]) -> tuple[str, ...]:
    """A nested name repeats its parent's, so all of them could be far larger than the body."""
    names, room = dict.fromkeys(chain.from_iterable(rows)), NAME_CHARACTERS
    is_nested = dict in map(type, chain.from_iterable(map(dict.values, rows)))
    for name in chain.from_iterable(map(dotted_names, rows)) if is_nested else ():
        if (room := room - len(name)) < 0:
            break
        names[name] = None
    return tuple(names)


def _object(name: str, items: bytes, others: dict[str, Any]) -> bytes:
    rest = f", {json.dumps(others)[1:]}" if others else "}"
    return b'{"%b": [%b]%b' % (name.encode(), items, rest.encode())
