"""Opening, reading and reusing connections: raw sockets under an I/O watcher, TLS in memory.

A read that comes a token late loses that token's stamp, but parsing that comes late loses
nothing. So it is deferred, to short slices between polls. In mid-reply, where nothing waits for
it, a stream's reads are left to pile up: parsing them together costs a fraction.
"""

import _socket
import errno
import mmap
import socket
import ssl
import typing
from collections.abc import Callable
from time import monotonic_ns

import gevent

from benchclient.base import tls
from benchclient.base.language import Phrase, phrase
from benchclient.protocols.exchange import Exchange
from benchclient.protocols.framers import Unreadable, words_of
from benchclient.protocols.lone_events import EVENT_END
from benchclient.worker.clock import ANCILLARY_BYTES, SECOND, Clock, Read, ask_for_stamps
from benchclient.worker.deferred import LATER_NS, DeferredWork
from benchclient.worker.messages import Target, open_tunnel
from benchclient.worker.tls_session import ReadSizes, Tls

_CLOSING_NS = 150_000_000  # for a busy server to get round to a close that it has decided on

_READ_BYTES = 1 << 16
_LAST_CHUNK = b"0\r\n\r\n"
# Shared, since allocating one a read is slow. A slice of a mapping is `bytes` with no further call.
_BUFFER = mmap.mmap(-1, _READ_BYTES)
_BUFFERS = (_BUFFER,)
_MOST_UNPARSED = 1 << 15  # bytes, which bounds the memory that a flood can take
_SILENCE_NS = LATER_NS * 5 // 4  # its end is news for whoever watches for outages, and cannot wait
# Decrypting reads together saves a busy worker. But a reply's end may hide among them and keep its
# slot waiting, so it is done only among many streams, and at 30,000 reads a second.
_MANY_STREAMS, _MANY_READS = 256, 30_000 * LATER_NS // SECOND
_READ, _WRITE = 1, 2

_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL)
_CLOSED_EARLY = phrase("the connection closed while it was being set up")


class Receiver(typing.Protocol):
    def on_data(self, data: bytes, stamp: int, unwatched_ns: int) -> None:
        """`unwatched_ns` is how long the loop had been overdue when the bytes arrived."""

    def on_close(self, error: OSError | None) -> None: ...


class Listener(Receiver, typing.Protocol):
    exchange: Exchange


