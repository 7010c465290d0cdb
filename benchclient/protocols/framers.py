"""Cutting a body into frames. Any split of the same bytes gives the same frames."""

import re
import typing

from benchclient.base.language import Phrase, phrase
from benchclient.base.limits import EVENT_BYTES, MIB

_FIELD_NAME = re.compile(rb"[\w.-]+")
# The usual event of Responses and Messages.
_NAMED_DELTA = re.compile(rb"event: [\w.]+delta\ndata:( {.*)")
CR, LF = b"\r\n"  # as numbers, which `in` finds several times faster
_ERROR_ENDINGS = (b"error", b"exception")
EVENT_TOO_LARGE = phrase("one event is over the limit of {size} MiB", size=EVENT_BYTES // MIB)


class Unreadable(Exception):
    """The reply breaks its protocol or a limit."""


def words_of(error: BaseException) -> Phrase | str:
    """Our own stay a phrase, so that a report can word them in any language."""
    said = error.args[0] if error.args else None
    return said if isinstance(said, Phrase) else getattr(error, "strerror", None) or str(error)


class Framer(typing.Protocol):
    def feed(self, data: bytes) -> list[bytes]:
        """Returns the frames that `data` completes."""

    def finish(self) -> list[bytes]:
        """Returns what is left when the body ends."""


class _Splitter:
    """Splits at a delimiter, in linear time and bounded memory."""

    def __init__(self, delimiter: bytes) -> None:
        self._delimiter = delimiter
        self.pending = bytearray()

    def split(self, data: bytes) -> list[bytes]:
        pending, delimiter = self.pending, self._delimiter
        if pending:
            start = len(pending) - len(delimiter) + 1
            pending += data
            if pending.find(delimiter, start) < 0:
                _check_size(len(pending))
                return []
            data = bytes(pending)
            pending.clear()
        pieces = data.split(delimiter)
        if len(data) > EVENT_BYTES:
            _check_size(max(map(len, pieces)))
        pending += pieces.pop()
        return pieces


def _check_size(size: int) -> None:
    if size > EVENT_BYTES:
        raise Unreadable(EVENT_TOO_LARGE)


class DelimitedFramer:
    """JSON values, each followed by a newline or a NUL."""

    def __init__(self) -> None:
        self._splitter = _Splitter(b"\n")

    def feed(self, data: bytes) -> list[bytes]:
        return [line for line in self._splitter.split(data.replace(b"\0", b"\n")) if line.strip()]

    def finish(self) -> list[bytes]:
        return self.feed(b"\n")


class EventStreamFramer:
    """Server-sent events. A frame is an event's data.

    Unknown fields are passed over. A line of other text is a frame too, since MindIE reports a
    failure that way.
    """

    def __init__(self) -> None:
        self._splitter = _Splitter(b"\n\n")
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if self._after_cr or CR in data:
            data = self._unify_line_ends(data)
        frames = []
        for block in self._splitter.split(data):
            if block[:5] == b"data:" and len(block) > 6 and LF not in block:
                frames.append(block[5:])
            elif named := _NAMED_DELTA.fullmatch(block):
                frames.append(named[1])
            else:
                frames += _read_block(block)
        return frames

    def finish(self) -> list[bytes]:
        rest = self._splitter.pending
        return _read_block(bytes(rest), ended=False) if rest else []

    def _unify_line_ends(self, data: bytes) -> bytes:
        # A CR ends its line at once: waiting to see whether an LF follows would delay the stamp.
        if not data:
            return data
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _read_block(block: bytes, ended: bool = True) -> list[bytes]:
    data, stray, kind = [], [], b""
    for line in block.split(b"\n"):
        name, colon, value = line.partition(b":")
        if name == b"data":
            data.append(value)
        elif name == b"event":
            kind = value.strip()
        elif name.strip():
            # A field may lack its colon, but so does half an event, or a word such as `Forbidden`.
            is_field = _FIELD_NAME.fullmatch(name) and (colon or (ended and name.islower()))
            if not is_field or name.lower().endswith(_ERROR_ENDINGS):
                stray.append(line)
    payload = b"\n".join(data)
    if kind.endswith(_ERROR_ENDINGS):
        payload = b"error:" + payload
    elif kind not in (b"", b"message") and not payload.lstrip().startswith((b"{", b"[DONE]")):
        payload = b""  # such as a ping
    return [frame for frame in (payload, b"\n".join(stray)) if frame.strip()]


class WholeFramer:
    """A reply that is not streamed: the body is the one frame."""

    def __init__(self) -> None:
        self._body = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        self._body += data
        return []

    def finish(self) -> list[bytes]:
        return [bytes(self._body)]
