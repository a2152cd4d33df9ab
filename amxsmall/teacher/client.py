"""One chat completion from an OpenAI-compatible server, with retries and a cap on requests."""

import json
import logging
import os
import random
import re
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, IncompleteRead
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from amxsmall import __version__
from amxsmall.errors import UsageError
from amxsmall.teacher.dialects import ErrorBody, RequestFixes, key_headers, was_cut
from amxsmall.teacher.settings import KEY_VARIABLE, TeacherSettings

log = logging.getLogger(__name__)

FIRST_WAIT, LONGEST_BACKOFF, LONGEST_RETRY_AFTER = 1.0, 60.0, 600.0  # Seconds.
RATE_LIMIT_PATIENCE = 5  # Waits are so much longer after a 429: five retries then outlast a minute.
LONGEST_SOCKET_TIMEOUT = 1e6
MAX_REPLY_BYTES = 1 << 24
ABOUT_ONE_REQUEST = (400, 413, 422)  # Such as a text too long for the model. Other texts may pass.
REFUSED = "refusal"  # Our own finish reason. The content is then what the model said in place of an answer.
BROKEN_OFF = "error"  # OpenRouter's, in a reply with status 200.


@dataclass(frozen=True)
class ChatReply:
    content: str
    finish_reason: str | None = None
    usage: Mapping[str, int] = field(default_factory=dict)


class NoReply(Exception):
    """This request failed, and the next may not."""


class Stopped(Exception):
    """No more requests are being sent."""


@dataclass
class _Transient(Exception):
    kind: str  # Each kind is logged once.
    detail: str = ""
    wait: float = 0.0  # The least that the server asked for.
    affects_all: bool = False
    patience: int = 1

    @property
    def reason(self) -> str:
        return f"{self.kind}: {self.detail}" if self.detail else self.kind


@dataclass
class _Mended(Exception):
    body: dict[str, Any]  # To be sent in place of the request that was refused.


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *args: Any) -> None:
        """Following one would hand the key to an address that the user never named."""


