"""One response from its first byte to its verdict. Stamped bytes go in; no I/O happens here."""

import re
from collections.abc import Iterable
from itertools import repeat

from benchclient.base.language import Phrase, phrase
from benchclient.base.text import one_line
from benchclient.protocols.base import NO_MESSAGE, Generation, Protocol, whole_characters
from benchclient.protocols.framers import (
    EventStreamFramer,
    Framer,
    Unreadable,
    WholeFramer,
    words_of,
)
from benchclient.protocols.http import ResponseReader, body_words
from benchclient.protocols.lone_events import (
    EVENT_END,
    Template,
    as_lone_reads,
    lone_frames,
    template_of,
)
from benchclient.protocols.reply import Reply
from benchclient.protocols.request import Request
from benchclient.protocols.sampling import ignores_eos, reply_limit, setting

_ERROR_BODY_BYTES = 1 << 16
_BOM = b"\xef\xbb\xbf"
_SOUNDS_LIKE_AN_ERROR = re.compile(rb"error|timeout|timed out|fail|exception", re.IGNORECASE)
_OVERLOADED = re.compile(
    rb'overloaded|rate.?limit|too many requests|queue is full|server busy|(code|status)": *"?429',
    re.IGNORECASE,
)
# The coordinator cuts messages shorter, after it has removed the secrets from them.
_MESSAGE_LENGTH = 4000
_TORN = "truncated", phrase("the reply ended inside an event")
_CHUNK_BYTES = 7  # around a lone event, at most
_MANY_EVENTS_BYTES = 2048  # in one read, as when the worker is behind
_MOST_MISSES = 3  # of templates in a row, on a server whose events all differ

Verdict = tuple[str, Phrase | str]  # its kind, and our words or the server's


def other_protocol(start: str) -> Verdict:
    shown = start[:_MESSAGE_LENGTH] or phrase("(empty)")
    return "protocol", phrase("not a reply of this protocol: {start}", start=shown)


