"""HTTP/1.1 without the socket: a request's bytes out, a response's body in."""

import zlib
from collections.abc import Mapping

import httptools
import msgspec

from benchclient.base.language import Phrase, phrase
from benchclient.base.limits import MIB, REPLY_BYTES
from benchclient.protocols.base import error_words
from benchclient.protocols.framers import Unreadable

_HEAD_BYTES = MIB
_KEPT_HEADERS = frozenset(
    b"connection content-encoding content-length location retry-after transfer-encoding "
    b"x-prompt-tokens".split()
)
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
TOO_LARGE = phrase("the reply is over the limit of {size} MiB", size=REPLY_BYTES // MIB)


def request_head(target: str, headers: Mapping[str, str]) -> bytes:
    """Everything before the length's digits, which is the same for every request."""
    lines = [f"POST {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "Content-Length: "]).encode()


def request_bytes(head: bytes, body: bytes) -> bytes:
    return b"%b%d\r\n\r\n%b" % (head, len(body), body)


def body_words(body: bytes) -> str:
    """The server's own words in an error's body."""
    try:
        return error_words(msgspec.json.decode(body))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return body.decode(errors="replace").strip()


class _Sink:
    """The parser's callbacks. Apart from the parser's owner, so that no cycle needs collecting."""

    # Or the parser would raise and catch an error for each of them, on every request.
    on_message_begin = on_status = on_chunk_header = on_chunk_complete = None

    def __init__(self) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.heads = self.ends = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in _KEPT_HEADERS:
            self.headers[name] = value.strip()

    def on_headers_complete(self) -> None:
        self.heads += 1

    def on_message_complete(self) -> None:
        self.ends += 1


class _Inflater:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)

    def decompress(self, data: bytes) -> bytes:
        """A gzip body can be several members in a row. Zeros after one are padding."""
        pieces = []
        while data:
            if self._member.eof:
                if not (data := data.lstrip(b"\0")):
                    break
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
            pieces.append(self._member.decompress(data))
            data = self._member.unused_data
        return b"".join(pieces)


class ResponseReader:
    """Reads one response. `status` is 0 until its head has arrived."""

    def __init__(self) -> None:
        self._sink = _Sink()
        self._parser = httptools.HttpResponseParser(self._sink)
        self._parser.set_dangerous_leniencies(lenient_headers=True)  # for folded headers
        self._inflater: _Inflater | None = None
        self._interim = 0  # 1xx responses before the real one
        self._head_size = self.body_size = 0
        self._start = b""
        self.status = 0
        self.complete = False
        self.broken: Phrase | None = None  # why the bytes after the body so far make no sense

    def feed(self, data: bytes) -> bytes:
        """Returns the part of the body that `data` holds, decompressed."""
        sink = self._sink
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.broken = phrase("not valid HTTP ({error})", error=error)
        if not self.status and not self._read_head(data):
            return b""
        self.complete = sink.ends > self._interim
        body = b"".join(sink.pieces)
        sink.pieces.clear()
        if self._inflater:
            try:
                body = self._inflater.decompress(body)
            except zlib.error as error:
                damaged = phrase("the compressed reply is damaged ({error})", error=error)
                raise Unreadable(damaged) from None
        self.body_size += len(body)
        if self.body_size > REPLY_BYTES:
            raise Unreadable(TOO_LARGE)
        return body

    def _read_head(self, data: bytes) -> bool:
        self._head_size += len(data)
        self._start += data[: 80 - len(self._start)]
        status = self._parser.get_status_code()
        if status < 200:
            self._interim = self._sink.heads
        elif self._sink.heads > self._interim:
            self.status = status
            self._interim = self._sink.heads - 1
            self._choose_inflater()
            return True
        if self.broken:
            raise Unreadable(
                phrase("the reply is not HTTP; it starts with {start}", start=repr(self._start))
            )
        if self._head_size > _HEAD_BYTES:
            raise Unreadable(
                phrase(
                    "the reply's headers are over the limit of {size} MiB", size=_HEAD_BYTES // MIB
                )
            )
        return False

    def _choose_inflater(self) -> None:
        encoding = self.header(b"content-encoding").lower()
        if encoding in ("gzip", "x-gzip", "deflate"):
            self._inflater = _Inflater()
        elif encoding not in ("", "identity"):
            raise Unreadable(
                phrase("the reply is compressed as {name}, which was not asked for", name=encoding)
            )

    def header(self, name: bytes) -> str:
        return self._sink.headers.get(name, b"").decode(errors="replace")

    @property
    def can_skip_chunks(self) -> bool:
        """Whether a few whole chunks could be read elsewhere, and only added to `body_size`."""
        return not self._inflater and self.body_size < REPLY_BYTES // 2

    @property
    def ends_by_closing(self) -> bool:
        chunked = "chunked" in self.header(b"transfer-encoding").lower()
        return bool(self.status) and not chunked and not self.header(b"content-length")

    @property
    def reusable(self) -> bool:
        """Whether the connection can take another request."""
        if not self.complete or self.broken or self._sink.heads > self._interim + 1:
            return False
        connection = self.header(b"connection").lower()
        if self._parser.get_http_version() == "1.0":
            return "keep-alive" in connection
        return "close" not in connection