class ChatClient:
    """Shared by threads, so that one's 429 slows them all."""

    def __init__(self, settings: TeacherSettings) -> None:
        self.settings = settings
        self.requests = 0
        self.stop_reason: str | None = None
        self._url = completions_url(settings.endpoint)
        self._shown_url = self._url.partition("?")[0]
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch("[ -~]*", self._key):
            raise UsageError(f"{KEY_VARIABLE} holds a line break or a character that is not ASCII.")
        self._fixes = RequestFixes(settings.extra_body)
        self._opener = build_opener(_NoRedirects)
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._not_before = 0.0
        self._has_connected = False
        self._faults_told: set[str] = set()

    def stop(self, reason: str) -> None:
        """Requests under way may finish. No other starts."""
        with self._lock:
            self.stop_reason = self.stop_reason or reason
            self._stopping.set()

    def complete(self, body: Mapping[str, Any]) -> ChatReply:
        retry_at = 0.0
        for attempt in range(self.settings.retries + 1):
            try:
                return self._exchange(body, retry_at)
            except _Transient as error:
                fault = error
            backoff = min(FIRST_WAIT * fault.patience * 2 ** min(attempt, 16), LONGEST_BACKOFF)
            retry_at = time.monotonic() + max(backoff * random.uniform(0.5, 1), fault.wait)
            with self._lock:
                if fault.affects_all:
                    self._not_before = max(self._not_before, retry_at)
                if attempt < self.settings.retries and fault.kind not in self._faults_told:
                    self._faults_told.add(fault.kind)
                    log.warning("Trying again after this fault, and others like it: %s.", fault.reason)
        if fault.affects_all:
            raise self._give_up(f"{fault.reason}, after {self.settings.retries} retries.")
        raise NoReply(fault.reason)

    def _exchange(self, body: Mapping[str, Any], retry_at: float) -> ChatReply:
        body = self._fixes.applied(body)
        while True:
            self._take_turn(retry_at)
            try:
                return self._read_reply(body, self._post(body))
            except _Mended as mended:
                body = mended.body

    def _take_turn(self, retry_at: float) -> None:
        while (wait := max(retry_at, self._not_before) - time.monotonic()) > 0 and not self.stop_reason:
            self._stopping.wait(wait)
        with self._lock:
            if not self.stop_reason and self.requests < self.settings.max_requests:
                self.requests += 1
                return
        self.stop(f"Reached --max-requests {self.settings.max_requests}.")
        raise Stopped

    def _post(self, body: Mapping[str, Any]) -> str:
        headers = {"Content-Type": "application/json", "User-Agent": f"amxsmall/{__version__}"}
        if self._key:
            headers |= key_headers(self._url, self._key)
        request, timeout = Request(self._url, json.dumps(body).encode(), headers), self.settings.timeout
        deadline = time.monotonic() + timeout
        try:
            try:
                response = self._opener.open(request, timeout=min(timeout, LONGEST_SOCKET_TIMEOUT))
            except HTTPError as error:
                response = error
            self._has_connected = True
            with response:
                text = _read_body(response, deadline).decode(errors="replace")
        except URLError as error:
            if not self._has_connected:
                advice = "Check --endpoint, and that the server is up."
                raise self._give_up(f"cannot connect: {error.reason}. {advice}") from None
            raise _Transient("cannot connect", str(error.reason), affects_all=True) from None
        except TimeoutError:
            raise _Transient(f"no reply within --timeout {timeout:g} s") from None
        except (OSError, HTTPException) as error:
            raise _Transient(f"the connection broke ({type(error).__name__})") from None
        if response.status >= 300:
            wait = seconds_to_wait(response.headers.get("Retry-After", ""))
            raise self._failure(body, response.status, ErrorBody.parse(text), wait)
        return text

    def _failure(self, body: Mapping[str, Any], status: int, error_body: ErrorBody, wait: float) -> Exception:
        kind, detail = f"HTTP {status}", self._excerpt(error_body.message)
        reason = f"{kind}: {detail}"
        if status in ABOUT_ONE_REQUEST and (mended := self._fixes.mend(body, error_body)):
            return _Mended(mended)
        if status in ABOUT_ONE_REQUEST and (name := error_body.refused_field):
            return self._give_up(f"{reason}. Leave it out with --extra-body '{json.dumps({name: None})}'.")
        # Gemini gives a wrong key a 400, and OpenAI gives an empty account a 429.
        is_about_key = "API key not valid" in error_body.message or error_body.code == "insufficient_quota"
        if is_about_key or status in (401, 402) or (status == 403 and not error_body.is_flagged):
            return self._give_up(f"{reason}. Check the key in {KEY_VARIABLE}.")
        if status in (*ABOUT_ONE_REQUEST, 403):
            return NoReply(reason)
        if status in (408, 409, 429) or status >= 500:
            if error_body.wait is not None:
                wait = max(wait, error_body.wait + FIRST_WAIT)  # Gemini rounds it down.
            if wait > LONGEST_RETRY_AFTER:
                return self._give_up(f"{reason}. The server asks for a wait of {wait:,.0f} s.")
            patience = RATE_LIMIT_PATIENCE if status == 429 and not wait else 1
            return _Transient(kind, detail, wait, status == 429 or wait > 0, patience)
        if status < 400:
            return self._give_up(f"HTTP {status}, a redirect. Give --endpoint the final address.")
        return self._give_up(f"{reason}. Check --endpoint and --model.")

    def _read_reply(self, body: Mapping[str, Any], text: str) -> ChatReply:
        try:
            completion = json.loads(text)
            choice = (completion.get("choices") or [{}])[0]
            error, finish_reason = completion.get("error") or choice.get("error"), choice.get("finish_reason")
            if error or finish_reason == BROKEN_OFF:  # The status was sent before the model failed.
                error_body = ErrorBody.parse(json.dumps({"error": error or "the model failed midway"}))
                raise self._failure(
                    body, error_body.code if error_body.code in range(400, 600) else 502, error_body, 0
                )
            content = choice["message"].get("content") or ""
            if refusal := choice["message"].get("refusal"):
                content, finish_reason = str(refusal), REFUSED
            elif not isinstance(content, str):
                content = "".join(part["text"] for part in content if part["type"] == "text")
            usage = {name: n for name, n in (completion.get("usage") or {}).items() if isinstance(n, int)}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise _Transient("not a chat completion", self._excerpt(ErrorBody.parse(text).message)) from None
        read = usage.get("prompt_tokens", 0)
        if was_cut(body["messages"], read, completion.get("system_fingerprint")):
            raise NoReply(
                f"the server cut the prompt to {read:,} tokens; raise its context (OLLAMA_CONTEXT_LENGTH "
                "for Ollama) or lower --max-characters"
            )
        if len(self._key) >= 8:  # A shorter one is a placeholder such as "none", which may be a label too.
            content = content.replace(self._key, "[key]")
        return ChatReply(content, finish_reason, usage)

    def _excerpt(self, text: str) -> str:
        """What a server said, fit to print. Some quote the key that they refuse."""
        if self._key:
            text = text.replace(self._key, "[key]")
        return "".join(filter(str.isprintable, " ".join(text.split())[:300])).rstrip(".") or "no message"

    def _give_up(self, reason: str) -> Stopped:
        self.stop(f"{self._shown_url}: {reason}")
        return Stopped()


def completions_url(endpoint: str) -> str:
    """From a server's address, the base of its API, or the full URL."""
    try:
        url = urlsplit(endpoint)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        (url.hostname or "").encode("idna")
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch("[!-~]+", endpoint):
        raise UsageError("--endpoint takes a URL such as http://127.0.0.1:8080/v1.")
    if "@" in url.netloc:
        raise UsageError(f"--endpoint must not hold a password. Put the key in {KEY_VARIABLE}.")
    base = (url.path.rstrip("/") or "/v1").removesuffix("/chat/completions")
    return url._replace(path=f"{base}/chat/completions", fragment="").geturl()


def seconds_to_wait(retry_after: str) -> float:
    """Retry-After is a number of seconds or a date."""
    if re.fullmatch(r"\d+(\.\d+)?", retry_after.strip()):
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(mktime_tz(date) - time.time(), 0.0) if date and date[0] <= 9999 else 0.0


def _read_body(response: Any, deadline: float) -> bytes:
    """A socket's timeout starts again with each byte, so a very slow reply needs a deadline too."""
    data = bytearray()
    while piece := response.read1(1 << 16):
        data += piece
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(data) > MAX_REPLY_BYTES:
            raise NoReply(f"the reply is longer than {MAX_REPLY_BYTES:,} bytes")
    if response.length:  # What Content-Length still promises.
        raise IncompleteRead(b"")
    return bytes(data)