class Exchange:
    """`over` turns true when the verdict is in, and `failure` then holds it, or None."""

    def __init__(
        self, protocol: Protocol, generation: Generation, request: Request, cumulative: bool = False
    ) -> None:
        self._protocol, self._generation, self._request = protocol, generation, request
        self.limit = reply_limit(generation, request)
        self.asked_model = setting(generation, request, "model", request.model or generation.model)
        self._decode = protocol.decoder(generation, request)
        self._framer: Framer | None = None
        self._held = b""  # an error's body, or the first bytes while the framing is unknown
        self._stamp = 0
        self._between_events = False  # and between chunks
        self._template: Template | None = None
        self._misses = 0
        self.http = ResponseReader()
        # An engine sends no empty event but for a token, and past the end token many are special.
        silent = generation.engine and ignores_eos(generation, request) and self.limit
        self.reply = Reply(cumulative, silent or 0)
        self.streamed = generation.stream
        self.started = False
        self.over = self.cancelled = False
        self.failure: Verdict | None = None

    @property
    def reusable(self) -> bool:
        """Whether the connection can take another request."""
        return self.http.reusable

    @property
    def throttled(self) -> bool:
        """Whether the server refused the request because of its load."""
        if self.failure is None or self.reply.stamps:
            return False
        kind, words = self.failure
        message = words if isinstance(words, str) else ""  # the same in every language
        if kind == "grpc_resource_exhausted":
            return "larger than max" not in message  # gRPC's own words for too long a message
        said = kind.startswith(("server_error", "http_5", "grpc_")) and _OVERLOADED.search(
            self._held[:_ERROR_BODY_BYTES] + message.encode()
        )
        return kind == "http_429" or bool(said)

    def feed(self, data: bytes, stamp: int) -> None:
        if len(data) < _MANY_EVENTS_BYTES:
            self._feed(data, stamp)
            return
        for reads in as_lone_reads(data):
            taken = self.feed_lone_events(reads, [stamp] * len(reads))
            if not self.over and taken < len(reads):
                self._feed(b"".join(reads[taken:]), stamp)
            if self.over:
                return

    def _feed(self, data: bytes, stamp: int) -> None:
        self.started = True
        http = self.http
        try:
            body = http.feed(data)
            self._between_events = data.endswith(EVENT_END) and body.endswith(b"\n\n")
            if body:
                self._stamp = stamp
                framer = self._framer
                self._read(framer.feed(body) if framer else self._begin(body), repeat(stamp))
            if self.over:
                return
            if http.complete:
                self._body_ended()
            elif http.broken:
                self.cut_off("protocol", http.broken)
        except Unreadable as error:
            self.cut_off("protocol", words_of(error))

    def feed_lone_events(self, reads: list[bytes], stamps: list[int]) -> int:
        """As `feed`, for the first reads that are one event each. Returns how many those were.

        Such a read leaves the HTTP parser and the framer as they were, so it can go past both.
        """
        is_event_stream = isinstance(self._framer, EventStreamFramer)
        if not (is_event_stream and self._between_events and self.http.can_skip_chunks):
            return 0
        if self._template and (texts := self._template.texts(reads)):
            self.reply.add_texts(texts, stamps)
            taken, self._misses = len(reads), 0
        else:
            frames = lone_frames(reads)
            self._read(frames, stamps)
            taken = len(frames)
            self._template, self._misses = None, self._misses + 1
            if frames and self._misses <= _MOST_MISSES:  # only of a frame that was really decoded
                spare = self._protocol.decoder(self._generation, self._request)
                self._template = template_of(reads[taken - 1], frames[-1], spare)
        self.http.body_size += sum(map(len, reads[:taken])) - taken * _CHUNK_BYTES
        return taken

    def closed(self, reason: Phrase | str | None = None) -> None:
        """The server closed the connection: in good order, or with the error `reason`."""
        how = reason or phrase("the connection closed")
        if reason is None and self.http.ends_by_closing:
            self._body_ended()
        elif not self.started:
            self.cut_off("truncated", phrase("{how} before any reply", how=how))
        else:
            self.cut_off("truncated", phrase("{how} in mid-reply", how=how))

    def cut_off(self, kind: str, message: Phrase | str) -> None:
        """Ends the exchange before the body's end. What the server has said by then comes first."""
        if kind != "protocol":
            self._read_rest(torn=(kind, message))
        self.conclude(None if self.reply.done else (kind, message))

    def cancel(self) -> None:
        """benchclient ends the exchange. A verdict that the server has already given stands."""
        if self.reply.settled or (self.http.status and not self._accepted):
            self.conclude(None)
        elif not self.over:
            self.over = self.cancelled = True

    def _begin(self, body: bytes) -> list[bytes]:
        """Chooses the framing by the first bytes, since servers mislabel and omit the type."""
        self._held += body
        if len(self._held) > _ERROR_BODY_BYTES and not self._accepted:
            self.conclude(None)
        start = self._held.removeprefix(_BOM).lstrip()
        if not self._accepted or not start or _BOM.startswith(self._held):
            return []
        framer = self._protocol.framer()
        if isinstance(framer, EventStreamFramer):
            self.streamed = start[:1] not in b"{[<"
        self._framer = framer if self.streamed else WholeFramer()
        return self._framer.feed(start)

    @property
    def _accepted(self) -> bool:
        return 200 <= self.http.status < 300

    def _read(
        self, frames: list[bytes], stamps: Iterable[int], torn: Verdict | None = None
    ) -> None:
        reply, decode = self.reply, self._decode
        for frame, stamp in zip(frames, stamps, strict=False):
            try:
                event = decode(frame)
                if isinstance(event, str):
                    reply.add_text(event, stamp)
                else:
                    reply.add(event, stamp)
                    if event.error is not None:
                        self._held = frame
            except (ValueError, OverflowError, RecursionError):
                self.conclude(None if reply.done else self._judge_unreadable(frame, torn))
                return

    def _read_rest(self, torn: Verdict | None) -> None:
        """`torn` is the verdict if what is left is half an event."""
        framer, self._framer = self._framer, None
        if framer and not self.over:
            self._read(framer.finish(), repeat(self._stamp), torn)

    def _judge_unreadable(self, frame: bytes, torn: Verdict | None) -> Verdict:
        frame = frame.strip()
        start = frame[:_MESSAGE_LENGTH].decode(errors="replace")
        if frame[:1] in b"{[" or b"data:".startswith(frame):
            if torn:
                return torn
        elif frame[:1] != b"<" and _SOUNDS_LIKE_AN_ERROR.search(frame, 0, _MESSAGE_LENGTH):
            return "server_error", body_words(frame.removeprefix(b"error:"))
        return other_protocol(start)

    def _body_ended(self) -> None:
        garbled = self.http.complete and not self.streamed
        self._read_rest(None if garbled else _TORN)
        reply = self.reply
        # A server that keeps a running count also says when it has finished.
        needs_marker = self.streamed and (self._protocol.marks_end or reply.counts_up)
        if reply.has_end_marker or (reply.stamps and not needs_marker):
            self.conclude(None)
        elif self.streamed:
            self.conclude(("truncated", phrase("the stream ended without its end marker")))
        else:
            start = self._held[:_MESSAGE_LENGTH].decode(errors="replace")
            self.conclude(other_protocol(start))

    def conclude(self, failure: Verdict | None) -> None:
        if self.over:
            return
        if self.http.status and not self._accepted:
            failure = f"http_{self.http.status}", self._refusal()
        elif self.reply.error is not None:
            failure = "server_error", self.reply.error
        elif failure is None and self.reply.finished is None and not self.reply.stamps:
            failure = "truncated", phrase("the stream ended with no text and no finish reason")
        self.over = True
        if failure and isinstance(failure[1], str):
            failure = failure[0], whole_characters(one_line(failure[1], _MESSAGE_LENGTH))
        self.failure = failure

    def _refusal(self) -> Phrase | str:
        if location := self.http.header(b"location"):
            return phrase("redirected to {location}, which is not followed", location=location)
        return body_words(self._held[:_ERROR_BODY_BYTES]) or NO_MESSAGE
