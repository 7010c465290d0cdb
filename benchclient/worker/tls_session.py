"""TLS apart from the socket: a socket that `ssl` has wrapped gives no kernel stamps."""

import ssl

from benchclient.protocols.lone_events import EVENT_END

_RECORD_BYTES = 1 << 14  # at most

# Whether every read of a size has ended with a whole event, in a body that went on. The size is
# all that shows, before decrypting, that a read is not the end of its reply.
ReadSizes = dict[int, bool]


class Tls:
    def __init__(self, context: ssl.SSLContext, server_name: str, mid_reply: ReadSizes) -> None:
        """`mid_reply` is shared by the sessions with one server."""
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self.incoming, self.outgoing, server_hostname=server_name)
        self.mid_reply = mid_reply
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
        if not plain.endswith(EVENT_END):
            self.mid_reply[size] = False
        elif size not in self.mid_reply:
            self.mid_reply[size] = True
        return plain
