"""Concurrent requests to a chat teacher. A reply that is in the journal is not asked for again."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from amxsmall.teacher.client import BROKEN_OFF, ChatClient, NoReply, Stopped
from amxsmall.teacher.journal import Entry, Journal, journal_digest
from amxsmall.teacher.questions import BadReply, ChatQuestion

log = logging.getLogger(__name__)

FAILURES_IN_A_ROW = 20  # Then something is wrong with the whole run, and each request wastes money.


@dataclass(frozen=True)
class Outcome:
    """With neither an answer nor a problem, the run stopped before this question."""

    answer: Any = None
    problem: str | None = None
    reply: str | None = None


class ChatTeacher:
    def __init__(self, client: ChatClient, journal: Journal) -> None:
        self.client, self.journal = client, journal
        self.counts: Counter[str] = Counter()  # Replies reused, and the tokens of the new ones.
        self._failures = 0
        settings = client.settings
        self._settings = journal_digest([settings.temperature, settings.max_tokens, settings.extra_body])

    def ask(self, questions: Sequence[ChatQuestion], description: str) -> list[Outcome]:
        """An outcome for each question, in order."""
        outcomes = [Outcome()] * len(questions)
        running: dict[Future[Entry], int] = {}
        width = self.client.settings.concurrency
        bar = tqdm(desc=description, total=len(questions), unit=" replies", leave=False, disable=None)

        def settle_some() -> None:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index = running.pop(future)
                outcomes[index] = self._settle(questions[index], future)
                bar.update()

        with bar, ThreadPoolExecutor(width) as pool:
            try:
                for index, question in enumerate(questions):
                    if earlier := self._from_journal(question):
                        outcomes[index] = earlier
                        self.counts["reused_replies"] += 1
                        # Or an earlier run's scattered failures, asked again, would seem to be in a row.
                        self._failures = 0
                        bar.update()
                    elif not self.client.stop_reason:
                        running[pool.submit(self._fetch, question)] = index
                        if len(running) == width:
                            settle_some()
                while running:
                    settle_some()
            except BaseException:
                self.client.stop("Interrupted.")
                log.info("Waiting for the requests under way, to keep their replies.")
                raise
        return outcomes

    def _from_journal(self, question: ChatQuestion) -> Outcome | None:
        entry = self.journal.entries.get(journal_digest(question.name))
        if not entry or entry.reply.finish_reason == BROKEN_OFF:  # Older journals hold such replies.
            return None
        outcome = _outcome(question, entry)
        # Other settings, such as more tokens, may mend a bad reply. The same ones would only repeat it.
        return None if outcome.problem and entry.settings != self._settings else outcome

    def _fetch(self, question: ChatQuestion) -> Entry:
        body = self.client.settings.request_fields(question.schema) | {"messages": question.messages()}
        entry = Entry(self.client.complete(body), self._settings)
        self.journal.add(journal_digest(question.name), entry)
        return entry

    def _settle(self, question: ChatQuestion, future: Future[Entry]) -> Outcome:
        try:
            entry = future.result()
            self.counts.update(entry.reply.usage)
            outcome = _outcome(question, entry)
        except NoReply as error:
            outcome = Outcome(problem=str(error))
        except Stopped:
            return Outcome()
        self._failures = self._failures + 1 if outcome.problem else 0
        if self._failures == FAILURES_IN_A_ROW:
            self.client.stop(f"{FAILURES_IN_A_ROW} questions in a row failed. The last: {outcome.problem}.")
        return outcome


def _outcome(question: ChatQuestion, entry: Entry) -> Outcome:
    try:
        return Outcome(question.answer(entry.reply), reply=entry.reply.content)
    except BadReply as error:
        return Outcome(problem=str(error), reply=entry.reply.content)