class Connection:
    """Watches its socket even while idle, so that it knows when the server has hung up.

    Reading only stamps the bytes, and puts them aside. Parsing is deferred, and in a busy worker
    so is decrypting.
    """

    def __init__(
        self,
        sock: _socket.socket,
        tls: Tls | None,
        clock: Clock,
        deferred: DeferredWork,
        connect_ms: float,
    ) -> None:
        self._sock, self._tls, self._clock, self._deferred = sock, tls, clock, deferred
        self._listener: Receiver | None = None
        self._unsent = memoryview(b"")
        self._unparsed: list[Read] = []
        self._encrypted: list[Read] = []  # they came after those
        self._room = self._room_until = 0  # how many more bytes may pile up, and until when
        self._parses_soon = self._parses_later = self._decrypts_later = False
        # Set by the listener once its events can wait. Returns how many of the reads it took.
        self.on_batch: Callable[[list[bytes], list[int]], int] | None = None
        loop: typing.Any = gevent.get_hub().loop
        self._reader = loop.io(sock.fileno(), _READ)
        self._writer = loop.io(sock.fileno(), _WRITE)
        self._reader.start(self._read)
        self._latest = self._opened = monotonic_ns()
        self._round_trip = int(connect_ms * 1e6)  # at most
        self.connect_ms: float | None = connect_ms
        self.requests = 0
        self.closed = False

    def send(self, request: bytes, listener: Listener) -> int:
        """Starts to write, and returns the time just before the first byte went."""
        self._unsent = memoryview(self._tls.encrypt(request) if self._tls else request)
        self._listener = listener
        self.requests += 1
        sent = self._latest = monotonic_ns()
        self._write()
        return sent

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[self._sock.send(self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            # The next read tells why, and the server may have answered before it hung up.
            self._unsent = memoryview(b"")
        if self._unsent:
            self._writer.start(self._write)
        elif self._writer.active:
            self._writer.stop()

    def _read(self) -> None:
        try:
            size, ancillary, _, _ = self._sock.recvmsg_into(_BUFFERS, ANCILLARY_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            self._lost(error.with_traceback(None))
            return
        data, tls, clock = _BUFFER[:size], self._tls, self._clock
        timespec, now = ancillary[0][2] if ancillary else None, monotonic_ns()
        if tls:
            can_wait = self._decrypts_later and size <= self._room and now <= self._room_until
            if can_wait and size in tls.sizes.mid_reply:
                self._encrypted.append((data, timespec, now, clock.offset, clock.blind_since))
                self._room -= size
                return
            if self._encrypted:
                self._decrypt(tls)
            data = tls.decrypt(data)
        if data:  # session tickets are not timed: they predate the request
            self._unparsed.append((data, timespec, now, clock.offset, clock.blind_since))
            self._room -= len(data)
            if self._room < 0 or now > self._room_until or not data.endswith(EVENT_END):
                self._hurry(data)
        if not size:
            self._lost(None)
        elif tls and tls.ended:
            self._lost(tls.error)

    def _decrypt(self, tls: Tls) -> None:
        reads, self._encrypted = self._encrypted, []
        for encrypted, timespec, read_at, offset, blind_since in reads:
            data = tls.decrypt(encrypted)
            self._room -= len(data) - len(encrypted)  # a small read may end a large record
            if data:
                self._unparsed.append((data, timespec, read_at, offset, blind_since))

    def _hurry(self, data: bytes) -> None:
        if data.endswith(_LAST_CHUNK):  # a slot is waiting for this one
            self._deferred.add_urgent(self.parse)
        elif not self._parses_soon:
            self._parses_soon = True
            self._deferred.add(self.parse)
        elif self._room < -_MOST_UNPARSED:
            self.parse()

    def _parse_late(self) -> None:
        self._parses_later = False
        self.parse()

    def parse(self) -> None:
        if (tls := self._tls) and self._encrypted:
            self._decrypt(tls)
            if tls.ended:
                self._lost(tls.error)
        reads, self._unparsed = self._unparsed, []
        self._room, self._parses_soon = 0, False
        if not reads:
            return
        stamps = self._clock.stamps(reads, self._latest)
        is_slow, self._latest = stamps[0] - self._latest > _SILENCE_NS, stamps[-1]
        taken = self.on_batch([read[0] for read in reads], stamps) if self.on_batch else 0
        for place in range(taken, len(reads)):
            data, _, _, _, blind_since = reads[place]
            if self._listener:
                self._listener.on_data(data, stamps[place], stamps[place] - blind_since)
            else:
                self.close()  # bytes that nobody asked for
        if self.on_batch and not is_slow:
            self._room, self._room_until = _MOST_UNPARSED, reads[-1][2] + _SILENCE_NS
            streams = self._deferred.put_off
            self._decrypts_later = streams > _MANY_STREAMS and streams * len(reads) > _MANY_READS
            if not self._parses_later:
                self._parses_later = True
                self._deferred.add_later(self._parse_late)

    def catch_up(self) -> None:
        """Takes in whatever has arrived, without waiting for the loop to get to it."""
        if not self.closed:
            self._read()
            self.parse()

    def _lost(self, error: OSError | None) -> None:
        self.parse()
        listener = self._listener
        self.close()
        if listener:
            listener.on_close(error)

    def was_stale(self, sent: int) -> bool:
        """Whether the server, which has just closed it, was doing so before the request came."""
        waited = self.requests > 1 or sent - self._opened > SECOND
        closed = min(monotonic_ns(), self._clock.blind_since)  # a late worker must not blame it
        return waited and closed - sent < min(2 * self._round_trip + _CLOSING_NS, SECOND)

    def stop_listening(self) -> None:
        self._listener, self.on_batch, self._room = None, None, 0

    def release(self, reusable: bool) -> None:
        self.stop_listening()
        if self._unsent or not reusable:
            self.close()

    def close(self) -> None:
        if not self.closed:
            self.closed, self._listener, self.on_batch = True, None, None
            for watcher in (self._reader, self._writer):
                watcher.stop()
                watcher.close()
            self._sock.close()


class DialFailed(Exception):
    def __init__(self, kind: str, words: Phrase | str) -> None:
        self.kind, self.words = kind, words


class Handshake:
    """A connection that is still being set up, and so may wait."""

    def __init__(self, sock: socket.socket, began: int) -> None:
        self._sock, self._began = sock, began
        self.tls: Tls | None = None

    def shake_hands(self, session: Tls) -> None:
        while not self.tls:
            try:
                session.session.do_handshake()
            except ssl.SSLWantReadError:
                self._sock.sendall(session.outgoing.read())
                session.incoming.write(_receive(self._sock))
            else:
                self._sock.sendall(session.outgoing.read())
                self.tls = session

    def send(self, data: bytes) -> None:
        if data:
            self._sock.sendall(self.tls.encrypt(data) if self.tls else data)

    def receive(self) -> bytes:
        if not self.tls:
            return _receive(self._sock)
        # The first records may have come with the handshake's last.
        data = self.tls.decrypt(b"" if self.tls.incoming.pending else _receive(self._sock))
        if self.tls.error:
            raise self.tls.error
        if self.tls.ended:
            raise OSError(_CLOSED_EARLY)
        return data

    def elapsed_ms(self) -> float:
        return (monotonic_ns() - self._began) // 1000 / 1000

    def detach(self) -> _socket.socket:
        # The C type: the patched one wraps every call in Python, and waits where we must not.
        raw = _socket.socket(self._sock.family, socket.SOCK_STREAM, 0, self._sock.detach())
        raw.setblocking(False)
        return raw


def _http1(handshake: Handshake, clock: Clock, deferred: DeferredWork) -> Connection:
    return Connection(handshake.detach(), handshake.tls, clock, deferred, handshake.elapsed_ms())


class Dialer:
    def __init__(
        self, target: Target, clock: Clock, deferred: DeferredWork, timeout: float
    ) -> None:
        self._target, self._clock, self._timeout = target, clock, timeout
        self._deferred = deferred
        self._silence = phrase("no answer in {seconds:g} s", seconds=timeout)
        self._context = tls.client_context(target.tls) if target.tls else None
        self._sizes = ReadSizes()
        self._peer = target.proxy or (target.host, target.port)
        self._address: tuple[str, int] | None = None
        self._finish: Callable[[Handshake, Clock, DeferredWork], Connection] = _http1
        self._http2 = False
        self.idle: list[Connection] = []

    def use_http2(self, finish: Callable[[Handshake, Clock, DeferredWork], Connection]) -> None:
        self._finish, self._http2 = finish, True
        if self._context:
            self._context.set_alpn_protocols(["h2"])

    def take(self) -> Connection:
        """The connection that was used last, as the one least likely to have timed out."""
        while self.idle:
            connection = self.idle.pop()
            connection.parse()  # its last bytes may be a goodbye
            if not connection.closed:
                return connection
        return self.dial()

    def put_back(self, connection: Connection) -> None:
        if not connection.closed:
            self.idle.append(connection)

    def dial(self) -> Connection:
        try:
            with gevent.Timeout(self._timeout, TimeoutError(self._silence)):
                return self._open()
        except ssl.SSLError as error:
            raise DialFailed("tls", self.describe(error)) from None
        except (OSError, Unreadable) as error:
            own_fault = getattr(error, "errno", None) in _OUT_OF_RESOURCES
            place = f"{self._peer[0]}:{self._peer[1]}"
            message = phrase("{place}: {words}", place=place, words=words_of(error))
            raise DialFailed("client" if own_fault else "connect", message) from None

    def describe(self, error: ssl.SSLError) -> Phrase | str:
        return (self._target.tls and tls.explain(error, self._target.tls)) or str(error)

    def _open(self) -> Connection:
        began, target = monotonic_ns(), self._target
        # The address that worked is kept: a look-up for every connection would stall the loop.
        with socket.create_connection(self._address or self._peer) as sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._address = sock.getpeername()[:2]
            ask_for_stamps(sock)
            handshake = Handshake(sock, began)
            if target.proxy and (self._context or self._http2):
                open_tunnel(sock, target)
            if self._context and target.tls:
                name = target.tls.server_name or target.host
                handshake.shake_hands(Tls(self._context, name, self._sizes))
            return self._finish(handshake, self._clock, self._deferred)


def _receive(sock: socket.socket) -> bytes:
    if data := sock.recv(1 << 16):
        return data
    raise OSError(_CLOSED_EARLY)
