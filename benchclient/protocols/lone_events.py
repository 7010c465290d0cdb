"""Reads that are one chunk with one server-sent event, as nearly all of a stream's are."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise

import msgspec

from benchclient.protocols.base import Decode
from benchclient.protocols.framers import CR, LF

EVENT_END = b"\n\n\r\n"  # of an event and of its chunk, so the body goes on
_BATCH = 32  # events, since one that differs has all of its batch decoded

# The chunk's size, and the event with its frame.
_lone_event = re.compile(
    rb"([0-9a-fA-F]{1,3})\r\n((?:event: [\w.]+delta\n)?data:( ?{.*)\n\n)\r\n"
).fullmatch
_decode_text = msgspec.json.Decoder(str).decode


def as_lone_reads(data: bytes) -> Iterator[list[bytes]]:
    """A large read in batches, cut after each event. Either end may be part of something else."""
    *events, rest = data.split(EVENT_END)
    reads = [event + EVENT_END for event in events]
    # The first goes alone: if it began in an earlier read, its whole batch would be decoded.
    for start, end in pairwise([0, *range(1, len(reads), _BATCH), len(reads)]):
        if start < end:
            yield reads[start:end]
    if rest:
        yield [rest]


def lone_frames(reads: list[bytes]) -> list[bytes]:
    """Of the first reads, as far as each is a lone event."""
    frames = []
    for read in reads:
        if not (lone := _lone_event(read)):
            break
        size, event, frame = lone.groups()
        if int(size, 16) != len(event) or CR in frame:
            break
        frames.append(frame)
    return frames


class Template:
    """The bytes around a token's text. Most servers repeat them, so they need only one parse."""

    def __init__(self, before: bytes, after: bytes) -> None:
        """The parts of an event before and after the JSON string with its text."""
        self._start, self._end = len(before) + 2, -len(after) - 2
        self._size = len(before + after)
        self._read = b"%%x\r\n%b%%b%b\r\n" % (
            before.replace(b"%", b"%%"),
            after.replace(b"%", b"%%"),
        )

    def texts(self, reads: list[bytes]) -> list[str] | None:
        """None unless every read is this template with a text in it."""
        start, end, size, template = self._start, self._end, self._size, self._read
        strings = [read[read.find(CR) + start : end] for read in reads]
        if reads != [template % (size + len(string), string) for string in strings]:
            return None
        joined = b"".join(strings)
        if CR in joined or LF in joined:  # space to JSON, but the end of a line to an event
            return None
        try:
            texts = list(map(_decode_text, strings))
        except (ValueError, msgspec.DecodeError):
            return None
        return texts if all(texts) else None


def template_of(read: bytes, frame: bytes, decode: Decode) -> Template | None:
    """Of a lone event and its frame, if that holds only text. `decode` is of no use afterwards."""
    opening = read[read.index(LF) + 1 : -len(frame + EVENT_END)]
    try:
        if not isinstance(text := decode(frame), str):
            return None
        for string in (json.dumps(text, ensure_ascii=False).encode(), json.dumps(text).encode()):
            before, found, after = frame.rpartition(string)
            # The same string may be another field's, so see whether the text changes with it.
            if found and decode(b'%b%b?"%b' % (before, string[:-1], after)) == f"{text}?":
                return Template(opening + before, after + b"\n\n")
    except (ValueError, OverflowError, RecursionError):
        pass
    return None
