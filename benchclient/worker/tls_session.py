"""TLS apart from the socket: a socket that `ssl` has wrapped gives no kernel stamps."""

import ssl
from collections import Counter

from benchclient.protocols.lone_events import EVENT_END

_RECORD_BYTES = 1 << 14  # at most
# A token's sizes come this often at once. Those of the events that close a reply do not, and they
# are as varied as the sizes of its end.
_OFTEN = 100


class ReadSizes:
    """Before decrypting, only its size shows that a read is not the end of its reply."""

    def __init__(self) -> None:
        self.mid_reply: set[int] = set()  # often seen, and always with a whole event at the end
        self._counts: Counter[int] = Counter()
        self._ruled_out: set[int] = set()

    def add(self, size: int, ends_with_event: bool) -> None:
        if not ends_with_event:
            self._ruled_out.add(size)
            self.mid_reply.discard(size)
        elif size not in self._ruled_out:
            self._counts[size] += 1
            if self._counts[size] >= _OFTEN:
                self.mid_reply.add(size)


class Tls:
    def __init__(self, context: ssl.SSLContext, server_name: str, sizes: ReadSizes) -> None:
        """`sizes` is shared by the sessions with one server."""
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self.incoming, self.outgoing, server_hostname=server_name)
        self.sizes = sizes
        self.ended = False
        self.error: ssl.SSLError | None = None

    def encrypt(self, data: bytes) -> bytes:
        self.session.write(data)
        return self.outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        incoming, plain = self.incoming, b""
        size = incoming.write(data)
        try:
            # One read takes one whole record. Asking first spares an exception on every token.
            while incoming.pending and not self.ended:
                piece = self.session.read(_RECORD_BYTES)
                self.ended = not piece
                plain += piece
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self.ended = True
            if not isinstance(error, ssl.SSLZeroReturnError):
                self.error = error.with_traceback(None)
        ends_with_event = plain.endswith(EVENT_END)
        if not (ends_with_event and size in self.sizes.mid_reply):
            self.sizes.add(size, ends_with_event)
        return plain
